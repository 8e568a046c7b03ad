# Shrinks the paper's run to a day on one A100 (estimated: results/plan.csv has the hours):
# --configfile config/paper.yaml config/one_gpu.yaml
llm:
  template: grouped # the same hints in fewer tokens
  epochs: 1
  batch_size: 32
  train_instances: 16000
  validation_instances: 200
  validations_per_epoch: 10
  early_stopping_validations: 3

compute:
  shards: 1
