# Models that score candidates directly, and the extra inputs of the LLM-based baselines.


rule fit:
    """Train a scoring model, once for each data set."""
    input:
        dataset=upstream("dataset"),
        text_embeddings=upstream("text_embeddings"),  # only for morec, colakg and evidence
    output:
        weights="results/artifacts/fit/{key}/model.safetensors",
        summary="results/artifacts/fit/{key}/training.json",
        record="results/artifacts/fit/{key}/settings.json",
    log:
        "results/logs/fit/{key}.log",
    priority: get_edge_limit_priority
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        gpu=if_training_on_gpu(get_gpu_count, None),
        llm_slots=if_training_on_gpu(1, 0),
        nodes=1,
        mem_mb=estimate_memory(base_mb=3000),
        runtime=resumable(
            if_training_on_gpu(
                estimate_runtime(base_minutes=30, minutes_per_mb=20, is_gpu_rule=True),
                estimate_runtime(base_minutes=30, minutes_per_mb=20),
            )
        ),
    params:
        gpu=if_training_on_gpu("requested", "hidden"),
    shell:
        "python -m pidlr.pipeline fit/{wildcards.key} --gpu {params.gpu} 2>&1 | tee -a {log:q}"


rule retrain:
    """Train a scoring model again with the validation targets, as `train_on_validation` asks."""
    input:
        fit=upstream("fit"),
        dataset=upstream("dataset"),
        text_embeddings=upstream("text_embeddings"),  # only for morec and colakg
    output:
        weights="results/artifacts/retrain/{key}/model.safetensors",
        summary="results/artifacts/retrain/{key}/training.json",
        record="results/artifacts/retrain/{key}/settings.json",
    log:
        "results/logs/retrain/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        gpu=if_training_on_gpu(get_gpu_count, None),
        llm_slots=if_training_on_gpu(1, 0),
        nodes=1,
        mem_mb=estimate_memory(base_mb=3000),
        runtime=resumable(
            if_training_on_gpu(
                estimate_runtime(base_minutes=30, minutes_per_mb=20, is_gpu_rule=True),
                estimate_runtime(base_minutes=30, minutes_per_mb=20),
            )
        ),
    params:
        gpu=if_training_on_gpu("requested", "hidden"),
    shell:
        "python -m pidlr.pipeline retrain/{wildcards.key} --gpu {params.gpu} 2>&1 | tee -a {log:q}"


rule score:
    """Score the candidates of one task with a trained model."""
    input:
        model=upstream("model"),
        dataset=upstream("dataset"),
        instances=upstream("instances"),
    output:
        predictions="results/artifacts/score/{key}/predictions.parquet",
        record="results/artifacts/score/{key}/settings.json",
    log:
        "results/logs/score/{key}.log",
    priority: -1  # these short jobs fill the cores that the last long jobs leave idle
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=5),
    shell:
        "python -m pidlr.pipeline score/{wildcards.key} 2>&1 | tee -a {log:q}"


rule title_vectors:
    """MoRec: embed each title as the mean of the backbone's hidden states."""
    input:
        dataset=upstream("dataset"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        embeddings="results/artifacts/title_vectors/{key}/vectors.safetensors",
        record="results/artifacts/title_vectors/{key}/settings.json",
    log:
        "results/logs/title_vectors/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        llm_slots=1,
        nodes=1,
        mem_mb=estimate_pretrained_memory(base_mb=2500),
        runtime=estimate_llm_runtime(base_minutes=15),
    shell:
        "python -m pidlr.pipeline title_vectors/{wildcards.key} --gpu requested"
        " 2>&1 | tee -a {log:q}"


rule profiles:
    """CoLaKG: generate a description of each item and user with the backbone."""
    input:
        dataset=upstream("dataset"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        profiles="results/artifacts/profiles/{key}/profiles.parquet",
        record="results/artifacts/profiles/{key}/settings.json",
    log:
        "results/logs/profiles/{key}.log",
    priority: get_edge_limit_priority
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
        "python -m pidlr.pipeline profiles/{wildcards.key} --gpu requested 2>&1 | tee -a {log:q}"


rule profile_vectors:
    """CoLaKG: embed the descriptions with a sentence encoder."""
    input:
        profiles=upstream("profiles"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        embeddings="results/artifacts/profile_vectors/{key}/vectors.safetensors",
        record="results/artifacts/profile_vectors/{key}/settings.json",
    log:
        "results/logs/profile_vectors/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=estimate_pretrained_memory(base_mb=2000, is_gpu_rule=False),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=20),
    shell:
        "python -m pidlr.pipeline profile_vectors/{wildcards.key} 2>&1 | tee -a {log:q}"


rule text_encoder:
    """Embed each item's title and text with a sentence encoder, for the evidence model."""
    input:
        dataset=upstream("dataset"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        embeddings="results/artifacts/text_encoder/{key}/vectors.safetensors",
        record="results/artifacts/text_encoder/{key}/settings.json",
    log:
        "results/logs/text_encoder/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=estimate_pretrained_memory(base_mb=2000, is_gpu_rule=False),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=20),
    shell:
        "python -m pidlr.pipeline text_encoder/{wildcards.key} 2>&1 | tee -a {log:q}"


rule paths:
    """GLRec: find graph paths from each instance's history to its candidates."""
    input:
        dataset=upstream("dataset"),
        instances=upstream("instances"),
    output:
        paths="results/artifacts/paths/{key}/paths.parquet",
        record="results/artifacts/paths/{key}/settings.json",
    log:
        "results/logs/paths/{key}.log",
    priority: get_edge_limit_priority
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        mem_mb=estimate_memory(base_mb=2000),
        runtime=estimate_runtime(base_minutes=15, minutes_per_mb=5),
    shell:
        "python -m pidlr.pipeline paths/{wildcards.key} 2>&1 | tee -a {log:q}"
