"""Look up attribute tuples, and the items that have them, by relation and value."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csc_array, csr_array

from pidlr.errors import UserError
from pidlr.serving.catalogue import fold_text

_NUMBER_PATTERN = r"-?\d*\.?\d+"
_BIN_PATTERN = re.compile(f"({_NUMBER_PATTERN}) to ({_NUMBER_PATTERN})")


class _Relation(NamedTuple):
    tuples_by_value: dict[str, list[int]]
    bins: list[tuple[float, float, str]]  # sorted (minimum, maximum, value), if it is binned


def _normalize_relation(name: str) -> str:
    return re.sub(r"[\W_]", "", fold_text(name))


class AttributeIndex:
    """The tuples of `triples`, and the `attributes` [items + 1, tuples] of the exported items."""

    def __init__(self, triples: pa.Table, attributes: csr_array) -> None:
        self._triples = triples
        self._attributes = attributes

    @cached_property
    def _relations(self) -> dict[str, _Relation]:
        values: dict[str, dict[str, list[int]]] = {}
        distinct = self._triples.group_by(["relation", "attribute"]).aggregate(
            [("tuple", "distinct")]
        )
        columns = distinct.select(["relation", "attribute", "tuple_distinct"]).to_pydict().values()
        for relation, attribute, tuples in zip(*columns, strict=True):
            by_value = values.setdefault(_normalize_relation(relation), {})
            by_value.setdefault(fold_text(attribute), []).extend(tuples)
        relations = {}
        for relation, by_value in values.items():
            matches = filter(None, map(_BIN_PATTERN.fullmatch, by_value))
            bins = sorted((float(match[1]), float(match[2]), match[0]) for match in matches)
            relations[relation] = _Relation(by_value, bins if len(bins) == len(by_value) else [])
        return relations

    @cached_property
    def _items_by_tuple(self) -> csc_array:
        return self._attributes[:-1].tocsc()

    def require_relation(self, name: str) -> None:
        """Raise UserError unless the export has the relation `name`."""
        if _normalize_relation(name) not in self._relations:
            names = ", ".join(sorted(self._triples["relation"].unique().to_pylist()))
            raise UserError(f"{name!r} is not one of the attributes: {names or 'there are none'}.")

    def normalize_values(
        self, name: str, values: Sequence[str], clip: bool
    ) -> set[tuple[str, str]]:
        """Return the normalized (relation, value) pairs for `values` of the relation `name`.

        An unknown value is split at `|`. A number of a binned relation becomes its bin. With
        `clip`, so does a number outside the range of all bins.
        """
        relation = _normalize_relation(name)
        by_value, bins = self._relations.get(relation, ({}, []))
        pairs = set()
        for text in map(fold_text, values):
            for value in [text] if text in by_value else map(str.strip, text.split("|")):
                is_number = bins and re.fullmatch(_NUMBER_PATTERN, value)
                if is_number and (clip or bins[0][0] <= float(value) <= bins[-1][1]):
                    labels = [label for minimum, _, label in bins if minimum <= float(value)]
                    value = labels[-1] if labels else bins[0][2]
                pairs.add((relation, value))
        return pairs

    def normalize_attributes(self, attributes: Mapping[str, Sequence[str]]) -> set[tuple[str, str]]:
        """Return the normalized (relation, value) pairs of a new item's `attributes`."""
        return {*self.normalize_values(name, values, True) for name, values in attributes.items()}

    def find_tuples(self, pairs: set[tuple[str, str]]) -> list[int]:
        """Return the sorted tuples of the normalized `pairs`. Unknown pairs are ignored."""
        known_pairs = [pair for pair in pairs if pair[0] in self._relations]
        return sorted(
            {*self._relations[name].tuples_by_value.get(value, ()) for name, value in known_pairs}
        )

    def match_items(self, pairs: set[tuple[str, str]]) -> np.ndarray:
        """Return the mask of the exported items that have any of the normalized `pairs`."""
        mask = np.zeros(self._items_by_tuple.shape[0], bool)
        mask[self._items_by_tuple[:, self.find_tuples(pairs)].indices] = True
        return mask
