# The functions that connect the rules to the plan.

from pidlr.pipeline import resources as estimates
from pidlr.pipeline.spec import ArtifactRef, iter_references

# Create this environment once, and run Snakemake inside it.
ENVIRONMENT = "../../environment.yml"


def upstream(field, rule_name=""):
    """Input: the files of the artifacts that `field` of the job's spec refers to, if any.

    A rule without wildcards has to pass its `rule_name`.
    """

    def get_paths(wildcards):
        artifact = pipeline.find_artifact(wildcards, rule_name)
        return pipeline.get_input_paths(artifact, iter_references(getattr(artifact.spec, field)))

    return get_paths


def no_upstream(rule_name=""):
    """Input: no files, but a stale job is forced to run. `rule_name` is as in `upstream`."""
    return lambda wildcards: pipeline.get_input_paths(
        pipeline.find_artifact(wildcards, rule_name), []
    )


def built_with_table2(name):
    """Input: the result `name`, which Table 2 does not read but is always built with."""
    return lambda wildcards: pipeline.get_input_paths(
        pipeline.find_artifact(wildcards, "table2"), [ArtifactRef(name)]
    )


def get_runnable_rows(wildcards):
    """Input: the evaluations of an experiment, without those that `lengths` has rejected."""
    artifact = pipeline.find_artifact(wildcards)
    if artifact.spec.lengths:
        checkpoints.lengths.get(key=pipeline.plan.artifacts[artifact.spec.lengths].key)
    errors = artifact.spec.read_errors()
    rows = [row for index, row in enumerate(artifact.spec.rows) if index not in errors]
    return pipeline.get_input_paths(artifact, iter_references(rows))


def bind_to_job(function, **arguments):
    """Resource: `function(plan, artifact, attempt, **arguments)` for each attempt at a job."""
    return lambda wildcards, rulename, attempt: function(
        pipeline.plan, pipeline.find_artifact(wildcards, rulename), attempt, **arguments
    )


def estimate_memory(base_mb):
    """Memory: `base_mb`, plus a multiple of the size of the inputs."""
    return bind_to_job(estimates.estimate_memory_mb, base_mb=base_mb)


def estimate_pretrained_memory(base_mb, is_gpu_rule=True):
    """Memory: as `estimate_memory`, plus the input `weights`. `is_gpu_rule` needs less for them."""
    return bind_to_job(
        estimates.estimate_pretrained_memory_mb, base_mb=base_mb, is_gpu_rule=is_gpu_rule
    )


def estimate_runtime(base_minutes, minutes_per_mb, is_gpu_rule=False):
    """Runtime: `base_minutes` plus `minutes_per_mb` of the inputs, up to `is_gpu_rule`'s limit."""
    return bind_to_job(
        estimates.estimate_minutes,
        base_minutes=base_minutes,
        minutes_per_mb=minutes_per_mb,
        is_gpu_rule=is_gpu_rule,
    )


def estimate_llm_runtime(base_minutes):
    """Runtime: `base_minutes`, plus the time that the input `weights` take for the tokens."""
    return bind_to_job(estimates.estimate_llm_minutes, base_minutes=base_minutes)


def resumable(get_runtime):
    """Runtime: `get_runtime`. An attempt that saves a checkpoint does not count as a retry."""

    def get_runtime_of_attempt(wildcards, rulename, attempt):
        pipeline.extend_retries(pipeline.find_artifact(wildcards), attempt)
        return get_runtime(wildcards, rulename, attempt)

    return get_runtime_of_attempt


def select_by_job(condition, then, otherwise):
    """Resource or parameter: `then` if `condition(artifact)` holds for a job, else `otherwise`."""

    def get_value(wildcards, rulename="", attempt=1):
        value = then if condition(pipeline.find_artifact(wildcards)) else otherwise
        return value(wildcards, rulename, attempt) if callable(value) else value

    return get_value


def if_reranking(then, otherwise):
    """Resource of `top_items`: `then` if the recommender has a reranker, else `otherwise`."""
    return select_by_job(lambda artifact: artifact.spec.weights, then, otherwise)


def if_training_on_gpu(then, otherwise):
    """Resource of `fit` and `retrain`: `then` if `compute.gpu_baselines` applies, else `otherwise`."""
    return select_by_job(
        lambda artifact: estimates.trains_on_gpu(pipeline.plan, artifact), then, otherwise
    )


def get_threads(wildcards, rulename, attempt):
    """Threads: `compute.threads` for each process."""
    return estimates.count_threads(pipeline.plan, pipeline.find_artifact(wildcards, rulename))


def get_gpu_count(wildcards, rulename, attempt):
    """GPUs on a cluster: `cluster.gpus` for fine-tuning, otherwise one."""
    artifact = pipeline.find_artifact(wildcards, rulename)
    return estimates.count_gpus(pipeline.plan, artifact) or None


def get_edge_limit_priority(wildcards):
    """Priority: a job that may reject the data set's size starts before others take hours."""
    return 1 if pipeline.find_artifact(wildcards).spec.edge_limit else 0


def get_launcher(wildcards, threads):
    """The command that starts one Python process for each data-parallel replica."""
    processes = estimates.count_processes(pipeline.plan, pipeline.find_artifact(wildcards))
    if processes == 1:
        return "python"
    process_threads = max(threads // processes, 1)
    return (
        f"OMP_NUM_THREADS={process_threads} MKL_NUM_THREADS={process_threads} "
        "python -m torch.distributed.run --standalone --local-addr=127.0.0.1 "
        f"--nproc-per-node={processes}"
    )
