import numpy as np
import pyarrow as pa

from pidlr.evaluation.metrics import compute_metrics
from pidlr.evaluation.table import ModelResult, build_table_rows
from pidlr.evaluation.table_format import to_latex, to_markdown


def build_rows(task="pairwise", **models):
    """Each model is given as (hits, n), and hits the first instances."""
    results = []
    for model, (hits, n) in models.items():
        ids = np.arange(n)
        predictions = pa.table({"instance": ids, "valid": ids >= 0, "hit": ids < hits})
        labels = {"dataset": "my_shop", "task": task, "model": model}
        results.append(ModelResult(labels, [compute_metrics(predictions, 2)], [predictions]))
    return build_table_rows(results, "test")


def parse_cells(markdown):
    lines = [line.split("|") for line in markdown.splitlines()[2:] if line.startswith("|")]
    return {line[2].strip(): line[3].strip() for line in lines}


def test_table_marks_the_best_the_runner_up_and_significance():
    rows = build_rows(popularity=(52, 100), sasrec=(80, 100), zero_shot=(5, 100), pidlr=(90, 100))
    assert parse_cells(to_markdown(rows)) == {
        "Popularity": "0.5200†",
        "SASRec": "<u>0.8000</u>",
        "Zero-shot": "0.0500‡",
        "PIDLR": r"**0.9000**\*",
        "Impr%": "12.50",
        "n": "100",
    }
    latex = to_latex(rows)
    assert r" & PIDLR & \textbf{0.9000}$^*$ & 1.0000 \\" in latex
    assert r" & Impr\% & 12.50 & - \\" in latex
    assert r"\multicolumn{2}{c}{my\_shop}" in latex


def test_model_on_fewer_instances_says_so_and_is_never_bold():
    rows = build_rows(gru4rec=(70, 100), sasrec=(80, 100), tallrec=(20, 20), pidlr=(15, 20))
    table = parse_cells(to_markdown(rows))
    assert (table["SASRec"], table["GRU4Rec"]) == (r"**0.8000**\*", "<u>0.7000</u>")
    assert (table["TALLRec"], table["PIDLR"]) == ("1.0000 (n=20)", "0.7500 (n=20)")
    assert rows[-1]["p_value"] < 0.05  # but worse, and so without a star
    assert table["Impr%"] == "-25.00"


def test_left_out_cell_is_a_dash():
    rows = build_rows("listwise", ease=(50, 100)) + build_rows(ease=(80, 100), pidlr=(70, 100))
    line = next(line for line in to_markdown(rows).splitlines() if "PIDLR" in line)
    assert [cell.strip() for cell in line.split("|")[3:7]] == ["-", "-", "0.7000", "1.0000"]


def test_code_in_a_footnote_stays_text():
    rows = build_rows(ease=(80, 100))
    notes = ["my_data: `a_b --c {%} \\input`"]
    assert r"my\_data: `a_b --c {%} \input`" in to_markdown(rows, notes)
    assert r"my\_data: \texttt{a\_b {-}{-}c \{\%\} \textbackslash{}input}" in to_latex(rows, notes)


def test_custom_model_is_tested_and_its_star_follows_the_corrected_p():
    alone = build_rows(ease=(80, 100), mine=(85, 100))
    assert (alone[1]["compared_with"], alone[1]["p_holm"]) == ("ease", alone[1]["p_value"])
    assert parse_cells(to_markdown(alone))["mine"] == r"**0.8500**\*"
    # Three tests with the same uncorrected p, which is 0.025.
    rows = build_rows(ease=(80, 100), sasrec=(80, 100), caser=(80, 100), mine=(85, 100))
    assert rows[3]["p_value"] < 0.05 < rows[3]["p_holm"] == 3 * rows[3]["p_value"]
    table = parse_cells(to_markdown(rows))
    assert (table["mine"], table["Impr%"]) == ("**0.8500**", "6.25")
