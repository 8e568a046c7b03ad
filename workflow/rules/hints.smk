# Preference hint discovery (Eq. 2-7).


rule hint_model:
    """Learn, by BPR, whose attributes to borrow and which ones to keep (Eq. 2-7)."""
    input:
        dataset=upstream("dataset"),
    output:
        weights="results/artifacts/hint_model/{key}/model.safetensors",
        summary="results/artifacts/hint_model/{key}/training.json",
        record="results/artifacts/hint_model/{key}/settings.json",
    log:
        "results/logs/hint_model/{key}.log",
    priority: 1  # it starts the longest chain of jobs
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=estimate_memory(base_mb=3000),
        runtime=resumable(estimate_runtime(base_minutes=30, minutes_per_mb=20)),
    shell:
        "python -m pidlr.pipeline hint_model/{wildcards.key} 2>&1 | tee -a {log:q}"


rule collaborators:
    """Find the N training users nearest to each instance's user (Eq. 3)."""
    input:
        model=upstream("model"),
        dataset=upstream("dataset"),
        instances=upstream("instances"),
    output:
        collaborators="results/artifacts/collaborators/{key}/collaborators.parquet",
        record="results/artifacts/collaborators/{key}/settings.json",
    log:
        "results/logs/collaborators/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=5),
    shell:
        "python -m pidlr.pipeline collaborators/{wildcards.key} 2>&1 | tee -a {log:q}"


rule hints:
    """Select each instance's hints (Eq. 4-5).

    They are the top alpha_u of the user's and collaborators' attributes, given the candidates,
    and the top alpha_v of each candidate's attributes, given the user.
    """
    input:
        model=upstream("model"),
        dataset=upstream("dataset"),
        instances=upstream("instances"),
        collaborators=upstream("collaborators"),  # [] unless hints.selector is attention
    output:
        hints="results/artifacts/hints/{key}/hints.parquet",
        record="results/artifacts/hints/{key}/settings.json",
    log:
        "results/logs/hints/{key}.log",
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=5),
    shell:
        "python -m pidlr.pipeline hints/{wildcards.key} 2>&1 | tee -a {log:q}"
