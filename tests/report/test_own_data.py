"""The printed table and the report of a user's own data, with the default evaluation."""

import re

import pytest

from pidlr.evaluation.table import COLUMNS
from tests.pipeline.project import Project
from tests.synthetic import generate_planted_rows


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    events, items, triples = generate_planted_rows(users=120)
    events = [(f"{user}@customer.example", item, time) for user, item, time in events]
    project = Project(tmp_path_factory.mktemp("own"), "some/model", (events, items, triples))
    project.config |= {"tasks": ["listwise"], "models": ["popularity", "ease"], "evaluation": {}}
    project.build("table2", "report")
    return project


def test_full_catalogue_metrics_lead_the_printed_table(project):
    header, _, best, *_ = (project.directory / "results/table2.md").read_text().splitlines()
    assert re.match(r"\| Model +\| Recall@10 +\| NDCG@10 +\| Coverage", header)
    popularity, ease = project.read_csv("table2")
    assert list(ease) == COLUMNS
    assert re.match(rf"\| EASE +\| \*\*{float(ease['hr_10']):.4f}\*\*\\\*", best)
    coverages = {
        row["model"]: float(row["value"])
        for row in project.read_csv("table2_catalogue")
        if row["metric"] == "coverage"
    }
    # Popularity recommends 10 of the 200 items, and a few more to the users who have seen some.
    assert 0.05 <= coverages["popularity"] < 0.125 < 0.5 < coverages["ease"]
    assert popularity["compared_with"] == "ease"


def test_report_names_neither_the_paper_nor_a_user(project):
    html = (project.directory / "results/report.html").read_text()
    text = re.sub(r'src="data:[^"]*"', "", html)
    assert not re.search(r"paper|Table \d|figure\d|customer\.example", text, re.IGNORECASE)
    assert "user anon-40:" in text
    assert text.index("Recall@10") < text.index("HitRatio@1")


def test_public_source_ranks_the_catalogue_only_on_request(project):
    def count_ranks(changes):
        artifacts = project.create_planner(f"datasets: [ml100k]\n{changes}").artifacts
        return sum(artifact.stage == "ranks" for artifact in artifacts.values())

    assert (count_ranks(""), count_ranks("evaluation: {catalogue: true}")) == (0, 2)
