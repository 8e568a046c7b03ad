"""The weight of the language model's score in the score of PIDLR+."""

import numpy as np
from scipy import stats
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from pidlr.evaluation.metrics import SIGNIFICANCE_LEVEL

MAX_WEIGHT = 4.0  # both scores are log-odds, so a sound weight is near or below 1


def fit_blend(evidence: np.ndarray, llm: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """Fit w in `evidence` + w * `llm`, both [instances, candidates], to the `targets`.

    The weight is the maximum-likelihood one if a likelihood-ratio test prefers it to 0, and
    otherwise 0. So a weak backbone, or a small validation set, does no harm.
    """

    def compute_negative_log_likelihood(weight: float) -> float:
        return -log_softmax(evidence + weight * llm, 1)[np.arange(len(targets)), targets].sum()

    best = minimize_scalar(compute_negative_log_likelihood, bounds=(0, MAX_WEIGHT))
    p_value = stats.chi2.sf(2 * (compute_negative_log_likelihood(0) - best.fun), 1) / 2  # one-sided
    weight = best.x if p_value < SIGNIFICANCE_LEVEL else 0.0
    return {"weight": weight, "most_likely": best.x, "p_value": p_value, "cases": len(targets)}
