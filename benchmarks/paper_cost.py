"""The tokens and A100-hours of config/paper.yaml, from a sample of its prompts.

python benchmarks/paper_cost.py [--downloads DIRECTORY]

`results/plan.csv` counts every prompt with Llama's own tokenizer, which is gated. This renders a
few with the small backbone's, and scales them to all instances and to the size of Llama-3-8B.
"""

import argparse
import json
from collections import defaultdict

import numpy as np
import pyarrow.compute as pc
import yaml
from harness import CONFIG_DIRECTORY, PAPER_METHOD, WorkflowRun
from llm_workloads import build_llama_config
from tabulate import tabulate

from pidlr.config.settings import merge_configs
from pidlr.data.splits import mask_latest_training
from pidlr.llm.cost import ModelDimensions
from pidlr.pipeline.job import Job
from pidlr.pipeline.planning.targets import Planner
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages.estimate import A100_FLOPS, MATMUL_UTILIZATION, count_tokens

SAMPLE_SIZE = 200


def main() -> None:
    """Print the tokens and hours of each LLM-based model, and their totals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--downloads", default="resources/downloads")
    paper = yaml.safe_load((CONFIG_DIRECTORY / "paper.yaml").read_text())
    limits = dict.fromkeys(
        ["train_instances", "validation_instances", "eval_instances"], SAMPLE_SIZE
    )
    changes = {
        "llm": limits | {"max_prompt_tokens": None},
        "plus": {"weight_instances": SAMPLE_SIZE},
    }
    changes["downloads"] = parser.parse_args().downloads
    changes = merge_configs(PAPER_METHOD, changes)
    run = WorkflowRun(changes, CONFIG_DIRECTORY / "paper.yaml", CONFIG_DIRECTORY / "cpu.yaml")
    plan = Planner(run.values).get_plan()
    estimate = plan.artifacts[ArtifactRef("plan")]
    workloads = estimate.spec.workloads
    run.build(*(plan.artifacts[workload.prompts].output_paths[0] for workload in workloads))
    job = Job(estimate, plan.artifacts, plan.compute)
    dimensions = ModelDimensions.from_config(build_llama_config())

    mean_lengths: dict[tuple[str, ...], float] = {}
    totals: dict[tuple[str, ...], np.ndarray] = defaultdict(lambda: np.zeros(2))
    for workload in workloads:
        scope = workload.scope
        prompts_artifact = plan.artifacts[workload.prompts]
        interactions = job.read_table(prompts_artifact.spec.dataset, "interactions")
        splits = interactions.filter(pc.field("position") > 0)["split"].value_counts()
        instance_counts = {row["values"]: row["counts"] for row in splits.to_pylist()}
        if scope.model == "pidlr_plus":
            held_out = mask_latest_training(interactions, paper["plus"]["held_out"])
            instance_counts["train"] = held_out.sum()
        prompts = job.read_table(workload.prompts, prompts_artifact.stage)
        labels = scope.dataset, "both" if scope.model == "pidlr_plus" else scope.task, scope.model
        epochs = paper["llm"]["epochs"] if workload.finetuning else 1
        for split in prompts["split"].unique().to_pylist():
            sample = prompts.filter(pc.field("split") == split)
            lengths, logit_count = count_tokens(sample)
            scale = instance_counts[split] / len(sample) * epochs
            flops = dimensions.estimate_flops(lengths, logit_count, training=split == "train")
            seconds = flops / MATMUL_UTILIZATION / A100_FLOPS
            totals[labels] += scale * np.array([lengths.sum(), seconds])
            mean_lengths.setdefault(labels, lengths.mean())

    lines = [
        [*labels, mean_lengths[labels], tokens / 1e6, seconds / 3600]
        for labels, (tokens, seconds) in totals.items()
    ]
    headers = ["Data set", "Task", "Model", "Tokens an instance", "Million tokens", "A100-hours"]
    print(tabulate(sorted(lines), headers, "github", floatfmt=".1f"))
    tokens, seconds = sum(totals.values())
    print(json.dumps({"tokens": round(tokens), "a100_hours": round(seconds / 3600)}))


if __name__ == "__main__":
    main()
