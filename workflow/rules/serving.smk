# The exported recommender.


rule refit:
    """Train the evidence model on all data, with the epochs and weights that validation chose."""
    input:
        dataset=upstream("dataset"),
        model=upstream("model"),
    output:
        weights="results/artifacts/refit/{key}/model.safetensors",
        record="results/artifacts/refit/{key}/settings.json",
    log:
        "results/logs/refit/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=estimate_memory(base_mb=3000),
        runtime=resumable(estimate_runtime(base_minutes=30, minutes_per_mb=20)),
    shell:
        "python -m pidlr.pipeline refit/{wildcards.key} 2>&1 | tee -a {log:q}"


rule export:
    """Assemble that model with its data, and with the reranker if pidlr_plus is in `models`."""
    input:
        dataset=upstream("dataset"),
        refit=upstream("refit"),
        text_weights=upstream("text_weights"),
        adapter=upstream("adapter"),
        blend=upstream("blend"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        manifest="results/artifacts/export/{key}/recommender.json",
        record="results/artifacts/export/{key}/settings.json",
    log:
        "results/logs/export/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline export/{wildcards.key} 2>&1 | tee -a {log:q}"


rule recommender:
    """Copy the export to a fixed path, for `pidlr.Recommender.load`, in one atomic step."""
    input:
        export=upstream("export", "recommender"),
    output:
        recommender=update(directory("results/recommender")),
    log:
        "results/logs/recommender.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline recommender 2>&1 | tee -a {log:q}"


rule top_items:
    """Recommend items to one shard of the users. It needs a GPU only with a reranker."""
    input:
        export=upstream("export"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        recommendations="results/artifacts/top_items/{key}/recommendations.parquet",
        record="results/artifacts/top_items/{key}/settings.json",
    log:
        "results/logs/top_items/{key}.log",
    conda:
        ENVIRONMENT
    threads: if_reranking(get_threads, 1)
    resources:
        gpu=if_reranking(get_gpu_count, None),
        llm_slots=if_reranking(1, 0),
        nodes=1,
        mem_mb=if_reranking(
            estimate_pretrained_memory(base_mb=2500),
            estimate_memory(base_mb=2000),
        ),
        runtime=if_reranking(
            estimate_llm_runtime(base_minutes=15),
            estimate_runtime(base_minutes=15, minutes_per_mb=5),
        ),
    params:
        gpu=if_reranking("requested", "hidden"),
    shell:
        "python -m pidlr.pipeline top_items/{wildcards.key} --gpu {params.gpu}"
        " 2>&1 | tee -a {log:q}"


rule recommendations:
    """Concatenate the shards into the top items of every user."""
    input:
        top_items=upstream("top_items", "recommendations"),
        export=upstream("export", "recommendations"),
    output:
        parquet="results/recommendations.parquet",
    log:
        "results/logs/recommendations.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline recommendations 2>&1 | tee -a {log:q}"
