# The paper's data in the default config's small setting, for a CPU:
# --configfile config/paper.yaml config/cpu.yaml
datasets: [movielens, lastfm_recent]

hints:
  objective: overlap
  model: {start: matching, learning_rate: 0.004, max_epochs: 8, averaged: true}

llm:
  backbone: HuggingFaceTB/SmolLM2-135M-Instruct
  num_layers: auto
  template: matching
  learning_rate: {pairwise: 0.001, listwise: 0.002}
  epochs: 1
  batch_size: 8
  max_prompt_tokens: {pairwise: 320, listwise: 1024}
  train_instances: {tokens: {pairwise: 50000, listwise: 200000}}
  train_candidates: 3
  validation_instances: 4
  eval_instances: {pairwise: 1000, listwise: 0}
  max_new_tokens: 24

plus:
  held_out: 1
  weight_instances: 40

profiles:
  generated: 16

compute:
  shards: 1
  checkpoint_seconds: 60
