"""`pidlr init`: validate the user's files and write a config for them."""

import math
import os
import re
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import yaml

from pidlr.config import CANDIDATE_COUNTS, TablesSource
from pidlr.config.settings import validate_settings
from pidlr.data.dataset import Dataset, DatasetSettings, build_dataset
from pidlr.data.read_report import ReadReport, format_dropped_counts
from pidlr.data.readers import read_source
from pidlr.data.sequences import Sequences
from pidlr.data.sources import Files, get_source_files, get_source_options
from pidlr.data.sql import connect
from pidlr.data.statistics import compute_statistics
from pidlr.errors import UserError
from pidlr.runtime.files import write_text

MIN_TIME_SPLIT_CASES = 100  # in the validation split and in the test split
PER_FILE_KEYS = ("encoding", "separator", "quoting", "member")
CONFIG_TEMPLATE = """\
# `pidlr run` merges this over pidlr's defaults. docs/reference.md lists every key.
datasets: ["{name}"]
{sources}
protocol:
  split: {split}  # time, user (each user's last event), or given

tasks: [{task}]
models:
{models}
  # - pidlr_plus  # remove the first # to fine-tune an LLM reranker

recommender:
  export: true

# For pidlr_plus.
llm: {{train_instances: 400, batch_size: 4, eval_instances: 200}}
plus: {{weight_instances: 200}}
"""


def _parse_per_file_option(values: list[str]) -> str | dict[str, str]:
    """Combine `values` such as `cp1252` and `items=utf-8` into the value of a per-file key."""
    roles = ("interactions", "items", "triples")
    common = [value for value in values if value.partition("=")[0] not in roles or "=" not in value]
    by_role = dict(value.split("=", 1) for value in values if value not in common)
    if not by_role:
        return common[-1]
    return dict.fromkeys(roles, common[-1]) | by_role if common else by_role


def _build_source_config(options: Namespace, format_path: Callable[[Path], str]) -> dict[str, Any]:
    """Return the config's source entry for `options`, with `format_path` applied to each path."""
    paths = [format_path(path) for path in options.interactions]
    source: dict[str, Any] = {
        "format": "tables",
        "interactions": paths if len(paths) > 1 else paths[0],
    }
    for role in ("validation", "test", "items", "triples"):
        if path := getattr(options, role):
            source[role] = format_path(path)
    for key in ("columns", "item_columns", "triple_columns", "list_separators", "event_weights"):
        if (pairs := getattr(options, key)) is not None:
            source[key] = {name: None if value in ("", "null") else value for name, value in pairs}
    for key in PER_FILE_KEYS:
        if values := getattr(options, key):
            source[key] = _parse_per_file_option(values)
    for key in (
        "attributes",
        "text_columns",
        "min_rating",
        "k_core",
        "time_format",
        "order",
        "repeats",
    ):
        if (value := getattr(options, key)) is not None:
            source[key] = value
    return source


def choose_rating_threshold(lowest: float, highest: float) -> float | None:
    """Return the midpoint of the scale of ratings from `lowest` to `highest`, or None.

    Values above 100 are taken for counts, such as plays, of which even the lowest is positive.
    """
    if lowest == highest or highest > 100:
        return None
    if lowest < 0 or highest <= 1:
        return (lowest + highest) / 2
    scale_maximum = next(maximum for maximum in (5, 10, 20, 100) if highest <= maximum)
    threshold = math.ceil(scale_maximum / 2)
    return min(threshold, highest) if lowest < threshold else None


def _inspect_files(files: Files, source: TablesSource) -> tuple[ReadReport, float | None, bool]:
    """Return the report on `files`, a rating threshold, and whether they have timestamps."""
    with connect() as db:
        report = read_source(db, files, "tables", source)
        ((lowest, highest, has_timestamps),) = db.execute(
            "SELECT min(rating), max(rating), count(timestamp) > 0 FROM raw_interactions"
        ).fetchall()
    threshold = None if lowest is None else choose_rating_threshold(lowest, highest)
    return report, threshold, has_timestamps


def _count_split(dataset: Dataset, split: str) -> int:
    return len(dataset.interactions.select(["split"]).filter(pc.field("split") == split))


def _build_with_best_split(
    files: Files, source: TablesSource, has_timestamps: bool
) -> tuple[Dataset, str, str]:
    """Return the data set of `files`, its `protocol.split`, and the reason for that split."""

    def build_with_split(split: str) -> Dataset:
        values = get_source_options(source) | {"format": "tables", "protocol": {"split": split}}
        return build_dataset(files, DatasetSettings.model_validate(values))

    if source.test or source.validation:
        return build_with_split("given"), "given", "the test file is held out"
    reason = "there are no timestamps to split at"
    if has_timestamps:
        with suppress(UserError):  # a period has no case, or the next call raises it again
            dataset = build_with_split("time")
            case_count = min(_count_split(dataset, split) for split in ("validation", "test"))
            if case_count >= MIN_TIME_SPLIT_CASES:
                return dataset, "time", "the latest events are held out, as in production"
        reason = f"a split by time leaves fewer than {MIN_TIME_SPLIT_CASES} cases"
    return build_with_split("user"), "user", f"each user's last event is held out, since {reason}"


def _choose_task(sequences: Sequences, dataset: Dataset, path: Path) -> str:
    """Return the task for which `sequences` leave enough negatives, or raise UserError."""
    train = Sequences.from_interactions(dataset.interactions, sequences.item_count, "train")
    if train.lengths.max() < 2:
        raise UserError(f"{path}: no user has the four items that training needs")
    mean_unseen_count = sequences.item_count - sequences.distinct.lengths.mean()
    if mean_unseen_count < 1:
        raise UserError(
            f"{path}: the users have events with nearly all of the {sequences.item_count} items, "
            "so there is no other item to rank a target against. Give the whole catalogue."
        )
    return "listwise" if mean_unseen_count >= 2 * CANDIDATE_COUNTS["listwise"] else "pairwise"


def _print_lines(lines: list[str]) -> None:
    for line in lines:
        print(f"  {line}")


def main(options: Namespace) -> None:
    """Validate the files in `options`, and write `config.yaml` in `options.directory`."""
    path = options.directory / "config.yaml"
    if path.exists():
        raise UserError(f"{path} already exists. Edit it, or choose another directory.")
    source = validate_settings(TablesSource, _build_source_config(options, str))
    files = get_source_files(source, Path())
    if missing := [file for file in files.values() if not file.is_file()]:
        raise UserError(f"The file {missing[0].absolute()} does not exist")

    report, threshold, has_timestamps = _inspect_files(files, source)
    inferred: dict[str, Any] = {}
    choices = []
    if report.event_weights:
        inferred["event_weights"] = report.event_weights
        choices.append("check event_weights: 0 ignores a type, and below 0 rejects the item")
    if source.min_rating is None and threshold is not None:
        inferred["min_rating"] = threshold
        choices.append(f"set min_rating to {threshold:g}: a lower rating is not a like")
    source = source.model_copy(update=inferred)
    try:
        dataset, split, split_reason = _build_with_best_split(files, source, has_timestamps)
    except UserError:
        _print_lines(
            report.notes + format_dropped_counts(report.dropped) + choices
        )  # they may explain it
        raise
    counts = compute_statistics(dataset)
    count_names = ("users", "items", "interactions", "triples")
    print("Found " + ", ".join(f"{counts[key]:,} {key}" for key in count_names) + ".")
    choices.append(
        f"set protocol.split to {split}, with {counts['test_cases']:,} test cases: {split_reason}"
    )
    _print_lines(dataset.format_report() + choices)

    sequences = Sequences.from_interactions(dataset.interactions, len(dataset.items))
    task = _choose_task(sequences, dataset, options.interactions[0])
    models = ["popularity", "attribute_knn", "ease", "evidence"]
    if sequences.has_repeats:
        models.insert(1, "user_frequency")
    directory = options.directory.resolve()
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", directory.name).lstrip("_.-") or "data"
    if name == "ml100k":
        name += "_own"  # otherwise it would be merged with the default source of that name
    relative_source = _build_source_config(
        options, lambda file: os.path.relpath(file.resolve(), directory)
    )
    sources = {"sources": {name: relative_source | inferred}}
    write_text(
        path,
        CONFIG_TEMPLATE.format(
            name=name,
            sources=yaml.safe_dump(sources, sort_keys=False, allow_unicode=True),
            split=split,
            task=task,
            models="\n".join(f"  - {model}" for model in models),
        ),
    )
    print(f"Wrote {path}. Next: cd {options.directory} && pidlr run")
