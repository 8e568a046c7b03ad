"""Training a hint model and applying it, for tests."""

import pyarrow as pa

from pidlr.hints.model import HintConfig, HintModel
from pidlr.hints.selection import find_collaborators, select_hints
from pidlr.models.training import build_model, fit_model
from tests.synthetic import make_training_data


def train_hint_model(dataset, epochs=1, model_class=HintModel, history_length=10, **overrides):
    defaults = {"collaborators": 3, "alpha_u": 0.1, "alpha_v": 0.2, "candidates": 2}
    settings = HintConfig(**defaults | overrides, max_epochs=epochs or 1, patience=epochs or 1)
    model = build_model(model_class, settings, make_training_data(dataset, history_length), 0)
    if epochs:
        fit_model(model, settings, 0)
    return model.double()


def apply_hint_model(model, instances):
    """Return the `collaborators` and `hints` tables."""
    collaborators = find_collaborators(model, model.data.known, instances)
    hints = select_hints(model, model.data.known, instances, collaborators)
    return collaborators, pa.concat_tables(hints)
