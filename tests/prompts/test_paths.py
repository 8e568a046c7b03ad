import numpy as np
import pyarrow as pa
from scipy.stats import binomtest

from pidlr.prompts.paths import find_paths
from pidlr.prompts.profiles import build_profile_facts
from tests.synthetic import make_dataset, make_instances


def make_example_dataset(directory):
    users = {"u": "abcxy", "v": "adxy", "w": "adbxy"}
    events = [(user, item, time) for user in users for time, item in enumerate(users[user])]
    triples = ["bpr", "cpr", "aps", "bps", "cps", "dps", "bqt"]
    data = make_dataset(directory, events, [(item, item.upper()) for item in "abcdxy"], triples)
    return data.interactions, data.items, data.triples


def test_best_paths_of_each_kind_share_no_origin(tmp_path):
    case = pa.table({"instance": [7], "user": [0], "history": [[0, 1]], "candidates": [[2, 3]]})
    # Only u's own edges join A and B to the target, C.
    assert find_paths(case, *make_example_dataset(tmp_path), 3)["text"].to_pylist() == [
        "users who picked A picked D too",
        "B has p: r and C does too",
    ]
    assert len(find_paths(case, *make_example_dataset(tmp_path), 1)) == 1


def test_on_noise_no_path_points_to_a_training_target(noise):
    instances = make_instances(noise, "train", 2, 2000, for_tuning=True)
    paths = find_paths(instances, noise.interactions, noise.items, noise.triples, 3)
    assert np.bincount(paths["rank"]).tolist()[0] > 1900
    first = paths.filter(pa.compute.field("rank") == 0)
    first = first.join(instances.select(["instance", "target"]), "instance")
    hits = first["candidate"].to_numpy() == first["target"].to_numpy()
    assert binomtest(hits.sum(), len(hits)).pvalue > 0.01


def test_profiles_are_written_from_the_graph_and_training_items_alone(tmp_path):
    rows = build_profile_facts(
        *make_example_dataset(tmp_path), facts=3, history_length=2
    ).to_pylist()
    facts = {(row["kind"], row["index"]): row["facts"] for row in rows}
    assert len(facts) == 6 + 3
    assert facts["item", 1] == "B. p: s; q: t; p: r. Similar: A; C"
    assert facts["item", 4] == "X"
    assert facts["user", 0] == "C, p: s; B, p: s"
