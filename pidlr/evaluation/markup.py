"""Markdown and LaTeX: their markup, their escapes, and a table with one header row."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tabulate import tabulate

EMPTY_CELL = "-"
_CODE_SPAN = re.compile(r"`([^`]*)`")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "_%&#${}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"-": "{-}"}  # or two would be set as one dash
    | {"[": "{[}", "*": "{*}"}  # or they would be arguments of the preceding row's \\
)


def escape_latex(text: str) -> str:
    """Return arbitrary `text` as one line of LaTeX that prints it literally."""
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def format_latex_row(cells: Sequence[str]) -> str:
    """Join the escaped `cells` into one row of a tabular environment."""
    return " & ".join(cells) + r" \\"


def wrap_latex_table(alignment: str, lines: Sequence[str], caption: str) -> str:
    """Return a booktabs table of the formatted `lines`, with column `alignment` and `caption`."""
    return "\n".join(
        [
            r"\begin{table*}",
            r"\centering",
            rf"\caption{{{caption}}}",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table*}",
            "",
        ]
    )


def _format_latex_table(headers: list[str], rows: list[list[str]], notes: list[str]) -> str:
    lines = [format_latex_row(headers), r"\midrule", *map(format_latex_row, rows)]
    return wrap_latex_table("l" * len(headers), lines, " ".join(notes))


def _format_markdown_table(headers: list[str], rows: list[list[str]], notes: list[str]) -> str:
    return "\n".join([tabulate(rows, headers, "github", disable_numparse=True), "", *notes, ""])


@dataclass(frozen=True)
class Style:
    """The markup of one output format. `escapes` suffices for config names and fixed text."""

    bold: str
    underline: str
    star: str
    chance: dict[str, str]
    escapes: dict[int, str]
    less_than: str
    plus_minus: str
    format_code: Callable[[str], str]
    format_table: Callable[[list[str], list[list[str]], list[str]], str]  # headers, rows, notes

    def escape_note(self, note: str) -> str:
        """Escape the text of `note`, and format its `code spans`."""
        pieces = _CODE_SPAN.split(note)
        pieces[::2] = [piece.translate(self.escapes) for piece in pieces[::2]]
        pieces[1::2] = map(self.format_code, pieces[1::2])
        return "".join(pieces)

    def format_metric(
        self, value: float, deviation: float | None, is_best: bool, is_significant: bool
    ) -> str:
        """Format `value` and its `deviation`: bold if `is_best`, starred if `is_significant`."""
        text = self.bold.format(f"{value:.4f}") if is_best else f"{value:.4f}"
        if is_significant:
            text += self.star
        return text if deviation is None else f"{text} {self.plus_minus}{deviation:.4f}"


MARKDOWN = Style(
    bold="**{}**",
    underline="<u>{}</u>",
    star=r"\*",
    chance={"same": "†", "below": "‡"},
    escapes={ord("_"): r"\_"},
    less_than="<",
    plus_minus="±",
    format_code="`{}`".format,
    format_table=_format_markdown_table,
)
LATEX = Style(
    bold=r"\textbf{{{}}}",
    underline=r"\underline{{{}}}",
    star="$^*$",
    chance={"same": r"$^\dagger$", "below": r"$^\ddagger$"},
    escapes={ord("_"): r"\_", ord("%"): r"\%"},
    less_than="$<$",
    plus_minus=r"$\pm$",
    format_code=lambda code: rf"\texttt{{{escape_latex(code)}}}",
    format_table=_format_latex_table,
)
