"""Render the same instances and hints in several templates, and print tokens and CPU time.

    python benchmarks/prompts.py [--configfile config/paper.yaml ...] [--config KEY=VALUE ...]

It builds `pidlr`'s fine-tuning instances and hints in the working directory, unless they exist.
"""

import argparse
import os
import time
from pathlib import Path

from tabulate import tabulate

from pidlr.llm.chat import ChatTokenizer
from pidlr.pipeline.__main__ import run_job
from pidlr.pipeline.job import Job
from pidlr.pipeline.plan import Plan
from pidlr.pipeline.planning.pretrained import TEMPLATE_DIRECTORY
from pidlr.pipeline.planning.targets import Planner
from pidlr.pipeline.records import Records
from pidlr.pipeline.snakemake_adapter import load_config_values
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.prompts.render import HINT_COLUMNS, PromptHints, render_prompts
from pidlr.prompts.template import Template
from pidlr.runtime.files import RESOURCE_ROOT

# Each template, with its token limit.
CASES = [("head_centric", None), ("head_centric", 1024), ("grouped", None), ("matching", 1024)]


def build_dependencies(plan: Plan, ref: ArtifactRef) -> None:
    """Build what the artifact `ref` of `plan` reads, unless it is current."""
    for dependency in plan.artifacts[ref].dependencies:
        if not Records(plan.artifacts).is_reusable(dependency):
            build_dependencies(plan, dependency)
            run_job(plan, dependency)


def measure_cases(job: Job) -> list[dict[str, object]]:
    """Return a row for each of `CASES`, on the inputs of the `prompts` job `job`."""
    spec = job.artifact.spec
    instances = job.read_table(spec.instances, "instances")
    _, items, triples = job.read_dataset(spec.dataset)
    hints = PromptHints.from_hints(job.read_table(spec.hints, "hints", HINT_COLUMNS), triples)
    rows = []
    for name, max_tokens in CASES:
        template = Template(TEMPLATE_DIRECTORY / f"{name}.jinja")
        chat = ChatTokenizer.load(locate_pretrained(job, spec.tokenizer))  # with an empty cache
        start = time.process_time()
        chunks = render_prompts(instances, items, hints, template, chat, max_tokens)
        token_count = sum(chunk["tokens"].to_numpy().sum() for chunk in chunks)
        rows.append(
            {
                "data set": job.artifact.scope.dataset,
                "task": job.artifact.scope.task,
                "template": name,
                "limit": max_tokens,
                "prompts": len(instances),
                "mean tokens": token_count / len(instances),
                "CPU seconds": time.process_time() - start,
            }
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configfile", type=Path, nargs="*", default=[])
    parser.add_argument("--config", nargs="*", default=[])
    parser.add_argument("--instances", type=int, default=2000)
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    paths = [RESOURCE_ROOT / "config" / "config.yaml", *arguments.configfile]
    values = load_config_values(paths, arguments.config) | {"models": ["pidlr"]}
    values["llm"] |= {
        "train_instances": arguments.instances,
        "validation_instances": 1,
        "eval_instances": 1,
    }
    plan = Planner(values).get_plan()
    rows = []
    for ref, artifact in plan.artifacts.items():
        if artifact.stage == "prompts" and artifact.scope.purpose == "tuning":
            build_dependencies(plan, ref)
            rows += measure_cases(Job(artifact, plan.artifacts, plan.compute))
    print(tabulate(rows, "keys", "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
