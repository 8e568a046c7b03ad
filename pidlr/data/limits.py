"""Limits on the input's size. `docs/scale.md` has the measurements behind them."""

from collections.abc import Mapping

from pidlr.errors import UserError

MAX_ROWS = 50_000_000  # per file, and for all interaction files together
MAX_ITEMS = 1_000_000
SHRINK_ADVICE = "Shrink the source with `sample` or `k_core`"


def require_row_limit(row_count: int, subject: str) -> None:
    """Raise UserError, starting with `subject`, if `row_count` exceeds `MAX_ROWS`."""
    if row_count > MAX_ROWS:
        raise UserError(
            f"{subject} more than the {MAX_ROWS:,} rows that pidlr reads. "
            "Export fewer rows, such as the latest years or a sample of the users."
        )


def require_edge_limit(model: str, max_edges: int, counts: Mapping[str, float]) -> None:
    """Raise UserError if the graph that `model` holds in memory exceeds `max_edges`.

    `counts` is the data set's row of Table 1. Its interactions and triples are the edges.
    """
    if (edge_count := counts["interactions"] + counts["triples"]) > max_edges:
        raise UserError(
            f"{model} takes at most {max_edges:,} interactions and triples together, and this data "
            f"set has {edge_count:,}. {SHRINK_ADVICE}, or take {model} out of `models`."
        )
