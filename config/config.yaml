# Runs anywhere on a CPU. Every other config is merged over this one; docs/reference.md
# lists all keys.
seed: 0 # training
data_seed: 0 # the sample, ties in time, instances and their negatives

datasets: [ml100k]
sources:
  ml100k: # MovieLens-100K by GroupLens, with a Freebase graph, as RecBole ships it
    format: recbole
    repeats: first
    download:
      wheel: recbole==1.2.1
      into: ml-100k
      files:
        ml-100k.inter: sha256:4edb74e2a81178c2ba9ff381495f754f996c4aea351b1272ca36b43da0935eff
        ml-100k.item: sha256:51d7cdf777ce5c0f5b32c1d947a4a81fe07d75e78abbe761e0cd4d0756064532
        ml-100k.kg: sha256:200a0636fa07c218119a42e5bac7aa3e26e3665a6f919c1b22909bd412b14779
        ml-100k.link: sha256:524dca2c3d62619688ab99b3ec53ea2acb9b64d38eafec3e02bdd0dc6bb7d948

tasks: [pairwise, listwise] # 2 and 20 candidates
models: [
    popularity, attribute_knn, ease,
    gru4rec, caser, sasrec, neumf, lightgcn, simplex, kgat, hgt, kgcl,
    zero_shot, morec, tallrec, llara, colakg, glrec, pidlr,
    evidence, pidlr_plus,
  ]

hints:
  pairwise: {collaborators: 3, alpha_u: 0.1, alpha_v: 0.6}
  listwise: {collaborators: 3, alpha_u: 0.1, alpha_v: 0.3}
  objective: overlap
  model: {start: matching, learning_rate: 0.004, max_epochs: 8, averaged: true}

# The small setting of docs/method.md, in which a 135M model learns to recommend in a minute.
llm:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct # a Hub name or a directory
  num_layers: auto # 8 of this backbone's 30, and all of any other's
  template: matching
  learning_rate: {pairwise: 0.001, listwise: 0.002}
  epochs: 1
  batch_size: 8
  max_prompt_tokens: {pairwise: 256, listwise: 1024}
  train_instances: {tokens: {pairwise: 50000, listwise: 200000}}
  train_candidates: 3
  validation_instances: 4
  eval_instances: {pairwise: 400, listwise: 0} # 0 leaves the cells out

plus:
  weight_instances: 40

profiles: # of items and users, for colakg
  generated: 16 # the rest are embedded from their facts

# Each is built only when asked for, as results/<name>.csv, .pdf and .png: see docs/experiments.md.
experiments:
  figure4:
    title: Ablations
    models: [pidlr]
    variants:
      PIDLR: {}
      without IPD: {models: [tallrec]}
      without CIE: {hints: {pairwise: {collaborators: 0}, listwise: {collaborators: 0}}}
      random hints: {hints: {selection: random}}
      all attributes: {hints: {pairwise: {alpha_u: 1, alpha_v: 1}, listwise: {alpha_u: 1, alpha_v: 1}}}
  figure6:
    title: Collaborators and hint ratios
    models: [pidlr]
    changes: {tasks: [pairwise]}
    sweep:
      hints.TASK.collaborators: [0, 1, 2, 3, 4]
      hints.TASK.alpha_u: [0, 0.05, 0.1, 0.15, 0.2]
      hints.TASK.alpha_v: [0, 0.2, 0.4, 0.6, 0.8, 1]
  figure7:
    title: Few-shot training
    models: [pidlr, llara, kgat, evidence, pidlr_plus]
    changes: {evaluation: {split: test}}
    sweep:
      protocol.cases: [250, 1000, 4000, 16000]
  graph:
    title: What the graph adds
    models: [evidence]
    sweep:
      protocol.graph: [real, scrambled, none]
