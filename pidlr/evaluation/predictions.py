"""The `predictions` table, from scores or from generated answers."""

import numpy as np
import pyarrow as pa

from pidlr.arrays.conversion import to_lists, to_matrix
from pidlr.prompts.answers import parse_answer, parse_letter_answer


def predict_from_scores(instances: pa.Table, scores: np.ndarray) -> pa.Table:
    """Predict the candidate of each of `instances` that has the highest of `scores`.

    A tie goes to the first candidate. The target's position is uniform, so that is chance.
    """
    if np.isnan(scores).any():
        raise FloatingPointError("the model gave a candidate the score NaN")
    return _build_table(instances, scores.argmax(1), to_lists(scores), pa.nulls(len(instances)))


def predict_from_answers(
    instances: pa.Table, items: pa.Table, answers: pa.Table, letters: bool = False
) -> pa.Table:
    """Predict the candidate that each of `answers` names, by its label in `items`.

    `letters` says that the prompts of `instances` asked for a candidate's letter alone.
    """
    by_instance = dict(zip(*answers.to_pydict().values(), strict=True))
    texts = [by_instance[instance] for instance in instances["instance"].to_pylist()]
    options = items["label"].to_numpy()[to_matrix(instances["candidates"])].tolist()
    parsed = map(parse_letter_answer if letters else parse_answer, texts, options, strict=True)
    choices = np.array([-1 if choice is None else choice for choice in parsed])
    return _build_table(instances, choices, pa.nulls(len(instances)), pa.array(texts))


def _build_table(
    instances: pa.Table, choices: np.ndarray, scores: pa.Array, texts: pa.Array
) -> pa.Table:
    """`choices` are positions among the candidates, or -1 for an invalid answer."""
    chosen = to_matrix(instances["candidates"])[np.arange(len(choices)), choices]
    return pa.table(
        {
            "instance": instances["instance"],
            "item": pa.array(chosen, mask=choices < 0),
            "valid": choices >= 0,
            "hit": choices == instances["target_position"].to_numpy(),
            "scores": scores,
            "answer": texts,
        }
    )
