# Metrics, and the tables that are computed from them.


rule metrics:
    """Compute HitRatio@1 with its confidence interval, and ValidRatio."""
    input:
        predictions=upstream("predictions"),
        model=upstream("model"),
        prompts=upstream("prompts"),
        profiles=upstream("profiles"),
        blend=upstream("blend"),
    output:
        metrics="results/artifacts/metrics/{key}/metrics.parquet",
        record="results/artifacts/metrics/{key}/settings.json",
    log:
        "results/logs/metrics/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline metrics/{wildcards.key} 2>&1 | tee -a {log:q}"


rule custom_metric:
    """Compute one of the user's metrics for one model."""
    input:
        dataset=upstream("dataset"),
        instances=upstream("instances"),
        predictions=upstream("predictions"),
        ranks=upstream("ranks"),
    output:
        metric="results/artifacts/custom_metric/{key}/metric.json",
        record="results/artifacts/custom_metric/{key}/settings.json",
    log:
        "results/logs/custom_metric/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline custom_metric/{wildcards.key} 2>&1 | tee -a {log:q}"


rule ranks:
    """Rank each target against the whole catalogue."""
    input:
        model=upstream("model"),
        dataset=upstream("dataset"),
        instances=upstream("instances"),
    output:
        ranks="results/artifacts/ranks/{key}/ranks.parquet",
        record="results/artifacts/ranks/{key}/settings.json",
    log:
        "results/logs/ranks/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=5),
    shell:
        "python -m pidlr.pipeline ranks/{wildcards.key} 2>&1 | tee -a {log:q}"


rule quality:
    """Measure what hints tell a reader, and whether the model that selects them relies on them."""
    input:
        instances=upstream("instances"),
        hints=upstream("hints"),
        reasons=upstream("reasons"),
        tokenizer=upstream("tokenizer"),
    output:
        quality="results/artifacts/quality/{key}/quality.json",
        record="results/artifacts/quality/{key}/settings.json",
    log:
        "results/logs/quality/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=5),
    shell:
        "python -m pidlr.pipeline quality/{wildcards.key} 2>&1 | tee -a {log:q}"


rule table1:
    """Tabulate the statistics of each data set."""
    input:
        datasets=upstream("datasets", "table1"),
    output:
        csv="results/table1.csv",
    log:
        "results/logs/table1.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline table1 2>&1 | tee -a {log:q}"


rule table2:
    """Compare all models on each data set and task."""
    input:
        evaluations=upstream("evaluations", "table2"),
        table1=built_with_table2("table1"),
        artifact_index=built_with_table2("artifacts"),
    output:
        csv="results/table2.csv",
        markdown="results/table2.md",
        latex="results/table2.tex",
        catalogue="results/table2_catalogue.csv",
    log:
        "results/logs/table2.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline table2 2>&1 | tee -a {log:q}"


rule breakdown:
    """Break hit ratios down by the target's position and popularity, and by history length."""
    input:
        tasks=upstream("tasks", "breakdown"),
    output:
        csv="results/breakdown.csv",
    log:
        "results/logs/breakdown.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline breakdown 2>&1 | tee -a {log:q}"


rule hint_quality:
    """Compare the paper's hints with the evidence model's, random ones and all attributes."""
    input:
        tasks=upstream("tasks", "hint_quality"),
    output:
        csv="results/hint_quality.csv",
    log:
        "results/logs/hint_quality.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline hint_quality 2>&1 | tee -a {log:q}"


rule estimate:
    """Estimate the tokens and hours of each LLM job, from this machine's measured matmul rate."""
    input:
        workloads=upstream("workloads", "estimate"),  # their prompts
        tokenizer=upstream("tokenizer", "estimate"),
    output:
        csv="results/plan.csv",
    log:
        "results/logs/plan.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=estimate_memory(base_mb=2500),
        llm_slots=1,
    shell:
        "python -m pidlr.pipeline plan --gpu visible 2>&1 | tee -a {log:q}"


rule index:
    """List the path of every artifact of the current config."""
    input:
        no_upstream("index"),
    output:
        csv="results/artifacts.csv",
    log:
        "results/logs/artifacts.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline artifacts 2>&1 | tee -a {log:q}"
