"""Resolve a configured source to its files and reader options."""

import re
from pathlib import Path
from typing import Any

from pidlr.config import (
    BenchmarkSource,
    DirectorySource,
    Filters,
    KgatSource,
    KgglmSource,
    Source,
    TableLayout,
    TablesSource,
)
from pidlr.data.input_files import InputFile
from pidlr.errors import UserError

type Files = dict[str, Path]

KGGLM_TABLES = ["products", "i2kg_map", "kg_final", "e_map", "r_map"]
KGAT_TABLES = ["train", "test", "item_list", "entity_list", "relation_list", "kg_final"]
# The roles of the interaction file and of the item file, by format.
MAIN_ROLES = {
    "tables": ("interactions", "items"),
    "recbole": ("inter", "item"),
    "kgat": ("train", "item_list"),
    "kgglm": ("product", "products"),
    "amazon": ("user_sequence", "item_plain_text"),
    "sdpo": ("archive", "archive"),
}
# The key under which a role finds its value of a per-file option. By default, `interactions`.
OPTION_KEYS = {
    "items": "items",
    "item": "items",
    "triples": "triples",
    "kg": "triples",
    "link": "triples",
}
BENCHMARK_FILES = {
    "amazon": {"user_sequence": "user_sequence.txt", "item_plain_text": "item_plain_text.txt"},
    "sdpo": {"archive": "lastfm-sft-cans20.zip"},
}


def get_source_directory(source: DirectorySource, downloads: Path) -> Path:
    """Return `source.folder` if it is set, or else the source's directory under `downloads`."""
    if source.folder:
        return source.folder
    assert source.download
    return downloads / source.download.into


def get_source_options(source: Source) -> dict[str, Any]:
    """Return the filter and layout options of `source` that differ from their defaults."""
    names = {*Filters.model_fields, *TableLayout.model_fields}
    return source.model_dump(mode="json", include=names, exclude_defaults=True)


def get_source_files(source: Source, downloads: Path) -> dict[str, Path]:
    """Return the paths that `source`'s reader takes, by role. They need not exist yet.

    `downloads` is the directory of downloaded sources.
    """
    if isinstance(source, TablesSource):
        first, *additional = source.interactions
        files = {"interactions": first, "items": source.items, "triples": source.triples}
        files |= {"validation": source.validation, "test": source.test}
        files |= {f"interactions {number}": path for number, path in enumerate(additional, 2)}
        return {**_list_parts(role, path) for role, path in files.items() if path}

    directory = get_source_directory(source, downloads)
    if isinstance(source, BenchmarkSource):
        # A declared file keeps the directories of its URL.
        names = {Path(name).name: name for name in source.download.files} if source.download else {}
        roles_and_names = BENCHMARK_FILES[source.format].items()
        return {role: directory / names.get(name, name) for role, name in roles_and_names}
    if isinstance(source, KgatSource):
        names_in_use = KGAT_TABLES + (["valid"] if (directory / "valid.txt").exists() else [])
        return {name: directory / f"{name}.txt" for name in names_in_use}
    if isinstance(source, KgglmSource):
        return (
            {name: directory / f"{name}.txt" for name in KGGLM_TABLES}
            | {name: directory / "mapping" / f"{name}.txt" for name in ("product", "user")}
            | {part: directory / "mapping" / f"{part}.txt.gz" for part in source.parts}
        )

    declared = [directory / name for name in source.download.files] if source.download else None
    return _find_atomic_files(directory, declared or list(directory.glob("*")))


def _list_parts(role: str, path: Path) -> Files:
    """Return `path` by its `role`, or the Parquet files below it by `role/relative path`."""
    if not path.is_dir():
        return {role: path}
    parts = [part.relative_to(path) for part in sorted(path.rglob("*.parquet")) if part.is_file()]
    # Spark keeps unfinished output in directories such as _temporary.
    parts = [part for part in parts if not any(name[0] in "._" for name in part.parts)]
    if not parts:
        raise UserError(f"The directory {path} has no .parquet file. Name its other files singly.")
    return {f"{role}/{part.as_posix()}": path / part for part in parts}


def _find_atomic_files(directory: Path, paths: list[Path]) -> Files:
    """Return RecBole's files among the `paths` in `directory`, by role."""
    names = {path.name for path in paths if path.suffix == ".inter"}
    stems = {re.sub(r"(\.(train|valid|test))?\.inter$", "", name) for name in names}
    stem = min(stems, default="")
    suffixes = {"inter": "inter"}
    if f"{stem}.train.inter" in names:
        suffixes = {"inter": "train.inter", "test": "test.inter"}
        if f"{stem}.valid.inter" in names:
            suffixes["valid"] = "valid.inter"
    if len(stems) != 1:
        raise UserError(
            f"{directory} must contain one NAME.inter, or NAME.train.inter with its valid and test "
            f"files, and has {len(names)} .inter files"
        )
    if directory / f"{stem}.item" in paths:
        suffixes["item"] = "item"
    # The graph is optional, but .kg and .link require each other.
    if any(directory / f"{stem}.{suffix}" in paths for suffix in ("kg", "link")):
        suffixes |= {"kg": "kg", "link": "link"}
    return {role: directory / f"{stem}.{suffix}" for role, suffix in suffixes.items()}


def group_input_files(files: Files, layout: TableLayout) -> dict[str, InputFile]:
    """Return each role's file or directory of `files`, with its options from `layout`."""
    inputs: dict[str, InputFile] = {}
    for key, path in sorted(files.items()):
        role, _, relative_path = key.partition("/")
        if relative_path:
            parts = inputs[role].parts if role in inputs else ()
            inputs[role] = InputFile(path.parents[relative_path.count("/")], (*parts, path))
            continue
        options = {}
        for name in ("encoding", "separator", "quoting", "member"):
            value = getattr(layout, name)
            if isinstance(value, dict):
                value = value.get(OPTION_KEYS.get(role, "interactions"))
            if value:
                options[name] = value
        inputs[role] = InputFile(path, **options)
    return inputs


def get_main_paths(files: Files, source_format: str) -> tuple[Path, Path]:
    """Return the paths of `files` that errors name for the interactions and for the items."""
    inputs = group_input_files(files, TableLayout())
    interactions_role, items_role = MAIN_ROLES[source_format]
    interactions = inputs[interactions_role]
    return interactions.path, inputs.get(items_role, interactions).path
