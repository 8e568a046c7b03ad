"""What a reader tells the user about a source's files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class ReadReport:
    """Notes on how the files were parsed, and counts of the rows that were dropped."""

    notes: list[str] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)  # row counts, by the reason
    event_weights: dict[str, float] = field(default_factory=dict)  # of each type that occurs


def format_dropped_counts(dropped: Mapping[str, int]) -> list[str]:
    """Return one line for each non-zero row count of `dropped`, with its reason."""
    return [f"left out {count:,} {reason}" for reason, count in dropped.items() if count]
