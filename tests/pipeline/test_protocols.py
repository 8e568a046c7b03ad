"""The benchmarks' config, training on validation targets, and repeats, through the stages."""

import hashlib
import threading
from collections import Counter
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import yaml
from safetensors.torch import load_file

from pidlr.artifacts.tables import read_table
from pidlr.errors import UserError
from pidlr.pipeline.spec import ArtifactRef
from tests.pipeline.project import REPOSITORY_ROOT, Project
from tests.synthetic import generate_planted_rows


def list_artifacts(artifacts, stage):
    return [artifact for artifact in artifacts.values() if artifact.stage == stage]


def test_benchmark_is_downloaded_and_printed_beside_published_results(tmp_path):
    config = yaml.safe_load((REPOSITORY_ROOT / "config" / "benchmarks.yaml").read_text())
    sequences = [f"u{user} i{user + 1} i{user + 2} i0 i{user + 3}" for user in range(30)]
    contents = (sequences, [f"i{item} title: soap {item}" for item in range(40)])
    download = config["sources"]["beauty"]["download"]
    for name, lines in zip(list(download["files"]), contents, strict=True):
        path = tmp_path / "served" / name
        path.parent.mkdir(parents=True)
        path.write_text("\n".join(lines))
        download["files"][name] = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
    project = Project(tmp_path, "some/model")
    project.config = config | {"datasets": ["beauty"], "models": ["popularity"]}
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        download["url"] = f"http://127.0.0.1:{server.server_port}"
        project.build()
        server.shutdown()
    (row,) = project.read_csv("table2")
    markdown = (tmp_path / "results" / "table2.md").read_text().replace("**", "")
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines()]
    assert ["GRAM", "0.0890", "0.0531", "github.com/skleee/GRAM at 7ac4d92"] in lines
    ours = [f"{float(row[name]):.4f}" for name in ("hr_10", "ndcg_10")]
    assert ["Popularity", *ours, "this run"] in lines
    for changes in ("evaluation: {split: validation}", "protocol: {new_items: 0.3}"):
        assert not project.create_planner(changes).artifacts[ArtifactRef("table2")].spec.published


def test_baselines_are_retrained_with_validation_targets_for_test_only(tmp_path):
    events, *catalogue = generate_planted_rows(users=60)
    project = Project(tmp_path, "some/model", (events, *catalogue))
    models = ["popularity", "ease", "gru4rec"]
    project.config |= {"models": models, "tasks": ["listwise"]}
    project.config["evaluation"]["train_on_validation"] = models
    artifacts = project.build()
    (popularity, ease, gru4rec) = retrained = list_artifacts(artifacts, "retrain")
    assert {score.spec.model for score in list_artifacts(artifacts, "score")} == {
        artifact.ref for artifact in retrained
    }
    assert {row["train_instances"] for row in project.read_csv("table2")} == {str(60 * 12)}

    def read_weights(ref):
        return load_file(tmp_path / ref.directory / "model.safetensors")

    counts = Counter(item for _, item, time in events if time < 13)  # the test items are at 13
    items = read_table(tmp_path / popularity.spec.dataset.directory / "items.parquet")
    expected = [counts[item_id] for item_id in items["item_id"].to_pylist()]
    assert read_weights(popularity.ref)["counts"].tolist() == expected
    assert read_weights(ease.ref)["reach"] == read_weights(ease.spec.fit)["reach"]
    assert not read_weights(gru4rec.ref)["bias"].equal(read_weights(gru4rec.spec.fit)["bias"])
    assert "validation targets too" in (tmp_path / "results" / "table2.md").read_text()

    planner = project.create_planner("evaluation: {split: validation}")
    assert not list_artifacts(planner.artifacts, "retrain")
    with pytest.raises(UserError, match="train_on_validation: 'evidence' is not one of"):
        project.create_planner("evaluation: {train_on_validation: [evidence]}")


def test_repeated_targets_are_ranked_against_seen_items(tmp_path):
    events, *catalogue = generate_planted_rows(users=30, length=3)
    # Each user has the items a b c a a b a b, so only a outranks the test target b.
    events += [
        (user, events[index + offset][1], 3 + step)
        for index, (user, _, time) in enumerate(events)
        if time == 0
        for step, offset in enumerate([0, 0, 1, 0, 1])
    ]
    project = Project(tmp_path, "some/model", (events, *catalogue))
    artifacts = project.build(changes="{models: [user_frequency], evaluation: {catalogue: true}}")
    (artifact,) = list_artifacts(artifacts, "ranks")
    ranks = read_table(tmp_path / artifact.ref.directory / "ranks.parquet").to_pydict()
    assert (ranks["above"], ranks["tied"]) == ([1] * 30, [0] * 30)
