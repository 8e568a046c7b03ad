# Partitions, the account, GPUs and limits are under `cluster` in the config: see docs/cluster.md.
executor: slurm
jobs: 64
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60
# Job states come from squeue: see pidlr/pipeline/slurm_executor.py.
slurm-status-command: squeue
seconds-between-status-checks: 20
