"""The early-stopping metric. It imports only NumPy, so that benchmark peers can use it too."""

import numpy as np


def estimate_hit_ratio(scores: np.ndarray, negative_count: int) -> float:
    """Estimate HitRatio@1 against `negative_count` negatives from `scores` [instances, candidates].

    Column 0 is the target. The estimate uses all other columns, so its variance is lower than that
    of one sample of negatives. A tie counts as half a win.
    """
    win_rates = (np.sign(scores[:, :1] - scores[:, 1:]).mean(1) + 1) / 2
    return float(np.mean(win_rates**negative_count))
