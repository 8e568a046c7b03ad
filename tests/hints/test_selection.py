import math
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch

from pidlr.arrays.conversion import to_lists, to_matrix
from pidlr.artifacts.tables import read_table, write_table
from tests.hints.helpers import apply_hint_model, train_hint_model
from tests.synthetic import generate_planted_rows, make_dataset, make_instances


def predict_scores(model, instances):
    users = instances["user"].to_numpy()
    positions = instances["position"].to_numpy()
    return model.predict(model.data.known, users, positions, to_matrix(instances["candidates"]))


@pytest.fixture(scope="module")
def model(planted):
    return train_hint_model(planted, epochs=15)


def test_planted_attributes_are_selected_twice_as_often_as_at_random(model, planted):
    _, hints = apply_hint_model(model, make_instances(planted, candidates=2))
    tastes = set(planted.triples.filter(pc.field("relation") == "taste")["tuple"].to_pylist())
    has = model.data.attributes.toarray() > 0
    for side in (pc.field("side") == 0, pc.field("side") > 0):
        rows = hints.filter(side).to_pylist()
        assert len(rows) >= 300
        selected = sum(row["tuple"] in tastes and row["origin"] != "collaborator" for row in rows)
        # A user's history and a candidate each hold one taste. A random hint is it 1 in `pool`.
        assert selected >= 2 * sum(1 / row["pool"] for row in rows)
        assert all(has[row["origin_item"], row["tuple"]] for row in rows)


def test_hints_are_the_top_fraction_of_each_pool(model, planted):
    instances = make_instances(planted, "train", limit=300)
    collaborators, hints = apply_hint_model(model, instances)
    tuples = defaultdict(set)
    found = defaultdict(list)
    chosen = defaultdict(list)
    for row in planted.triples.to_pylist():
        tuples[row["item"]].add(row["tuple"])
    latest = planted.interactions["item"].to_numpy().reshape(300, 14)[:, 2:12]
    for row in collaborators.to_pylist():
        found[row["instance"]].append(row["collaborator"])
    for row in hints.to_pylist():
        chosen[row["instance"], row["side"]].append(row)

    for instance in instances.to_pylist():
        others = found[instance["instance"]]
        assert len(set(others) - {instance["user"]}) == 3
        own = set().union(*(tuples[item] for item in instance["history"]))
        pool = own.union(*(tuples[item] for item in latest[others].ravel()))
        rows = chosen[instance["instance"], 0]
        assert [row["rank"] for row in rows] == list(range(math.ceil(len(pool) / 10)))
        assert [row["score"] for row in rows] == sorted((r["score"] for r in rows), reverse=True)
        for row in rows:
            assert (row["origin"] == "history") == (row["tuple"] in own)
            source = instance["history"] if row["tuple"] in own else latest[row["origin_user"]]
            assert row["origin_item"] in source
        for side, item in enumerate(instance["candidates"], 1):
            assert (
                len({row["tuple"] for row in chosen[instance["instance"], side]} & tuples[item])
                == 2
            )


def test_hints_and_scores_do_not_depend_on_the_batch_or_candidate_order(model, planted):
    instances = make_instances(planted)
    alone = instances.slice(270, 1)
    row_filter = pc.field("instance") == alone["instance"][0]
    for together, apart in zip(
        apply_hint_model(model, instances), apply_hint_model(model, alone), strict=True
    ):
        expected = [pytest.approx(row) for row in together.filter(row_filter).to_pylist()]
        assert apart.to_pylist() == expected
    assert predict_scores(model, alone)[0] == pytest.approx(predict_scores(model, instances)[270])
    flipped = alone.set_column(6, "candidates", to_lists(to_matrix(alone["candidates"])[:, ::-1]))
    assert predict_scores(model, flipped)[0] == pytest.approx(predict_scores(model, alone)[0, ::-1])


def test_matching_start_selects_shared_attributes(planted):
    instances = make_instances(planted, candidates=2)

    def count_shared(start):
        hints = apply_hint_model(train_hint_model(planted, epochs=0, start=start), instances)[1]
        sides = (hints.filter(side) for side in (pc.field("side") == 0, pc.field("side") > 0))
        return len(pa.Table.join(*sides, ["instance", "tuple"], join_type="left semi"))

    assert count_shared("matching") > 3 * count_shared("random")


def test_gradients_reach_every_projection_through_the_hard_selection(planted):
    model = train_hint_model(planted, epochs=0).train()
    next(model.losses(np.random.default_rng(0))).backward()
    selectors = [model.seeker, model.found, model.user_attention, model.item_attention]
    for weight in torch.nn.ModuleList(selectors).parameters():
        assert weight.grad.abs().max() > 0


def test_training_does_not_depend_on_the_test_targets(tmp_path):
    events, items, triples = generate_planted_rows(users=60)
    # Item i + 1 has another taste than item i, so the user has not seen it.
    moved = [(u, f"i{(int(i[1:]) + 1) % 200}" if t == 13 else i, t) for u, i, t in events]
    outcomes = []
    for rows in (events, moved):
        dataset = make_dataset(tmp_path, rows, items, triples)
        model = train_hint_model(dataset, epochs=3)
        finetuning_instances = [
            make_instances(dataset, s, for_tuning=True) for s in ("train", "validation")
        ]
        outcomes.append(
            [
                dataset.triples,
                model.data.train.items.tolist(),  # and so popularity, and any graph
                *finetuning_instances,
                *apply_hint_model(model, pa.concat_tables(finetuning_instances)),
                apply_hint_model(model, make_instances(dataset))[0],
            ]
        )
    assert outcomes[0] == outcomes[1]


def test_hint_model_is_at_chance_on_noise(noise):
    instances = make_instances(noise, candidates=2)
    choices = predict_scores(train_hint_model(noise, epochs=2), instances).argmax(1)
    assert (choices == instances["target_position"].to_numpy()).mean() == pytest.approx(
        0.5, abs=0.06
    )


@pytest.mark.parametrize(
    ("graph", "changes", "count"),
    [
        (None, {}, 0),
        ([("i0", "tag", tag) for tag in range(5000)], {"alpha_u": 0, "alpha_v": 0.5}, 2500),
        ([("i0", "tag", "x")], {"collaborators": 0, "alpha_u": 0}, 1),
    ],
)
def test_hints_are_selected_for_items_with_no_attributes_or_thousands(
    tmp_path, graph, changes, count
):
    events, items, _ = generate_planted_rows(users=30, items=40, tastes=2, length=5)
    dataset = make_dataset(tmp_path, events, items, graph)
    instances = make_instances(dataset)
    collaborators, hints = apply_hint_model(train_hint_model(dataset, **changes), instances)
    write_table(tmp_path / "collaborators.parquet", collaborators)
    write_table(tmp_path / "hints.parquet", hints)
    offered = (to_matrix(instances["candidates"]) == 0).sum()
    assert offered
    assert len(read_table(tmp_path / "hints.parquet")) == count * offered
