# Public benchmarks on their published splits: see docs/benchmarks.md.
# snakemake results/table2.csv --configfile config/benchmarks.yaml
datasets: [beauty, sports, lastfm_sdpo]
tasks: [listwise]
models: [popularity, ease, sasrec, evidence]
protocol: {split: given}
evaluation: {catalogue: true}
model_settings:
  sasrec: # chosen on Beauty's validation split
    dimensions: 128
    blocks: 1
    dropout: 0.4
    weight_decay: 0.3
    history_length: 15
    negatives: 512
    batch_size: 256
    learning_rate: 0.002
    patience: 5
    stopping_metric: ndcg_10

sources:
  beauty: # Amazon 2014 Beauty, 5-core, by McAuley et al.
    format: amazon
    download:
      url: https://raw.githubusercontent.com
      into: amazon2014
      files:
        skleee/GRAM/7ac4d9272a57beed9df35c27ea34221f6e4a8fb1/rec_datasets/Beauty/user_sequence.txt: sha256:47197cbee7bdc1896926e10d96b807dce0aecb9a1f0c2ccc887c21090237c9b7
        agiresearch/IDGenRec/cc609bd3b001008efa7d7d1823b6683a09159eeb/rec_datasets/Beauty/item_plain_text.txt: sha256:3657d8e1a06a9d61ee6aaa0bf2c3c79f3381243b36b91c2d6d347989a1f336c8
    published:
      - {model: SASRec, hr_10: 0.0921, ndcg_10: 0.0531, source: &esasrec github.com/blondered/transformer_benchmark at 2b03992}
      - {model: eSASRec, hr_10: 0.0928, ndcg_10: 0.0523, source: *esasrec}
      - {model: HSTU, hr_10: 0.0788, ndcg_10: 0.0439, source: &hstu "re-run by eSASRec's authors"}
      - {model: GRAM, hr_10: 0.0890, ndcg_10: 0.0531, source: &gram github.com/skleee/GRAM at 7ac4d92}
      - {model: TIGER, hr_10: 0.0648, ndcg_10: 0.0384, source: &second_hand "second-hand, not checked against the authors' own figures"}
      - {model: DaV-Gen, hr_10: 0.0752, ndcg_10: 0.0481, source: *second_hand}
  sports: # Amazon 2014 Sports and Outdoors, 5-core
    format: amazon
    download:
      url: https://raw.githubusercontent.com
      into: amazon2014
      files:
        skleee/GRAM/7ac4d9272a57beed9df35c27ea34221f6e4a8fb1/rec_datasets/Sports/user_sequence.txt: sha256:240fd0484501ca53769c016cb1bc674ac7e420aef562b88cea1439b94a3ba044
        agiresearch/IDGenRec/cc609bd3b001008efa7d7d1823b6683a09159eeb/rec_datasets/Sports/item_plain_text.txt: sha256:ff2e834a7e91a431020bb7faf0578137e2e6d65d53312ade70beeec359277f36
    published:
      - {model: SASRec, hr_10: 0.0569, ndcg_10: 0.0314, source: *esasrec}
      - {model: eSASRec, hr_10: 0.0560, ndcg_10: 0.0323, source: *esasrec}
      - {model: HSTU, hr_10: 0.0437, ndcg_10: 0.0243, source: *hstu}
      - {model: GRAM, hr_10: 0.0554, ndcg_10: 0.0314, source: *gram}
      - {model: TIGER, hr_10: 0.0400, ndcg_10: 0.0225, source: *second_hand}
      - {model: DaV-Gen, hr_10: 0.0605, ndcg_10: 0.0382, source: *second_hand}
  lastfm_sdpo: # S-DPO's LastFM cases, as DynamicPO ships them
    format: sdpo
    download:
      url: https://raw.githubusercontent.com/xingyuHuxingyu/DynamicPO/fd6458e140d0f399e3dfce723d4c782234ee990b/data
      into: sdpo
      files:
        lastfm-sft-cans20.zip: sha256:9ccdb42c38aaf8c900595a1051fa1059d34e99e47cf4023d79844c6123e44f7d
    published:
      - {model: DynamicPO (Llama-3-8B), hit_ratio: 0.7331, source: &dynamicpo github.com/xingyuHuxingyu/DynamicPO at fd6458e}
      - {model: S-DPO (Llama-2-7B), hit_ratio: 0.6617, source: *dynamicpo}
