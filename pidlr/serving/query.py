"""Search by text: the part of a score that a query adds."""

from dataclasses import replace

from pidlr.errors import UserError
from pidlr.serving.results import MAX_REASONS, Reason, Recommendation
from pidlr.serving.snapshot import Snapshot
from pidlr.serving.text import embed_texts

QUERY_WEIGHT = 3.0  # the score for each standard deviation of similarity


class QueryMatch:
    """The `scores` [items] of `snapshot`'s items: their text's standardized cosine with `query`."""

    def __init__(self, snapshot: Snapshot, query: str) -> None:
        text = snapshot.model.text
        if not (text and snapshot.base.encoder):
            raise UserError(
                "query needs a text encoder, and this export has none. Give the source an items "
                "file, set text_encoder.model, and run `pidlr run results/recommender`."
            )
        self._items_by_id = snapshot.catalogue.items_by_id
        embeddings = embed_texts(snapshot.base.encoder, [query])
        self._cosines = text.compute_query_cosines(embeddings)[0].double().numpy()
        exported = self._cosines[: snapshot.model.data.item_count]
        self.scores = QUERY_WEIGHT * (self._cosines - exported.mean()) / (exported.std() or 1)

    def add_part(self, result: Recommendation) -> Recommendation:
        """Return `result` with the part `query` in its score, and if positive in its reasons."""
        item = self._items_by_id[result.item_id]
        value = float(self.scores[item])
        reasons = list(result.reasons)
        if value > 0:
            text = f"matches the query (similarity {self._cosines[item]:.2f})"
            reasons.append(Reason(text, "query", value, "query", None, None))
        return replace(
            result,
            score=result.score + value,
            parts=result.parts | {"query": value},
            reasons=sorted(reasons, key=lambda reason: -reason.value)[:MAX_REASONS],
        )
