"""The contract of every scoring model, and the shared training loop."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_model, save_model
from scipy.stats import binomtest

from pidlr.models.training import fit_model
from tests.models.helpers import (
    SCORERS,
    TRAINED,
    make_fitted_model,
    make_untrained_model,
    score_instances,
)
from tests.synthetic import make_instances


def compute_hits(model, dataset):
    targets = make_instances(dataset)["target_position"].to_numpy()
    return score_instances(model, dataset).argmax(1) == targets


@pytest.mark.parametrize(
    "name", [name for name in SCORERS if name not in ("popularity", "user_frequency")]
)
def test_model_learns_planted_preferences(name, planted):
    # The optimum is 0.61: on average 1.1 of the 19 negatives match the preference.
    assert compute_hits(make_fitted_model(name, planted, epochs=15), planted).mean() > 0.4


@pytest.mark.parametrize("name", SCORERS)
def test_model_is_at_chance_on_noise(name, noise):
    hits = compute_hits(make_fitted_model(name, noise), noise)
    assert binomtest(hits.sum(), len(hits), 0.05).pvalue > 0.01 / len(SCORERS)  # Bonferroni


@pytest.mark.parametrize("name", SCORERS)
def test_scores_depend_on_the_seed_but_not_on_order_batching_or_reloading(name, planted, tmp_path):
    model = make_fitted_model(name, planted)
    scores = score_instances(model, planted)
    assert np.array_equal(score_instances(make_fitted_model(name, planted), planted), scores)
    if name in TRAINED:
        assert not np.array_equal(
            score_instances(make_fitted_model(name, planted, 1), planted), scores
        )

    reversed_order = slice(None, None, -1)
    assert score_instances(model, planted, order=reversed_order) == pytest.approx(
        scores[:, ::-1], abs=1e-4
    )
    assert score_instances(model, planted, rows=slice(5, 6)) == pytest.approx(scores[5:6], abs=1e-4)

    save_model(model, tmp_path / "model.safetensors")
    loaded, _ = make_untrained_model(name, planted)
    load_model(loaded, tmp_path / "model.safetensors", strict=True)
    assert np.array_equal(score_instances(loaded, planted), scores)


@pytest.mark.parametrize("name", TRAINED)
def test_resumed_training_matches_uninterrupted_training(name, planted, tmp_path):
    for epochs in (1, 3):
        model, settings = make_untrained_model(name, planted, epochs=epochs)
        record = fit_model(model, settings, 0, tmp_path / "checkpoint", checkpoint_seconds=0)
    assert len(record.scores) == 3
    uninterrupted = make_fitted_model(name, planted, epochs=3)
    torch.testing.assert_close(model.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


def test_training_stops_early_and_keeps_the_best_epoch(noise):
    model, settings = make_untrained_model("gru4rec", noise, epochs=50, patience=2)
    record = fit_model(model, settings, 0)
    assert record.step == record.best_step + 2 == np.argmax(record.scores) + 3
    best = make_fitted_model("gru4rec", noise, epochs=record.best_step)
    assert np.array_equal(score_instances(model, noise), score_instances(best, noise))


def test_averaging_keeps_the_epoch_mean_without_changing_the_steps(planted):
    def record_steps(averaged):
        model, settings = make_untrained_model("gru4rec", planted, averaged=averaged)
        losses = model.losses
        snapshots = []

        def record_losses(rng):
            snapshots.append([])
            for loss in losses(rng):
                yield loss
                snapshots[-1].append(model.bias.detach().clone())

        model.losses = record_losses
        best = fit_model(model, settings, 0).best_step
        return model.bias.detach(), snapshots, torch.stack(snapshots[best - 1])

    mean, snapshots, best = record_steps(averaged=True)
    last, plain_snapshots, plain_best = record_steps(averaged=False)
    assert len(best) > 1
    torch.testing.assert_close(snapshots, plain_snapshots, rtol=0, atol=0)
    torch.testing.assert_close(mean, best.mean(0))
    assert torch.equal(last, plain_best[-1])
