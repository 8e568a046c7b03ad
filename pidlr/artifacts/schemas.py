"""The pandera schema of each table. `docs/artifacts.md` describes the columns."""

from collections.abc import Container
from typing import Any

import pyarrow as pa
from pandera.pyarrow import Check, Column, DataFrameSchema

from pidlr.evidence import CLAIM_TEMPLATES, SCORE_PARTS


def _make_column(arrow_type: pa.DataType, check: Check | None = None, **options: Any) -> Column:
    return Column(arrow_type, check, metadata={"arrow": arrow_type}, **options)


def _make_struct_column(arrow_type: pa.DataType) -> Column:
    """pandera has no struct type, so the cast in `write_table` enforces `arrow_type`."""
    return Column(metadata={"arrow": arrow_type})


def _make_index_column(**options: Any) -> Column:
    return _make_column(pa.int32(), Check.ge(0), **options)


def _make_count_column(**options: Any) -> Column:
    return _make_column(pa.int64(), Check.ge(0), **options)


def _make_ratio_column(**options: Any) -> Column:
    return _make_column(pa.float64(), Check.in_range(0, 1), **options)


def _make_text_column(**options: Any) -> Column:
    return _make_column(pa.string(), **options)


def _make_enum_column(*values: str) -> Column:
    return _make_column(pa.string(), Check.isin(values))


def _make_index_list_column() -> Column:
    return _make_column(pa.list_(pa.int32()))


def _make_schema(unique: list[str] | None = None, **columns: Column) -> DataFrameSchema:
    return DataFrameSchema(columns, unique=unique, strict=True, ordered=True)


_REASON_TYPE = pa.struct(
    dict.fromkeys(["text", "part"], pa.string())
    | {"value": pa.float64()}
    | dict.fromkeys(["origin", "origin_item_id", "origin_title"], pa.string())
)
SCHEMAS: dict[str, DataFrameSchema] = {
    "items": _make_schema(
        item=_make_index_column(unique=True),
        item_id=_make_text_column(unique=True),
        title=_make_text_column(),
        label=_make_text_column(unique=True),
        text=_make_text_column(nullable=True, required=False),
    ),
    "interactions": _make_schema(
        ["user", "position"],
        user=_make_index_column(),
        user_id=_make_text_column(),
        item=_make_index_column(),
        item_id=_make_text_column(),
        position=_make_index_column(),
        timestamp=_make_column(pa.float64(), nullable=True),
        rating=_make_column(pa.float64(), nullable=True),
        split=_make_enum_column("train", "validation", "test", "context", "later"),
        weight=_make_column(pa.float64(), Check.gt(0), required=False),
    ),
    "triples": _make_schema(
        ["item", "tuple"],
        item=_make_index_column(),
        item_id=_make_text_column(),
        tuple=_make_index_column(),
        relation=_make_text_column(),
        attribute=_make_text_column(),
        entity=_make_index_column(),
    ),
    "dismissed": _make_schema(user_id=_make_text_column(), item=_make_index_column()),
    "candidates": _make_schema(
        user=_make_index_column(unique=True), candidates=_make_index_list_column()
    ),
    "instances": _make_schema(
        instance=_make_count_column(unique=True),
        split=_make_enum_column("train", "validation", "test"),
        user=_make_index_column(),
        position=_make_index_column(),
        history=_make_index_list_column(),
        target=_make_index_column(),
        candidates=_make_index_list_column(),
        target_position=_make_index_column(),
    ),
    "collaborators": _make_schema(
        ["instance", "rank"],
        instance=_make_count_column(),
        rank=_make_index_column(),
        collaborator=_make_index_column(),
        similarity=_make_column(pa.float64()),
    ),
    "hints": _make_schema(
        ["instance", "side", "rank"],
        instance=_make_count_column(),
        side=_make_index_column(),
        rank=_make_index_column(),
        tuple=_make_index_column(),
        score=_make_ratio_column(),
        pool=_make_index_column(),
        origin=_make_enum_column("history", "collaborator", "candidate"),
        origin_item=_make_index_column(),
        origin_user=_make_index_column(nullable=True),
    ),
    "reasons": _make_schema(
        ["instance", "side", "rank"],
        instance=_make_count_column(),
        side=_make_index_column(),
        rank=_make_index_column(),
        part=_make_enum_column(*SCORE_PARTS),
        value=_make_column(pa.float64()),
        tuple=_make_index_column(nullable=True),
        origin_item=_make_index_column(nullable=True),
        origin_user=_make_index_column(nullable=True),
        claim=_make_column(pa.string(), Check.isin(CLAIM_TEMPLATES), nullable=True, required=False),
        user_count=_make_index_column(nullable=True, required=False),
    ),
    "branches": _make_schema(
        instance=_make_count_column(unique=True),
        split=_make_enum_column("train", "validation", "test"),
        prompt=_make_text_column(),
        branches=_make_column(pa.list_(pa.string())),
        prompt_ids=_make_index_list_column(),
        branch_ids=_make_column(pa.list_(pa.list_(pa.int32()))),
        target_position=_make_index_column(nullable=True),
        evidence=_make_column(pa.list_(pa.float64())),
        tokens=_make_index_column(),
    ),
    "verdicts": _make_schema(
        instance=_make_count_column(unique=True), scores=_make_column(pa.list_(pa.float64()))
    ),
    "paths": _make_schema(
        ["instance", "rank"],
        instance=_make_count_column(),
        rank=_make_index_column(),
        origin_item=_make_index_column(),
        tuple=_make_index_column(nullable=True),
        candidate=_make_index_column(),
        text=_make_text_column(),
    ),
    "phrases": _make_schema(
        ["instance", "side", "rank"],
        instance=_make_count_column(),
        side=_make_index_column(),
        rank=_make_index_column(),
        text=_make_text_column(),
    ),
    "profiles": _make_schema(
        ["kind", "index"],
        kind=_make_enum_column("item", "user"),
        index=_make_index_column(),
        facts=_make_text_column(),
        profile=_make_text_column(nullable=True),
    ),
    "prompts": _make_schema(
        instance=_make_count_column(unique=True),
        split=_make_enum_column("train", "validation", "test"),
        prompt=_make_text_column(),
        options=_make_column(pa.list_(pa.string())),
        answer=_make_text_column(),
        prompt_ids=_make_index_list_column(),
        answer_ids=_make_index_list_column(),
        tokens=_make_index_column(),
        hints_kept=_make_index_column(),
        hints_dropped=_make_index_column(),
        history_dropped=_make_index_column(),
        alpha_u=_make_ratio_column(nullable=True),
        alpha_v=_make_ratio_column(nullable=True),
    ),
    "answers": _make_schema(instance=_make_count_column(unique=True), answer=_make_text_column()),
    "predictions": _make_schema(
        instance=_make_count_column(unique=True),
        item=_make_index_column(nullable=True),
        valid=_make_column(pa.bool_()),
        hit=_make_column(pa.bool_()),
        scores=_make_column(pa.list_(pa.float64()), nullable=True),
        answer=_make_text_column(nullable=True),
    ),
    "recommendations": _make_schema(
        user_id=_make_text_column(),
        rank=_make_index_column(),
        item_id=_make_text_column(),
        title=_make_text_column(),
        score=_make_column(pa.float64()),
        reasons=_make_struct_column(pa.list_(_REASON_TYPE)),
        parts=_make_struct_column(pa.struct(dict.fromkeys([*SCORE_PARTS, "llm"], pa.float64()))),
    ),
    "ranks": _make_schema(
        instance=_make_count_column(unique=True),
        above=_make_count_column(),
        tied=_make_count_column(),
        top=_make_index_list_column(),
    ),
    "metrics": _make_schema(
        n=_make_count_column(),
        hit_ratio=_make_ratio_column(),
        ci_low=_make_ratio_column(),
        ci_high=_make_ratio_column(),
        valid_ratio=_make_ratio_column(),
        hit_ratio_valid=_make_ratio_column(nullable=True),
        versus_chance=_make_enum_column("above", "same", "below"),
        train_instances=_make_count_column(),
        train_tokens=_make_count_column(nullable=True),
        prompt_tokens=_make_column(pa.float64(), nullable=True),
        alpha_u_kept=_make_ratio_column(nullable=True),
        alpha_v_kept=_make_ratio_column(nullable=True),
        profiles_generated=_make_ratio_column(nullable=True),
    ),
}


def get_arrow_schema(name: str, present: Container[str] = ()) -> pa.Schema:
    """Return the Arrow schema of the table `name`, with the optional columns in `present`."""
    return pa.schema(
        (key, column.metadata["arrow"])
        for key, column in SCHEMAS[name].columns.items()
        if column.required or key in present
    )
