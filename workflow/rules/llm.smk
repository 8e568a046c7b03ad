# Fine-tuning and inference (Eq. 12).
#
# A rule with a `gpu` resource runs on `cluster.gpu_model`, an A100 by default. In a local run,
# `llm_slots` gives the machine's GPU to one such job at a time.


rule weights:
    """Fetch pretrained weights, at the commit that their tokenizer came from."""
    input:
        tokenizer=upstream("tokenizer"),  # empty for a local directory
    output:
        location="results/artifacts/weights/{key}/location.json",
        record="results/artifacts/weights/{key}/settings.json",
    log:
        "results/logs/weights/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=1000,
    shell:
        "python -m pidlr.pipeline weights/{wildcards.key} --online 2>&1 | tee -a {log:q}"


rule adapter:
    """Fine-tune a LoRA adapter, with a loss on the answer tokens alone (Eq. 12)."""
    input:
        prompts=upstream("prompts"),  # branches, for pidlr_plus
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),  # only for pidlr_plus
        item_embeddings=upstream("item_embeddings"),  # only for llara
    output:
        weights="results/artifacts/adapter/{key}/adapter_model.safetensors",
        config="results/artifacts/adapter/{key}/adapter_config.json",
        summary="results/artifacts/adapter/{key}/training.json",
        record="results/artifacts/adapter/{key}/settings.json",
    log:
        "results/logs/adapter/{key}.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        llm_slots=1,
        nodes=1,  # or SLURM may spread the GPUs over several nodes
        mem_mb=estimate_pretrained_memory(base_mb=2500),
        runtime=resumable(estimate_llm_runtime(base_minutes=15)),
    params:
        launcher=get_launcher,
    shell:
        "{params.launcher} -m pidlr.pipeline adapter/{wildcards.key} --gpu requested"
        " 2>&1 | tee -a {log:q}"


rule answers:
    """Generate the answers to one shard of the prompts, with unconstrained decoding."""
    input:
        prompts=upstream("prompts"),
        adapter=upstream("adapter"),  # empty for zero_shot
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
        item_embeddings=upstream("item_embeddings"),  # only for llara
    output:
        answers="results/artifacts/answers/{key}/answers.parquet",
        record="results/artifacts/answers/{key}/settings.json",
    log:
        "results/logs/answers/{key}.log",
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
        "python -m pidlr.pipeline answers/{wildcards.key} --gpu requested 2>&1 | tee -a {log:q}"


rule doctor:
    """Check the driver, the engine's results and the backbone's fit on a GPU node."""
    input:
        no_upstream("doctor"),
    output:
        report="results/doctor.json",
    log:
        "results/logs/doctor.log",
    conda:
        ENVIRONMENT
    threads: get_threads
    resources:
        gpu=get_gpu_count,
        llm_slots=1,
        nodes=1,
        mem_mb=estimate_memory(base_mb=6000),
        runtime=estimate_runtime(base_minutes=10, minutes_per_mb=0),
    shell:
        "python -m pidlr.pipeline doctor --gpu requested 2>&1 | tee -a {log:q}"


rule parse:
    """Match each answer with the candidate that it names, if it is valid."""
    input:
        answers=upstream("answers"),
        dataset=upstream("dataset"),
        instances=upstream("instances"),
        prompts=upstream("prompts"),
        adapter=upstream("adapter"),
        weights=upstream("weights"),
        tokenizer=upstream("tokenizer"),
    output:
        predictions="results/artifacts/parse/{key}/predictions.parquet",
        record="results/artifacts/parse/{key}/settings.json",
    log:
        "results/logs/parse/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline parse/{wildcards.key} 2>&1 | tee -a {log:q}"
