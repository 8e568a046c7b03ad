"""Time ranking 20 candidates: PIDLR+'s forward pass against PIDLR at the paper's hint ratios.

python benchmarks/ranking.py --downloads resources/downloads

Both run on our engine and the default backbone, with an adapter of the default shape. PIDLR's time
covers its prompt and one generated token, a lower bound. Hint selection is not timed.
"""

import argparse
import json
import time

from harness import CONFIG_DIRECTORY, PAPER_METHOD, WorkflowRun

from pidlr.arrays.conversion import to_rows
from pidlr.config import Lora
from pidlr.config.settings import merge_configs
from pidlr.llm.chat import ChatTokenizer
from pidlr.llm.generation import GenerationRequest, generate
from pidlr.llm.ranking import BranchedPrompt, YesNoScorer
from pidlr.pipeline.stages._llm import build_engine, load_job_backbone
from pidlr.pipeline.stages._pretrained import locate_pretrained
from pidlr.runtime.progress import silence_libraries


def main() -> None:
    """Print one JSON line of seconds and tokens per instance for each data set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", nargs="+", default=["movielens", "lastfm_recent"])
    parser.add_argument("--downloads", default="resources/downloads")
    parser.add_argument("--instances", type=int, default=4)
    options = parser.parse_args()
    silence_libraries()

    for dataset in options.datasets:
        overrides = {"datasets": [dataset], "downloads": options.downloads, "tasks": ["listwise"]}
        overrides |= {"models": ["zero_shot", "pidlr_plus_llm"]}
        # The ratios determine the number of hints, regardless of the hint model's training.
        overrides |= {"hints": {"model": {"max_epochs": 1}}}
        overrides |= {"llm": {"max_prompt_tokens": None, "eval_instances": options.instances}}
        overrides = merge_configs(PAPER_METHOD, overrides)
        run = WorkflowRun(overrides, CONFIG_DIRECTORY / "paper.yaml", CONFIG_DIRECTORY / "cpu.yaml")
        job = run.prepare_job("answers")
        spec = job.artifact.spec
        branches = run.prepare_job("verdicts", "prompts").artifact.spec.prompts
        prompts = to_rows(job.read_table(spec.prompts, "prompts")["prompt_ids"])
        branched_prompts = BranchedPrompt.list_from_table(job.read_table(branches, "branches"))
        backbone = load_job_backbone(spec, job, max(map(len, prompts)))
        chat = ChatTokenizer.load(locate_pretrained(job, spec.tokenizer))
        engine = build_engine(spec, backbone)
        token_budget = backbone.micro_batch_tokens
        engine.add_adapter(Lora())
        YesNoScorer(chat).compute_scores(engine, branched_prompts[:1], token_budget)

        start = time.perf_counter()
        generate(
            engine,
            [GenerationRequest(ids, 1) for ids in prompts],
            chat.stop_token_ids,
            token_budget,
            backbone.cache_tokens,
        )
        middle = time.perf_counter()
        YesNoScorer(chat).compute_scores(engine, branched_prompts, token_budget)
        seconds = [middle - start, time.perf_counter() - middle]
        result = {"dataset": dataset, "ratio": seconds[0] / seconds[1]}
        for name, elapsed, inputs in zip(
            ("pidlr", "pidlr_plus"), seconds, (prompts, branched_prompts), strict=True
        ):
            result[name] = {
                "seconds": elapsed / len(inputs),
                "tokens": sum(map(len, inputs)) / len(inputs),
            }
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
