"""The baselines on a log with repeats, and with long histories."""

import numpy as np
import pytest
import torch

from pidlr.data.sequences import Sequences
from pidlr.evaluation.ranks import build_excluded_matrix
from pidlr.models.base import Batch
from tests.models.helpers import SCORERS, make_fitted_model, make_untrained_model, score_instances
from tests.synthetic import generate_planted_rows, make_dataset, make_instances


@pytest.fixture(scope="module")
def reorders(tmp_path_factory):
    """Each user chooses again among their first four items."""
    events, items, triples = generate_planted_rows(users=100, length=4)
    rng = np.random.default_rng(0)
    events += [(user, item, 4 + rng.random()) for user, item, _ in events * 2]
    return make_dataset(tmp_path_factory.mktemp("reorders"), events, items, triples)


@pytest.mark.parametrize("name", [name for name in SCORERS if name != "popularity"])
def test_model_learns_from_repeats(reorders, name):
    model = make_fitted_model(name, reorders, epochs=20 if name == "gru4rec" else 6)
    assert model.data.has_repeats
    targets = make_instances(reorders)["target_position"].to_numpy()
    assert np.mean(score_instances(model, reorders).argmax(1) == targets) > 0.2  # chance is 0.05


def make_batch(history):
    return Batch(torch.tensor([0]), torch.tensor([history]), torch.arange(200)[None])


def test_user_frequency_ranks_by_history_count_then_popularity(reorders):
    model = make_fitted_model("user_frequency", reorders)
    history = [200, 7, 3, 7, 9, 7, 3]
    scores = model.score_catalogue(make_batch(history))[0].tolist()
    expected = sorted(range(200), key=lambda item: (history.count(item), model.counts[item]))
    assert sorted(range(200), key=scores.__getitem__) == expected


def test_ease_counts_a_repeated_history_item_once(reorders):
    model = make_fitted_model("ease", reorders)
    first, second = np.argsort(-model.data.train.counts)[:2]
    expected = model.score(make_batch([200, 200, first, second]))
    assert expected.any()
    assert torch.equal(model.score_catalogue(make_batch([200, 200, first, second])), expected)
    torch.testing.assert_close(model.score(make_batch([first, second, first, first])), expected)


@pytest.mark.parametrize(
    ("items", "history_lengths", "expected"),
    [
        ([5, 1, 2, 3, 4], None, [1, 2, 3, 4]),
        ([5, 1, 2, 3, 4], np.array([1]), [1, 3]),
        ([5, 1, 1, 3, 4], np.array([2]), [3]),
    ],
)
def test_ranking_excludes_seen_items_only_without_repeats(items, history_lengths, expected):
    sequences = Sequences(np.array([0, 1, 5]), np.array(items), 6, np.zeros(5))
    excluded = build_excluded_matrix(sequences, np.array([3]), history_lengths)
    assert np.flatnonzero(excluded.toarray()).tolist() == expected


@pytest.mark.parametrize("name", ["gru4rec", "sasrec", "caser", "simplex"])
def test_model_reads_its_own_history_length(reorders, name):
    model, _ = make_untrained_model(name, reorders, history_length=200)
    assert (model.history_length, model.data.history_length) == (200, 10)
    next(model.losses(np.random.default_rng(0))).backward()
    model.eval()
    scores = [model.score(make_batch([first, *[5] * 199])) for first in (1, 2)]
    if name != "gru4rec":  # an untrained GRU's state does not last 199 steps
        assert not torch.equal(*scores)


@pytest.mark.parametrize("name", ["gru4rec", "sasrec"])
def test_length_buckets_give_the_states_of_padded_windows(reorders, name):
    model = make_untrained_model(name, reorders, history_length=40)[0].eval()
    windows = torch.randint(200, (4, 41))
    windows[torch.arange(41) > torch.tensor([[3], [16], [17], [40]])] = 200
    is_target = windows[:, 1:] < 200
    table = model.get_item_embeddings()
    states, targets = model._encode_windows(windows, table)
    assert torch.equal(targets, windows[:, 1:][is_target])
    torch.testing.assert_close(states, model.encode(table[windows[:, :-1]])[is_target])
