# Snakemake reads this for every run, and it overrides --profile: keep it free of local limits.
# A key covers an artifact's settings and inputs, and a record written last marks it as complete.
rerun-triggers: [mtime, code]
ignore-incomplete: true
scheduler: greedy
# A dry run still prints one line for each job: see pidlr/pipeline/snakemake_adapter.py.
quiet: [rules, host, reason]
