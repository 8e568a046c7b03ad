"""The full-catalogue table: its metrics, its tests and its layout."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats
from scipy.sparse import csr_array

from pidlr.evaluation.catalogue import build_catalogue_rows, group_catalogue_rows
from pidlr.evaluation.catalogue_format import format_catalogue_tables
from pidlr.evaluation.markup import LATEX, MARKDOWN
from pidlr.evaluation.table import ModelResult
from pidlr.evaluation.top_items import select_top_items


def make_result(model, above, top, task="pairwise"):
    count = len(above)
    ranks = pa.table(
        {"instance": range(count), "above": above, "tied": [0] * count, "top": [top] * count}
    )
    labels = {"dataset": "my_shop", "task": task, "model": model}
    return ModelResult(labels, [], [], [ranks], item_count=50)


@pytest.mark.parametrize("item_count", [4, 12, 60])
def test_top_items_match_a_full_sort_without_the_excluded_items(item_count):
    rng = np.random.default_rng(item_count)
    scores = rng.normal(size=(30, item_count))
    scores[:, 0] = -np.inf
    targets = rng.integers(item_count, size=30)
    excluded = rng.random(scores.shape) < 0.4
    expected = [
        [item for item in np.argsort(-row) if item == target or not is_excluded[item]][:10]
        for row, target, is_excluded in zip(scores, targets, excluded, strict=True)
    ]
    assert select_top_items(scores, targets, csr_array(excluded)).to_pylist() == expected


def test_each_model_is_tested_once_against_the_best_other_one():
    above = {"ease": [0] * 10 + [20] * 30, "my_model": [2] * 34 + [20] * 6}
    results = [
        make_result(model, above[model], top, task)
        for task in ("pairwise", "listwise")
        for model, top in {"ease": [1, 2], "my_model": [1, 2, 3, 4, 5]}.items()
    ]
    rows = build_catalogue_rows(results, "test")
    assert len(rows) == 6
    models = group_catalogue_rows(rows)["my_shop"]
    assert list(models) == ["my_model", "ease"]
    # The third rank has the gain 1 / log2(4).
    assert [row["value"] for row in models["my_model"].values()] == pytest.approx(
        [0.85, 0.425, 0.1]
    )
    assert [row["value"] for row in models["ease"].values()] == pytest.approx([0.25, 0.25, 0.04])
    p_value = stats.ttest_rel([1] * 34 + [0] * 6, [1] * 10 + [0] * 30).pvalue
    # There are two tests, one for each metric, and this one has the smaller p.
    assert models["my_model"]["recall_10"]["p_holm"] == pytest.approx(2 * p_value)
    # 0.25 - t(0.975, 39) * sqrt(0.25 * 0.75 / 39), with t = 2.0227
    assert models["ease"]["recall_10"]["ci_low"] == pytest.approx(0.1098, abs=1e-4)

    (markdown,) = format_catalogue_tables(rows, MARKDOWN)
    cells = [cell.strip() for cell in markdown.splitlines()[2].split("|")[1:-1]]
    assert cells[:4] == [r"my\_model", r"**0.8500**\*", r"**0.4250**\*", "**0.1000**"]
    assert cells[4].startswith("+70.0% on EASE, p = ")
    (latex,) = format_catalogue_tables(rows, LATEX)
    assert r"EASE & 0.2500 & 0.2500 & 0.0400 & -41.2\% on my\_model" in latex
