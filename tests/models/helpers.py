"""Helpers that build, fit and score models in this process, on small data sets."""

from pidlr.arrays.conversion import to_matrix
from pidlr.config import Training
from pidlr.models.loading import load_model_class
from pidlr.models.registry import MODEL_REGISTRY, Scorer
from pidlr.models.training import build_model, fit_model
from tests.synthetic import make_instances, make_training_data

SCORERS = {
    name: entry.source for name, entry in MODEL_REGISTRY.items() if isinstance(entry, Scorer)
}
TRAINED = [name for name in SCORERS if issubclass(load_model_class(SCORERS[name]).Config, Training)]


def make_untrained_model(name, dataset, seed=0, epochs=2, **overrides):
    """Return the model `name` on `dataset`, and its small settings with `overrides` applied."""
    model_class = load_model_class(SCORERS[name])
    fast_settings = {
        "max_epochs": epochs,
        "dimensions": 32,
        "learning_rate": 0.02,
        "batch_size": 256,
    }
    settings = model_class.Config(**(fast_settings if name in TRAINED else {}) | overrides)
    return build_model(model_class, settings, make_training_data(dataset), seed), settings


def make_fitted_model(name, dataset, seed=0, **overrides):
    """Return the model of `make_untrained_model`, fitted with `seed`."""
    model, settings = make_untrained_model(name, dataset, seed, **overrides)
    fit_model(model, settings, seed)
    return model


def score_instances(model, dataset, order=slice(None), rows=slice(None)):
    """Score the test instances `rows` of `dataset`, with their candidates in `order`."""
    instances = make_instances(dataset)[rows]
    users = instances["user"].to_numpy()
    positions = instances["position"].to_numpy()
    candidates = to_matrix(instances["candidates"])[:, order]
    return model.predict(model.data.known, users, positions, candidates)
