"""Describe instances as text: each model's input and its answer."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pidlr.evidence.formatting import (
    filter_explainable_terms,
    format_attribute_tuples,
    format_reasons,
)
from pidlr.llm.placeholders import strip_placeholders
from pidlr.models.base import TrainingData
from pidlr.report.rows import Row

MAX_REASONS = 3  # per candidate


class CaseData:
    """A data set's tables, for converting user, item and attribute indices to text."""

    def __init__(
        self,
        interactions: pa.Table,
        items: pa.Table,
        triples: pa.Table,
        history_length: int,
        hide_user_ids: bool = False,
    ) -> None:
        self.data = TrainingData.from_tables(interactions, items, triples, history_length)
        self.labels = items["label"].to_numpy()
        self.phrases = format_attribute_tuples(triples)
        self._user_ids = interactions.filter(pc.field("position") == 0)["user_id"].to_numpy()
        self._hide_user_ids = hide_user_ids
        self._pseudonyms: dict[int, str] = {}

    def get_user_label(self, user: int) -> str:
        """Return the id of `user`, or with `hide_user_ids` a pseudonym in order of first use."""
        if not self._hide_user_ids:
            return self._user_ids[user]
        return self._pseudonyms.setdefault(user, f"anon-{len(self._pseudonyms) + 1}")

    def get_latest_items(self, user: int) -> np.ndarray:
        """Return the last `history_length` training items of `user`."""
        train = self.data.train
        items = train.items[train.offsets[user] : train.offsets[user + 1]]
        return items[-self.data.history_length :]

    def describe_hints(self, items: np.ndarray | list[int], hints: list[Row]) -> Row:
        """Return the selected `hints` as text, with the rejected attributes of `items`."""
        pool = self.data.attributes[items].indices
        selected = [
            {
                "text": self.phrases[hint["tuple"]],
                "origin": hint["origin"],
                "item": self.labels[hint["origin_item"]],
                "user": None
                if hint["origin_user"] is None
                else self.get_user_label(hint["origin_user"]),
            }
            for hint in hints
        ]
        rejected = np.setdiff1d(pool, np.array([hint["tuple"] for hint in hints], int))
        return {"hints": selected, "rejected": self.phrases[rejected].tolist()}


def describe_cases(
    data: CaseData, instances: pa.Table, outputs: dict[str, dict[str, pa.Table]]
) -> list[Row]:
    """Describe each of `instances` with the labels in `data`.

    `outputs` maps each model's name to its output tables, by table name.
    """
    return [_describe_case(data, instance, outputs) for instance in instances.to_pylist()]


def _describe_case(data: CaseData, instance: Row, outputs: dict[str, dict[str, pa.Table]]) -> Row:
    is_instance = pc.field("instance") == instance["instance"]
    labels = data.labels
    tables_by_model = {
        model: {name: table.filter(is_instance) for name, table in tables.items()}
        for model, tables in outputs.items()
    }
    # All models that use hints, collaborators or reasons share one table of each.
    shared = {**tables for tables in tables_by_model.values()}
    hints = shared["hints"].to_pylist() if "hints" in shared else []
    collaborators = []
    if "collaborators" in shared:
        collaborators = shared["collaborators"]["collaborator"].to_pylist()

    def describe_side(side: int, items: np.ndarray | list[int]) -> Row:
        if not hints:
            return {"hints": [], "rejected": []}
        return data.describe_hints(items, [hint for hint in hints if hint["side"] == side])

    def describe_reasons(side: int) -> list[str]:
        if "reasons" not in shared:
            return []
        terms = filter_explainable_terms(shared["reasons"].filter(pc.field("side") == side))
        terms = terms[:MAX_REASONS]
        texts = format_reasons(terms, labels, data.phrases)
        values = terms["value"].to_numpy()
        return [f"{text} (+{value:.2f})" for text, value in zip(texts, values, strict=True)]

    collaborator_items = [data.get_latest_items(user) for user in collaborators]
    return {
        "instance": instance["instance"],
        "user_id": data.get_user_label(instance["user"]),
        "history": labels[instance["history"]].tolist(),
        "target": labels[instance["target"]],
        "collaborators": [
            {"user_id": data.get_user_label(user), "history": labels[items].tolist()}
            for user, items in zip(collaborators, collaborator_items, strict=True)
        ],
        **describe_side(0, np.concatenate([instance["history"], *collaborator_items])),
        "candidates": [
            {"title": labels[item], "reasons": describe_reasons(side)} | describe_side(side, [item])
            for side, item in enumerate(instance["candidates"], 1)
        ],
        "answers": [
            {
                "model": model,
                "hit": prediction["hit"],
                "title": labels[prediction["item"]] if prediction["valid"] else None,
                "generated_text": prediction["answer"],
                "prompt": _get_prompt_text(tables),
            }
            for model, tables in tables_by_model.items()
            for prediction in tables["predictions"].to_pylist()
        ],
    }


def _get_prompt_text(tables: dict[str, pa.Table]) -> str | None:
    """Return the prompt in one model's `tables`, or None if the model has no prompt."""
    if "branches" in tables:
        (row,) = tables["branches"].to_pylist()
        return "\n".join([row["prompt"], *row["branches"]])
    if "prompts" in tables:
        return strip_placeholders(tables["prompts"]["prompt"][0].as_py())
    return None
