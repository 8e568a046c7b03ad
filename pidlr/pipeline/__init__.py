"""The link between the package and Snakemake: the plan of a run, and the jobs that execute it."""
