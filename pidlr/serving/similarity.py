"""Similarity between items: an item's nearest neighbours, and the diversification of a list."""

import numpy as np
from torch.nn import functional

from pidlr.evidence import CLAIM_TEMPLATES
from pidlr.evidence.claims import MIN_TEXT_SIMILARITY, MIN_USER_COUNT
from pidlr.serving.results import MAX_REASONS, Reason, Recommendation
from pidlr.serving.snapshot import Snapshot

PART_WEIGHTS = {"attributes": 1, "co-occurrence": 2, "text": 1}
SHRINKAGE = 10  # added to the denominator of the co-occurrence cosine, to damp rare items


def _compute_cooccurrence(snapshot: Snapshot, item: int) -> tuple[np.ndarray, np.ndarray]:
    """Return how many users each item shares with `item`, and the shrunk cosine of their users."""
    model = snapshot.base.model
    user_counts = np.zeros(snapshot.item_count, int)
    similarities = np.zeros(snapshot.item_count)
    if item < model.data.item_count:
        counts = (model.users_by_item[[item]] @ snapshot.base.items_by_user).toarray()[0]
        norms = np.sqrt(np.diff(model.users_by_item.indptr)[:-1])
        user_counts[: len(counts)] = counts * (counts >= MIN_USER_COUNT)
        similarities[: len(counts)] = 1 / (norms * norms[item] + SHRINKAGE)
    return user_counts, user_counts * similarities


def _compute_text_cosines(snapshot: Snapshot, item: int) -> np.ndarray:
    """Return the cosines [2, items] of each item's title words and text embedding with `item`'s."""
    if not (text := snapshot.model.text):
        return np.zeros((2, snapshot.item_count))
    words = (text.words[[item]] @ text.items_by_word).toarray()[0]
    return np.stack([words, (text.vectors @ text.vectors[item]).numpy()])[:, :-1]


def find_nearest_items(
    snapshot: Snapshot, item: int, excluded: np.ndarray, top: int
) -> list[Recommendation]:
    """Return the `top` items of `snapshot` outside the mask `excluded` that are nearest to `item`.

    The score is a weighted sum of cosines. An item whose score is not positive is left out.
    """
    catalogue = snapshot.catalogue
    loadings = snapshot.model.graph.loadings
    attribute_weights = PART_WEIGHTS["attributes"] * loadings[[item]].toarray()[0]
    user_counts, cooccurrence = _compute_cooccurrence(snapshot, item)
    text_cosines = _compute_text_cosines(snapshot, item)
    parts = {
        "attributes": (loadings @ attribute_weights)[:-1],
        "co-occurrence": PART_WEIGHTS["co-occurrence"] * cooccurrence,
        "text": PART_WEIGHTS["text"] * text_cosines.mean(0),
    }

    def create_reason(claim: str, part: str, value: float, **fields: object) -> Reason:
        text = CLAIM_TEMPLATES[claim].format(origin=catalogue.labels[item], **fields)
        return Reason(text, part, float(value), "item", catalogue.ids[item], catalogue.titles[item])

    def create_result(other: int) -> Recommendation:
        values = {name: float(part[other]) for name, part in parts.items()}
        row = slice(*loadings.indptr[other : other + 2])
        tuples = loadings.indices[row]
        terms = loadings.data[row] * attribute_weights[tuples]
        reasons = [
            create_reason("shared_attribute", "attributes", term, attribute=phrase)
            for phrase, term in zip(snapshot.base.phrases[tuples], terms, strict=True)
        ]
        reasons.append(
            create_reason(
                "chosen_together",
                "co-occurrence",
                values["co-occurrence"],
                user_count=user_counts[other],
            )
        )
        if (text := snapshot.model.text) and text_cosines[:, other].max() >= MIN_TEXT_SIMILARITY:
            is_described = text.is_described[[item, other]].all()
            claim = "similar_description" if is_described else "similar_title"
            reasons.append(create_reason(claim, "text", values["text"]))
        reasons = sorted((r for r in reasons if r.value > 0), key=lambda reason: -reason.value)
        return Recommendation(
            catalogue.ids[other],
            catalogue.titles[other],
            sum(values.values()),
            reasons[:MAX_REASONS],
            values,
        )

    scores = np.sum(list(parts.values()), 0)
    allowed = np.flatnonzero(~excluded & (scores > 0))
    return list(map(create_result, allowed[np.argsort(-scores[allowed], kind="stable")[:top]]))


def select_diverse(
    snapshot: Snapshot, items: np.ndarray, scores: np.ndarray, diversity: float, count: int
) -> np.ndarray:
    """Return `count` indices into `items`, in the order of maximal marginal relevance.

    Each step maximizes (1 - `diversity`) * score - `diversity` * the greatest similarity to a
    selected item, with the finite `scores` scaled to [0, 1]. The similarity is the mean cosine of
    the attributes and of the embeddings in `snapshot`'s model.
    """
    model = snapshot.model
    loadings = model.graph.loadings[items]
    embeddings = functional.normalize(model.item_embeddings[items] - model.mean_embedding).numpy()
    relevance = (scores - scores.min()) / (np.ptp(scores) or 1)
    redundancy = np.zeros(len(items))
    selected = [int(scores.argmax())]
    while len(selected) < min(count, len(items)):
        latest = selected[-1]
        cosines = [loadings @ loadings[[latest]].toarray()[0], embeddings @ embeddings[latest]]
        redundancy = np.maximum(redundancy, np.mean(cosines, 0))
        gains = (1 - diversity) * relevance - diversity * redundancy
        gains[selected] = -np.inf
        selected.append(int(gains.argmax()))
    return np.array(selected)
