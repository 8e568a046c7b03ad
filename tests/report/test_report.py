"""The HTML report in a real browser, with item titles that contain markup."""

import os
import shutil
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from tests.pipeline.project import Project
from tests.synthetic import generate_planted_rows

MARKUP_TITLE = "=<script>window.ran=1</script> \"$x^$\" 'Film' {}"
OFFLINE_FLAGS = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def project(tmp_path_factory, backbone):
    events, items, triples = generate_planted_rows(users=120)
    items = [(item, MARKUP_TITLE.format(item)) for item, _ in items]
    project = Project(tmp_path_factory.mktemp("report"), backbone, (events, items, triples))
    project.config |= {"tasks": ["pairwise"], "models": ["popularity", "pidlr", "evidence"]}
    project.config["model_settings"] = {"evidence": {"dimensions": 16, "max_epochs": 2}}
    project.config["llm"] |= {"max_prompt_tokens": None, "train_instances": 2, "template": None}
    project.config["evaluation"] = {"hint_instances": 10, "catalogue": False}
    targets = ["figure5", "prompt_lengths", "hint_quality", "report"]
    with patch("pidlr.pipeline.planning.reports.has_public_data", return_value=True):
        project.build(*targets)
    (project.directory / "results/report.html").rename(project.directory / "public_report.html")
    project.build(*targets)
    return project


@pytest.fixture(scope="module")
def page(project):
    if not shutil.which("chromium") and "PIDLR_REQUIRE_ALL" not in os.environ:
        pytest.skip("needs chromium")
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=OFFLINE_FLAGS
        )
        page = browser.new_page(offline=True)
        page.errors = []
        page.on("pageerror", lambda error: page.errors.append(error))
        page.on("console", lambda message: page.errors.append(message.text))
        page.goto((project.directory / "public_report.html").as_uri())
        yield page


def test_report_is_self_contained_and_escapes_titles(page):
    assert page.errors == []
    assert page.evaluate("window.ran") is None
    assert page.evaluate("[...document.images].map(node => node.naturalWidth > 0)") == [True] * 3


def test_report_shows_table2_separately_from_published_figures(page, project):
    table_text = page.locator("table").first.inner_text()
    assert all(f"{float(row['hit_ratio']):.4f}" in table_text for row in project.read_csv("table2"))
    assert "0.8234" not in table_text
    assert "not comparable" in page.locator("#paper").inner_text()
    assert "0.8234" in page.locator("#paper ~ .scroll").first.inner_text()


def test_search_finds_case_with_its_exact_prompt(page, project):
    (prompt, *_) = pq.read_table(project.find_path("prompts", purpose="scoring")).to_pylist()
    page.fill("#search", "no such title")
    assert page.locator(".case:visible").count() == 0
    page.fill("#search", prompt["answer"].split()[-1] + " collaborators")
    assert 0 < page.locator(".case:visible").count() < 40
    case = page.locator(".case:visible").first
    assert case.locator("summary b").inner_text() == prompt["answer"]
    assert case.locator("pre").first.text_content() == prompt["prompt"]
    assert case.locator(".hint[title]").count() == prompt["hints_kept"]


def test_report_fits_mobile_viewport(page):
    page.set_viewport_size({"width": 375, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(node => node.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_report_shows_only_built_experiments_of_current_config(project, monkeypatch):
    monkeypatch.chdir(project.directory)
    for changes, shown in {
        "": ["figure5", "hint_quality", "prompt_lengths"],
        "seed: 1": [],
    }.items():
        planner = project.create_planner(changes)
        spec = planner.artifacts[planner.plan_target("report")].spec
        assert [ref.name for ref in spec.optional_results] == shown


def test_report_is_rebuilt_when_same_run_requests_an_experiment(project):
    def schedules_report(*targets):
        return "\nhtml_report  " in project.run(*targets, "-n")

    assert not schedules_report("results/report.html")
    assert schedules_report("results/report.html", "results/graph.png")


def test_csv_files_escape_formulas_and_list_hint_statistics(project):
    # The formula is escaped.
    assert {row["item"][:2] for row in project.read_csv("figure5")} == {"'="}
    (lengths,) = project.read_csv("prompt_lengths")
    assert 0 < float(lengths["head_centric_tokens"]) < float(lengths["triple_tokens"])
    selections = [row["selection"] for row in project.read_csv("hint_quality")]
    assert selections == ["pidlr", "evidence", "random", "all"]
