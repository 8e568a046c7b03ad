"""Fitting of the weights that combine the evidence model's features into a score."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.optimize import minimize
lazy from scipy.special import log_softmax

L2_PENALTY = 3.0  # added to the summed loss, so its effect falls with the number of instances
MIN_INSTANCES = 20  # with fewer validation instances, the weights are the defaults
MIN_WEIGHT = 0.01  # a feature that does not help on validation still breaks ties
SIGNED_GROUPS = {"popularity"}  # the weights of all other groups are positive
# The weights that the penalty pulls towards, and so those of a fit on very few instances. They are
# rounded from fits on public film, music and retail data.
DEFAULT_WEIGHTS = {
    "sequence": 0.5,
    "attributes": 0.1,
    "nearby": 0.15,
    "together": 2.0,
    "collaborators": 0.1,
    "popularity": 0.0,
    "embeddings": 0.3,
    "words": 0.5,
    "repeats": 0.5,
}


@dataclass
class RankingSample:
    """Validation instances with the ids `ids`, whose first candidate is the target."""

    ids: np.ndarray
    scores: np.ndarray  # [instances, candidates]: of the linear model
    inputs: np.ndarray  # [instances, candidates, inputs]: of the network


def fit_weights(feature_groups: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Fit a softmax regression, and return the weights of each of `feature_groups`.

    Each group is [instances, candidates, features], and the first candidate is the target.
    """
    sizes = [values.shape[2] for values in feature_groups.values()]
    if len(next(iter(feature_groups.values()))) < MIN_INSTANCES:
        names = zip(feature_groups, sizes, strict=True)
        return {name: np.full(size, DEFAULT_WEIGHTS[name]) for name, size in names}
    boundaries = np.cumsum(sizes)[:-1]
    features = np.concatenate(list(feature_groups.values()), 2, dtype=np.float32)
    features -= features.mean(1, keepdims=True)
    # A group has one scale, so the penalty shrinks the weight of a relation that rarely matches.
    groups = np.split(features, boundaries, 2)
    scales = np.repeat([group.sum(2).std() or 1 for group in groups], sizes)
    features /= scales
    defaults = np.repeat([DEFAULT_WEIGHTS[name] for name in feature_groups], sizes) * scales
    design_matrix = features.reshape(-1, sum(sizes))

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (design_matrix @ weights.astype(np.float32)).reshape(len(features), -1)
        log_probabilities = log_softmax(logits, 1)
        errors = np.exp(log_probabilities)
        errors[:, 0] -= 1
        deviations = weights - defaults
        loss = -log_probabilities[:, 0].sum(dtype=float) + L2_PENALTY * deviations @ deviations
        gradient = errors.ravel() @ design_matrix + 2 * L2_PENALTY * deviations
        return loss / len(features), gradient / len(features)

    minima = [-np.inf if name in SIGNED_GROUPS else MIN_WEIGHT for name in feature_groups]
    bounds = [(minimum, np.inf) for minimum in np.repeat(minima, sizes)]
    result = minimize(
        compute_loss_and_gradient, defaults, jac=True, method="L-BFGS-B", bounds=bounds
    )
    return dict(zip(feature_groups, np.split(result.x / scales, boundaries), strict=True))
