# From a source's files to the instances that all models share.


rule download:
    """Download a source's files, verify their checksums, and cache them under `downloads`."""
    input:
        no_upstream(),
    output:
        record="results/artifacts/download/{key}/settings.json",
    log:
        "results/logs/download/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=500,
    shell:
        "python -m pidlr.pipeline download/{wildcards.key} --online 2>&1 | tee -a {log:q}"


rule dataset:
    """Build the split interactions, the items, and the triples that link items to attributes."""
    input:
        download=upstream("download"),  # empty for local files
    output:
        interaction_table="results/artifacts/dataset/{key}/interactions.parquet",
        item_table="results/artifacts/dataset/{key}/items.parquet",
        triple_table="results/artifacts/dataset/{key}/triples.parquet",
        statistics="results/artifacts/dataset/{key}/statistics.json",
        record="results/artifacts/dataset/{key}/settings.json",
    log:
        "results/logs/dataset/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=estimate_memory(base_mb=1000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=0.1),
    shell:
        "python -m pidlr.pipeline dataset/{wildcards.key} 2>&1 | tee -a {log:q}"


rule instances:
    """Sample histories, targets and candidates once, so that all models see the same ones."""
    input:
        dataset=upstream("dataset"),
    output:
        instances="results/artifacts/instances/{key}/instances.parquet",
        record="results/artifacts/instances/{key}/settings.json",
    log:
        "results/logs/instances/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline instances/{wildcards.key} 2>&1 | tee -a {log:q}"
