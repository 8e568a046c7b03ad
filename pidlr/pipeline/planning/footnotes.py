"""The footnotes of Table 2 that follow from the config. `Backticks` mark code and names."""

from pathlib import Path

from pidlr.config import CANDIDATE_COUNTS, Config, TokenBudget
from pidlr.models.registry import Generator, get_model_title
from pidlr.pipeline.planning.budgets import (
    get_eval_limit,
    get_num_layers,
    get_token_budget,
    get_train_candidate_count,
    list_evaluated_models,
)
from pidlr.pipeline.planning.models import get_model_entry, list_retrained_models

PAPER_BACKBONE = "Meta-Llama-3-8B-Instruct"
PAPER_TEMPLATE = "head_centric"


def _format_name(name: str) -> str:
    return "`" + " ".join(name.replace("`", " ").split()) + "`"


def _list_departures(config: Config) -> list[str]:
    llm = config.llm
    departures = []
    if (backbone := Path(llm.backbone).name) != PAPER_BACKBONE:
        departures.append(f"{_format_name(backbone)} instead of Llama-3-8B")
    if num_layers := get_num_layers(config):
        departures.append(f"only its first {num_layers} layers fine-tuned and used")
    if isinstance(llm.train_instances, TokenBudget):
        tasks = [task for task in config.tasks if get_eval_limit(config, task) != 0]
        if budgets := [f"{n:,}" for task in tasks if (n := get_token_budget(config, task))]:
            departures.append(f"{' or '.join(budgets)} training tokens for each model")
    elif llm.train_instances:
        departures.append(f"at most {llm.train_instances:,} training instances")
    candidate_count = get_train_candidate_count(config, "listwise")
    is_listwise = "listwise" in config.tasks and get_eval_limit(config, "listwise") != 0
    if is_listwise and candidate_count < CANDIDATE_COUNTS["listwise"]:
        departures.append(f"list-wise fine-tuning on {candidate_count} candidates")
    if config.hints.selection == "random":
        departures.append("random hints")
    elif config.hints.selector != "attention":
        departures.append(f"hints selected by {_format_name(Path(config.hints.selector).name)}")
    elif config.hints.objective == "overlap":
        departures.append("hints trained to match on both sides")
    if llm.template == Path("matching"):
        departures.append("a prompt of shared hints only, answered with a letter")
    elif llm.template and llm.template.stem != PAPER_TEMPLATE:
        departures.append(f"the prompt template {_format_name(llm.template.name)}")
    return departures


def _describe_tuning(config: Config) -> list[str]:
    """Return a note for each data set on which `config` has tuned models, with their budgets."""
    notes = []
    for dataset in config.datasets:
        tuned = config.tuned.get(dataset, {})
        budgets = [
            f"{get_model_title(model)} ({tuned[model].trials})"
            for model in config.models
            if model in tuned
        ]
        if budgets:
            others = " No other model was tuned." if len(budgets) < len(config.models) else ""
            notes.append(
                f"Tuned on the validation split of {dataset}, with the number of trials: "
                f"{', '.join(budgets)}.{others}"
            )
    return notes


def build_config_notes(config: Config, with_departures: bool = True) -> list[str]:
    """Return which models `config` has tuned, and how to fill the cells that it leaves out.

    `with_departures` adds how `config` departs from the paper.
    """
    notes = _describe_tuning(config)
    entries = [get_model_entry(config, model) for model in config.models]
    has_generator = any(isinstance(entry, Generator) for entry in entries)
    if has_generator and with_departures and (departures := _list_departures(config)):
        notes.append(f"Departures from the paper: {'; '.join(departures)}.")
    if any(list_evaluated_models(config, task) != config.models for task in config.tasks):
        (limit,) = {get_eval_limit(config, task) for task in config.tasks} - {0}
        notes.append(
            "Cells that `llm.eval_instances` leaves out are filled, with the same config files, by "
            "`snakemake results/table2.csv --cores 8 --config "
            f"'llm={{eval_instances: {limit or 'all'}}}'`."
        )
    if retrained := list_retrained_models(config):
        names = ", ".join(map(_format_name, retrained))
        notes.append(f"Trained on the validation targets too: {names}.")
    if config.protocol.split == "given":
        notes.append("Where a user has several instances, intervals and tests are over users.")
    return notes
