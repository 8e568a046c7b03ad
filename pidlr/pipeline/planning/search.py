"""The trials of a grid or random search, and the config of a model that a search has tuned."""

import math
import random
from collections.abc import Mapping
from itertools import product
from typing import Any

from pidlr.artifacts.keys import hash_value
from pidlr.config import Config
from pidlr.config.search import MAX_TRIALS, Range, SearchSpace
from pidlr.config.settings import merge_configs, validate_settings
from pidlr.errors import UserError

SIGNIFICANT_DIGITS = 3
# Draws that repeat an earlier trial are skipped. This bounds them, if the space is too small.
MAX_DRAWS_PER_TRIAL = 100


def _nest_value(dotted_key: str, value: object) -> dict[str, object]:
    first, _, rest = dotted_key.partition(".")
    return {first: _nest_value(rest, value) if rest else value}


def nest_settings(settings: Mapping[str, object]) -> dict[str, Any]:
    """Convert `settings`, whose keys are dotted, to nested config overrides."""
    return merge_configs(*(_nest_value(key, value) for key, value in settings.items()))


def _draw_value(domain: list[Any] | Range, rng: random.Random) -> Any:
    fraction = rng.random()  # the only method whose sequence is the same in all Python versions
    if isinstance(domain, list):
        return domain[int(fraction * len(domain))]
    low = domain.low
    high = domain.high + domain.integer
    value = low * (high / low) ** fraction if domain.log else low + (high - low) * fraction
    if domain.integer:
        return math.floor(value)
    return min(max(float(f"{value:.{SIGNIFICANT_DIGITS}g}"), low), high)


def list_trials(space: SearchSpace, trial_count: int | None, seed: int) -> list[dict[str, Any]]:
    """Return `trial_count` distinct settings from `space`, drawn with `seed`, or its whole grid.

    A larger `trial_count` keeps the earlier trials, and a new key keeps the other keys' draws.
    """
    choices = [domain for domain in space.values() if isinstance(domain, list)]
    grid_size = math.prod(map(len, choices)) if len(choices) == len(space) else math.inf
    if trial_count is None and grid_size > MAX_TRIALS:
        raise UserError(f"a range, or a grid of over {MAX_TRIALS:,} points, needs `trials`")
    if trial_count is None or grid_size <= trial_count:
        return [dict(zip(space, values, strict=True)) for values in product(*choices)]
    generators = {key: random.Random(f"{seed} {key}") for key in space}
    trials: dict[str, dict[str, Any]] = {}
    for _ in range(MAX_DRAWS_PER_TRIAL * trial_count):
        trial = {key: _draw_value(domain, generators[key]) for key, domain in space.items()}
        trials.setdefault(hash_value(trial), trial)
        if len(trials) == trial_count:
            break
    return list(trials.values())


def apply_tuned_settings(config: Config, dataset: str, model: str) -> Config:
    """Return `config` with the settings that `config.tuned` has for `model` on `dataset`."""
    if not (tuned := config.tuned.get(dataset, {}).get(model)):
        return config
    values = config.model_dump(mode="json", exclude={"experiments", "tuned"})
    try:
        return validate_settings(Config, merge_configs(values, nest_settings(tuned.settings)))
    except UserError as error:
        raise UserError(f"tuned.{dataset}.{model}: {error}") from None
