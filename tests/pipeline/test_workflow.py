"""The whole DAG."""

import duckdb
import pytest

from pidlr.llm.cost import ModelDimensions
from pidlr.pipeline.stages import estimate
from tests.pipeline.project import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory, backbone):
    project = Project(tmp_path_factory.mktemp("my project"), backbone)
    project.config |= {"tasks": ["listwise"], "compute": {"shards": 2}}
    project.build(changes="models: [popularity, gru4rec, zero_shot, tallrec]")
    project.output = project.run("results/table2.csv", "results/plan.csv")
    return project


def test_table2_has_one_row_for_each_model_and_is_printed(project):
    rows = {row["model"]: row for row in project.read_csv("table2")}
    assert list(rows) == project.config["models"]
    assert [row["n"] for row in rows.values()] == ["120", "120", "10", "10", "10"]
    assert [rows[model]["versus_chance"] for model in ("popularity", "gru4rec")] == [
        "same",
        "above",
    ]
    assert rows["pidlr"]["compared_with"] == "gru4rec"
    assert rows["pidlr"]["train_instances"] == rows["tallrec"]["train_instances"] == "16"
    assert (project.directory / "results" / "table2.md").read_text() in project.output
    assert "Warning" not in project.output
    assert project.read_csv("table1")[0]["interactions"] == str(120 * 14)


def test_table2_can_be_recomputed_with_duckdb_alone(project):
    instances = [
        str(project.directory / row["path"])
        for row in project.read_csv("artifacts")
        if (row["artifact"], row["purpose"]) == ("instances", "scoring")
    ]
    frozen = "(SELECT DISTINCT * FROM read_parquet($instances))"
    # All models read the same candidates, in the same order.
    assert duckdb.execute(
        f"SELECT count(*) FROM {frozen}", {"instances": instances}
    ).fetchall() == [(120,)]
    for row in project.read_csv("table2"):
        query = f"""SELECT avg(coalesce(item = target, false)::INT)
                    FROM read_parquet($predictions) JOIN {frozen} USING (instance)"""
        predictions = str(project.find_path("predictions", model=row["model"]))
        files = {"predictions": predictions, "instances": instances}
        assert duckdb.execute(query, files).fetchall() == [(float(row["hit_ratio"]),)]


def test_cost_estimate_predicts_the_training_tokens(project):
    plan = project.read_csv("plan")
    assert [row["stage"] for row in plan].count("answers") == 3 * 2
    planned = {row["model"]: row["tokens"] for row in plan if row["stage"] == "adapter"}
    assert planned == {r["model"]: r["train_tokens"] for r in project.read_csv("table2")[-2:]}


def test_cost_estimate_divides_operations_by_the_matmul_rate(project, monkeypatch):
    monkeypatch.setattr(estimate, "measure_matmul_rate", lambda *_: 2 * estimate.A100_FLOPS)
    monkeypatch.setattr(ModelDimensions, "estimate_flops", lambda *_: 1e18)
    (project.directory / "results" / "plan.csv").unlink()
    project.build("plan")
    rows = project.read_csv("plan")
    assert len(rows) == 2 + 3 * 2  # adapters, and shards of answers
    for row in rows:
        passes = 2 if row["stage"] == "adapter" else 1  # one epoch, and one validation
        hours = passes * 1e18 / (0.45 * 312e12) / 3600
        assert float(row["hours_a100"]) == pytest.approx(hours, rel=0.005)
        assert float(row["hours_here"]) == pytest.approx(hours / 2, rel=0.005)


def test_real_run_prints_no_job_descriptions(project):
    assert "steps" in project.output
    assert "not built yet" not in project.output
    assert "wildcards:" not in project.output


def test_second_run_does_nothing(project):
    assert "Nothing to be done" in project.run("results/table2.csv")


def test_table2_follows_a_config_change_and_its_reversal(project):
    before = project.read_csv("table2")
    project.run(changes="models: [popularity]")
    (row,) = project.read_csv("table2")
    assert (row["model"], row["hit_ratio"]) == ("popularity", before[0]["hit_ratio"])
    project.run()
    assert project.read_csv("table2") == before


def test_null_on_the_command_line_is_null(project):
    entries = "sources={shop: {min_rating: null}}", "plus={template: null}"
    assert "Nothing to be done" in project.run("results/table2.csv", "--config", *entries)


def test_bad_config_is_rejected_without_a_traceback(project):
    output = project.run(changes="llm: {epoch: 2}", exit_code=1)
    assert "llm.epoch: unknown key" in output
    assert "Traceback" not in output
