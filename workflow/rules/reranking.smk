# PIDLR+: the LLM reranks by the evidence model's reasons. Its adapter is in llm.smk.


rule reasons:
    """Decompose the evidence model's score of each candidate into named terms."""
    input:
        model=upstream("model"),
        dataset=upstream("dataset"),
        instances=upstream("instances"),
    output:
        reasons="results/artifacts/reasons/{key}/reasons.parquet",
        record="results/artifacts/reasons/{key}/settings.json",
    log:
        "results/logs/reasons/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=5),
    shell:
        "python -m pidlr.pipeline reasons/{wildcards.key} 2>&1 | tee -a {log:q}"


rule branches:
    """Render the user once, and a branch for each candidate with its largest terms."""
    input:
        dataset=upstream("dataset"),
        instances=upstream("instances"),
        reasons=upstream("reasons"),
        tokenizer=upstream("tokenizer"),
    output:
        branches="results/artifacts/branches/{key}/branches.parquet",
        record="results/artifacts/branches/{key}/settings.json",
    log:
        "results/logs/branches/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1500),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=1),
    shell:
        "python -m pidlr.pipeline branches/{wildcards.key} 2>&1 | tee -a {log:q}"


rule verdicts:
    """Score one shard of the branches with the fine-tuned LLM."""
    input:
        prompts=upstream("prompts"),  # branches
        blend=upstream("blend"),  # empty for pidlr_plus_llm, and for the blend's own instances
        adapter=upstream("adapter"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        verdicts="results/artifacts/verdicts/{key}/verdicts.parquet",
        record="results/artifacts/verdicts/{key}/settings.json",
    log:
        "results/logs/verdicts/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        llm_slots=1,
        nodes=1,
        mem_mb=estimate_pretrained_memory(base_mb=2500),
        runtime=resumable(estimate_llm_runtime(base_minutes=15)),
    shell:
        "python -m pidlr.pipeline verdicts/{wildcards.key} --gpu requested 2>&1 | tee -a {log:q}"


rule blend:
    """Fit the weight of the LLM's score on validation instances."""
    input:
        verdicts=upstream("verdicts"),
        branches=upstream("branches"),
        adapter=upstream("adapter"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        blend="results/artifacts/blend/{key}/blend.json",
        record="results/artifacts/blend/{key}/settings.json",
    log:
        "results/logs/blend/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline blend/{wildcards.key} 2>&1 | tee -a {log:q}"


rule rerank:
    """Rank candidates by the evidence model's score plus the weighted score of the LLM."""
    input:
        verdicts=upstream("verdicts"),
        branches=upstream("branches"),
        instances=upstream("instances"),
        blend=upstream("blend"),  # empty for pidlr_plus_llm
        adapter=upstream("adapter"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        predictions="results/artifacts/rerank/{key}/predictions.parquet",
        record="results/artifacts/rerank/{key}/settings.json",
    log:
        "results/logs/rerank/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline rerank/{wildcards.key} 2>&1 | tee -a {log:q}"
