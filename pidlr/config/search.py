"""Hyperparameter searches, and the settings that they choose."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, Discriminator, Field, PositiveInt, Tag, model_validator

from pidlr.config.settings import Settings

MAX_TRIALS = 1000  # of one model
# All other keys decide what is evaluated, which must be the same for all models and trials.
_TUNABLE_SECTIONS = (
    "model_settings",
    "hints",
    "llm",
    "plus",
    "profiles",
    "text_encoder",
    "history_length",
)


def _require_tunable(key: str) -> str:
    if key.partition(".")[0] not in _TUNABLE_SECTIONS or key.startswith("llm.eval_instances"):
        raise ValueError(
            f"only keys in {', '.join(_TUNABLE_SECTIONS)} can be tuned, except llm.eval_instances"
        )
    return key


TunableKey = Annotated[str, AfterValidator(_require_tunable)]


class Range(Settings):
    """An interval from which a random search draws values."""

    low: float
    """The smallest value."""
    high: float
    """The largest value."""
    log: bool = False
    """Whether the logarithm of the value is uniform."""
    integer: bool = False
    """Whether to draw integers."""

    @model_validator(mode="after")
    def _require_interval(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be less than high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be positive")
        if self.integer and not (self.low.is_integer() and self.high.is_integer()):
            raise ValueError("with integer, low and high must be integers")
        return self


Domain = Annotated[
    Annotated[list[Any], Field(min_length=1), Tag("[values]")] | Annotated[Range, Tag("[range]")],
    Discriminator(lambda value: "[range]" if isinstance(value, dict | Range) else "[values]"),
]
SearchSpace = Annotated[dict[TunableKey, Domain], Field(min_length=1)]


class TunedModel(Settings):
    """The settings that a search chose for one model on one data set."""

    trials: PositiveInt
    """The number of settings that were compared."""
    settings: dict[TunableKey, Any]
    """Each dotted config key with its value."""
