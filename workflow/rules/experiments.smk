# Experiments, case studies and the report. Each is built only when it is a target.


checkpoint lengths:
    """Find the rows of an experiment whose prompts exceed the context length, to skip them."""
    input:
        prompts=upstream("prompts"),
    output:
        lengths="results/artifacts/lengths/{key}/lengths.json",
        record="results/artifacts/lengths/{key}/settings.json",
    log:
        "results/logs/lengths/{key}.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline lengths/{wildcards.key} 2>&1 | tee -a {log:q}"


rule experiment:
    """Tabulate and plot Figures 4, 6 and 7, or any other entry of `experiments` in the config."""
    input:
        lengths=upstream("lengths"),
        rows=get_runnable_rows,
    output:
        csv="results/{name}.csv",
        pdf="results/{name}.pdf",
        png="results/{name}.png",
        latex="results/{name}.tex",
    log:
        "results/logs/{name}.log",
    wildcard_constraints:
        name=pipeline.get_experiment_pattern(),
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline {wildcards.name:q} 2>&1 | tee -a {log:q}"


rule tuned:
    """Write each model's best settings, from the searches in `experiments`, as a config file."""
    input:
        searches=upstream("searches", "tuned"),
    output:
        yaml="results/tuned.yaml",
    log:
        "results/logs/tuned.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline tuned 2>&1 | tee -a {log:q}"


rule figure5:
    """Draw two case studies for each data set."""
    input:
        samples=upstream("samples", "figure5"),
    output:
        csv="results/figure5.csv",
        pdf="results/figure5.pdf",
        png="results/figure5.png",
    log:
        "results/logs/figure5.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline figure5 2>&1 | tee -a {log:q}"


rule prompt_lengths:
    """Compare the length of head-centric prompts with that of the same hints as triples."""
    input:
        tasks=upstream("tasks", "prompt_lengths"),
    output:
        csv="results/prompt_lengths.csv",
    log:
        "results/logs/prompt_lengths.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline prompt_lengths 2>&1 | tee -a {log:q}"


rule html_report:
    """Put the tables, a case browser and every current experiment on one page."""
    input:
        table1=upstream("table1", "html_report"),
        table2=upstream("table2", "html_report"),
        breakdown=upstream("breakdown", "html_report"),
        optional_results=upstream("optional_results", "html_report"),
        evaluations=upstream("evaluations", "html_report"),
        samples=upstream("samples", "html_report"),
    output:
        html="results/report.html",
    log:
        "results/logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    threads: 1
    resources:
        mem_mb=estimate_memory(base_mb=1000),
    shell:
        "python -m pidlr.pipeline report 2>&1 | tee -a {log:q}"
