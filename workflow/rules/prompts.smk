# Head-centric hint translation (Eq. 8-11).


rule tokenizer:
    """Fetch a pretrained tokenizer and its chat template."""
    input:
        no_upstream(),
    output:
        location="results/artifacts/tokenizer/{key}/location.json",
        record="results/artifacts/tokenizer/{key}/settings.json",
    log:
        "results/logs/tokenizer/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        "python -m pidlr.pipeline tokenizer/{wildcards.key} --online 2>&1 | tee -a {log:q}"


rule phrases:
    """Collect the text that one of `llm_methods` adds to each instance's prompt."""
    input:
        dataset=upstream("dataset"),
        instances=upstream("instances"),
    output:
        phrases="results/artifacts/phrases/{key}/phrases.parquet",
        record="results/artifacts/phrases/{key}/settings.json",
    log:
        "results/logs/phrases/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=30, minutes_per_mb=20),
    shell:
        "python -m pidlr.pipeline phrases/{wildcards.key} 2>&1 | tee -a {log:q}"


rule prompts:
    """Render the instruction, the history, the user's hints, and each candidate with its hints."""
    input:
        dataset=upstream("dataset"),
        instances=upstream("instances"),
        hints=upstream("hints"),  # only for pidlr and zero_shot
        paths=upstream("paths"),  # only for glrec
        phrases=upstream("phrases"),  # only for one of llm_methods
        tokenizer=upstream("tokenizer"),
    output:
        prompts="results/artifacts/prompts/{key}/prompts.parquet",
        record="results/artifacts/prompts/{key}/settings.json",
    log:
        "results/logs/prompts/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1500),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=10),
    shell:
        "python -m pidlr.pipeline prompts/{wildcards.key} 2>&1 | tee -a {log:q}"
