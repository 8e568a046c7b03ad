# The paper's experiment: its two data sets, Llama-3-8B, and no budget. It needs A100s.
# The paper publishes no sample. A third of the users and items gives about its Table 1.
datasets: [movielens, lastfm]
sources:
  movielens: # MovieLens-1M by GroupLens, with KGGLM's graph from DBpedia
    format: kgglm
    repeats: first
    sample: {users: 0.3333, items: 0.3333}
    download:
      url: https://raw.githubusercontent.com/mirkomarras/kgglm/c38fa65de3df855157fa61a710b36e8b1e43768c/data/ml1m/preprocessed
      into: kgglm/ml1m/preprocessed
      files:
        e_map.txt: sha256:0eb575a451f23f3654b7ff1a3f85a8c4c976cb2316e9137a87544b7739b3dad1
        i2kg_map.txt: sha256:9a31c166c144582f48a1b32f67f69b752bbd1fbb75740955440bd507a39babc9
        kg_final.txt: sha256:c370dd9e84fb5c8b85ba5877bcdacc524442cb60a6f1ea10f0e9e86748c3a098
        mapping/product.txt: sha256:04c733eb50cf049ba3c10dc164f899b742a79eaa4f5dbe40f351ff33b4ce8587
        mapping/test.txt.gz: sha256:bf6acfa63f8e0a6b26763f5eb0e7d632266f9187d99ea1961dc170884de6d324
        mapping/train.txt.gz: sha256:63ed42ae02618250d683ef9ba260905dc37b20076d50d1ba723bae5d7c9916af
        mapping/user.txt: sha256:303193e359d4584780dcf779f422c746ea9b0c7a7534202ce0524d82a8a30552
        mapping/valid.txt.gz: sha256:2cc5654300dc40501055c3d0aabd18d6127a1cb1f534a61d13e6fcef4bd30e9c
        products.txt: sha256:2a72ab2e042b6dd03595f6e7a473c040385f1d7bed3acd345f1ec7d943c5bf8f
        r_map.txt: sha256:268a23f5fd9ee8e116541e06d9962ff658c63a24de9022afd456def22075fcdb
  lastfm: # LFM-1b by Schedl, with KGGLM's graph from Freebase
    format: kgglm
    repeats: first
    sample: {users: 0.3333, items: 0.3333}
    download: &lastfm
      url: https://raw.githubusercontent.com/mirkomarras/kgglm/c38fa65de3df855157fa61a710b36e8b1e43768c/data/lfm1m/preprocessed
      into: kgglm/lfm1m/preprocessed
      files:
        e_map.txt: sha256:42a6a8ad8a9de8bb62d4b1bdf02a2f6dcfda863f3cdc0b75736e0b89d089cb0c
        i2kg_map.txt: sha256:313b41fe55f75372786b377f0443aaa4db2001fbea871962f1b242505792777c
        kg_final.txt: sha256:d0a3712133757689837124e5483bccfa99fcb509a42571d2f81c1fb571a5cd93
        mapping/product.txt: sha256:57060f3fb7c39d000c5d648a00b6f43c9e93e59ae60c07d191d7024ecdb86810
        mapping/test.txt.gz: sha256:79a3b64e814ae067c344d97145e446668d8214f647c3e394be37f8bfca72588b
        mapping/train.txt.gz: git:a76bf771113f67c176475cb23110a4bc00efcf32
        mapping/user.txt: sha256:031eaae21dc27aa598a0bfbe0db225352c641037c79ad68f315a3160d72bbed7
        mapping/valid.txt.gz: sha256:b526291b1a83604ce0612cbf2a14268b7d76ee9f1b69171eff4eed3cfe51730d
        products.txt: sha256:58996e8fbc1c0d5a737d696fcfd8d0317307303bbb34bd40590aa4956378e81e
        r_map.txt: sha256:b2ca6c8f8e64e32a3677e2d4e9d06ee599b80692218cdb828d67769de3dae934
  lastfm_recent: # each user's latest 40% of LastFM
    format: kgglm
    repeats: first
    parts: [valid, test]
    sample: {users: 0.8, items: 0.3333}
    download: *lastfm

# Every key of the default config's small setting is set back here.
hints:
  objective: mlp
  model: {start: random, learning_rate: 0.001, max_epochs: 40, averaged: false}

llm:
  backbone: meta-llama/Meta-Llama-3-8B-Instruct # gated: accept its licence, then `hf auth login`
  num_layers: null
  template: null
  learning_rate: 0.0002
  epochs: 5
  batch_size: 128
  max_prompt_tokens: null
  train_instances: all
  train_candidates: all
  validation_instances: all
  eval_instances: all
  max_new_tokens: 64

plus:
  held_out: 5
  weight_instances: all

profiles:
  generated: all

compute:
  shards: 4
  checkpoint_seconds: 600
