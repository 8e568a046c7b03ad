"""Table 2 in the paper's layout, as Markdown and as LaTeX."""

from collections.abc import Sequence
from typing import Any, get_args

from pidlr.evaluation.markup import (
    EMPTY_CELL,
    LATEX,
    MARKDOWN,
    Style,
    format_latex_row,
    wrap_latex_table,
)
from pidlr.evaluation.metrics import SIGNIFICANCE_LEVEL, is_significant_gain
from pidlr.models.registry import (
    MODEL_REGISTRY,
    PROPOSED_MODELS,
    ModelGroup,
    Scorer,
    get_model_title,
)

Row = dict[str, Any]
TASK_TITLES = {"pairwise": "Pair-wise", "listwise": "List-wise"}


def _format_column(column: list[Row], style: Style) -> dict[str, list[str]]:
    """Format the hit ratio and valid ratio of each model, for one data set and task."""
    full_count = max(row["n"] for row in column)
    ranked = [row for row in column if row["n"] == full_count]
    best = max(row["hit_ratio"] for row in ranked)
    baselines = [row["hit_ratio"] for row in ranked if row["model"] not in PROPOSED_MODELS]
    runner_up = max((ratio for ratio in baselines if ratio < best), default=None)
    cells = {}
    for row in column:
        text = f"{row['hit_ratio']:.4f}"
        is_ranked = row["n"] == full_count
        if is_ranked and row["hit_ratio"] == best:
            text = style.bold.format(text)
        elif is_ranked and row["hit_ratio"] == runner_up and row["model"] not in PROPOSED_MODELS:
            text = style.underline.format(text)
        if is_significant_gain(row):
            text += style.star
        text += style.chance.get(row["versus_chance"], "")
        if row["hit_ratio_sd"] is not None:
            text += f" {style.plus_minus}{row['hit_ratio_sd']:.4f}"
        if not is_ranked:
            text += f" (n={row['n']})"
        cells[row["model"]] = [text, f"{row['valid_ratio']:.4f}"]
    return cells


def _build_grid(rows: list[Row], style: Style) -> tuple[list[tuple[str, str]], list[list[str]]]:
    """Return the (task, data set) of each pair of columns, and the lines of the table."""
    columns = {
        (task, dataset): [row for row in rows if (row["task"], row["dataset"]) == (task, dataset)]
        for task in dict.fromkeys(row["task"] for row in rows)
        for dataset in dict.fromkeys(row["dataset"] for row in rows)
    }
    cells = [_format_column(column, style) for column in columns.values()]
    models = dict.fromkeys(row["model"] for row in rows)
    entries = MODEL_REGISTRY | {
        name: Scorer(name, "Custom", "") for name in models if name not in MODEL_REGISTRY
    }
    lines = []
    for group in get_args(ModelGroup):
        names = [name for name in entries if name in models and entries[name].group == group]
        for name in names:
            line = [group if name == names[0] else "", entries[name].title.translate(style.escapes)]
            lines.append(line + [*column.get(name, [EMPTY_CELL] * 2) for column in cells])
    proposed = [name for name in PROPOSED_MODELS if name in models]
    proposed += [name for name in models if name not in MODEL_REGISTRY]
    for name in proposed:
        title = "Impr%" if len(proposed) == 1 else f"Impr% of {get_model_title(name)}"
        line = ["", title.translate(style.escapes)]
        for column in columns.values():
            gain = next((row["improvement_pct"] for row in column if row["model"] == name), None)
            line += [EMPTY_CELL if gain is None else f"{gain:.2f}", EMPTY_CELL]
        lines.append(line)
    counts = [str(max(row["n"] for row in column)) for column in columns.values()]
    lines.append(["", "n", *(*(count, EMPTY_CELL) for count in counts)])
    return [(TASK_TITLES[task], name.translate(style.escapes)) for task, name in columns], lines


def _build_legend(rows: list[Row], style: Style, config_notes: Sequence[str]) -> list[str]:
    marks = [
        "Bold: the best. Underlined: the best other baseline. A model with a smaller n is neither.",
        f"Impr% and {style.star} (better, paired t-test, p {style.less_than} "
        f"{SIGNIFICANCE_LEVEL} after Holm's correction): against the best other model, on the "
        "same instances.",
    ]
    first, *rest = build_footnotes(rows, style)
    return [style.escape_note(note) for note in (first, *marks, *rest, *config_notes)]


def build_footnotes(rows: list[Row], style: Style) -> list[str]:
    """Return the unescaped footnotes that the results in `rows` need, with the marks of `style`."""
    notes = [
        f"HitRatio@1 among sampled candidates, on the {rows[0]['split']} split; an invalid answer "
        "is a miss.",
        f"{style.chance['same']} does not differ from chance; {style.chance['below']} is below it.",
    ]
    if (seeds := rows[0]["seeds"]) > 1:
        notes.append(f"Means over {seeds} seeds, {style.plus_minus} their standard deviation.")
    if any(row["llm_weight"] == 0 for row in rows):
        notes.append(
            "Where validation finds no gain from the LLM's score, PIDLR+ ranks as Evidence does."
        )
    fractions = [row["profiles_generated"] for row in rows if row["profiles_generated"] is not None]
    if min(fractions, default=1) < 1:
        notes.append(
            f"The backbone wrote {min(fractions):.1%} of CoLaKG's profiles. The rest were embedded "
            "from their facts."
        )
    return notes


def to_markdown(rows: list[Row], config_notes: Sequence[str] = ()) -> str:
    """Format `rows` as a Markdown table, followed by its footnotes and `config_notes`."""
    columns, lines = _build_grid(rows, MARKDOWN)
    headers = ["", "Model"]
    for task, dataset in columns:
        headers += [f"{task} {dataset} HR@1", "Valid"]
    return MARKDOWN.format_table(headers, lines, _build_legend(rows, MARKDOWN, config_notes))


def to_latex(rows: list[Row], config_notes: Sequence[str] = ()) -> str:
    """Format `rows` as a booktabs table, with its footnotes and `config_notes` as the caption."""
    columns, lines = _build_grid(rows, LATEX)
    tasks = [task for task, _ in columns]

    def span_columns(count: int, text: str) -> str:
        return rf"\multicolumn{{{2 * count}}}{{c}}{{{text}}}"

    task_headers = [span_columns(tasks.count(task), task) for task in dict.fromkeys(tasks)]
    latex_lines = [
        format_latex_row(["", "", *task_headers]),
        format_latex_row(["", "Model", *(span_columns(1, dataset) for _, dataset in columns)]),
        format_latex_row(["", "", *["HitRatio@1", "ValidRatio"] * len(columns)]),
        *((r"\midrule " if cells[0] else "") + format_latex_row(cells) for cells in lines),
    ]
    caption = " ".join(_build_legend(rows, LATEX, config_notes))
    return wrap_latex_table("ll" + "cc" * len(columns), latex_lines, caption)
