# PIDLR alone on LastFM, pair-wise, with six times the default training budget:
# --configfile config/paper.yaml config/cpu.yaml config/small_backbone.yaml
datasets: [lastfm_recent]
tasks: [pairwise]
models: [pidlr]

llm:
  train_instances: 3200
  eval_instances: 1600
