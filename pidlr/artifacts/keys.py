"""Hashes of settings, of files, and of the code that a stage runs."""

import hashlib
import json
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from pidlr.artifacts.syntax import Code, read_config_logic, read_module, read_package, read_schema
from pidlr.runtime.files import REPOSITORY_ROOT, compute_checksum, to_json, write_text

# Increment it when a cached value is computed in another way.
CACHE_VERSION = 2
CONFIG_PACKAGE = "pidlr.config"
SCHEMA_MODULE = "pidlr.artifacts.schemas"
# These move data and messages without transforming them. Neither they nor their imports are hashed.
INFRASTRUCTURE_MODULES = {
    "pidlr.artifacts.tables",
    "pidlr.config.key_settings",
    "pidlr.config.settings",
    "pidlr.errors",
    "pidlr.pipeline.artifact",
    "pidlr.pipeline.hub_token",
    "pidlr.pipeline.job",
    "pidlr.pipeline.records",
    "pidlr.pipeline.spec",
    "pidlr.runtime.files",
    "pidlr.runtime.parquet",
    "pidlr.runtime.progress",
}


def hash_value(value: object) -> str:
    """Return 12 hexadecimal digits of the SHA-256 of `value` as JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:12]


def _find_module(module: str) -> Path | None:
    """Return the file of `module` if it is a module or package of pidlr."""
    parts = module.split(".")
    if parts[0] != "pidlr":
        return None
    stem = REPOSITORY_ROOT.joinpath(*parts)
    return next(filter(Path.is_file, [stem.with_suffix(".py"), stem / "__init__.py"]), None)


class Fingerprints:
    """Hashes of files and code, cached on disk by file size and time so that planning is quick.

    An instance assumes that no code changes during its lifetime.
    """

    def __init__(self, cache_path: Path) -> None:
        self._cache_path = cache_path
        self._entries = json.loads(cache_path.read_bytes()) if cache_path.exists() else {}
        self._is_modified = False
        self._find_module = cache(_find_module)
        self._summarize = cache(self._summarize_code)
        self.hash_code = cache(self._hash_code)
        self.hash_config_package = cache(self._hash_config_package)

    def get_or_compute[T](self, name: str, stamp: object, compute: Callable[[], T]) -> T:
        """Return the JSON value cached as `name`, calling `compute` if `stamp` has changed."""
        stamp = hash_value([CACHE_VERSION, stamp])
        if name not in self._entries or self._entries[name][0] != stamp:
            self._entries[name] = [stamp, compute()]
            self._is_modified = True
        return self._entries[name][1]

    def save(self) -> None:
        """Write the cache to disk if it has new entries."""
        if self._is_modified:
            write_text(self._cache_path, to_json(self._entries))
        self._is_modified = False

    def hash_file(self, path: Path) -> str:
        """Return the checksum of the file at `path`."""
        return self._cache_by_file("checksum", path, lambda: compute_checksum(path))

    def list_imports(self, path: Path) -> list[str]:
        """Return the dotted names that the Python file at `path` imports."""
        return self._summarize(read_module, path)[1]

    def _cache_by_file[T](self, label: str, path: Path, compute: Callable[[], T]) -> T:
        stat = path.stat()
        stamp = [stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns]
        return self.get_or_compute(f"{label} {path.absolute()}", stamp, compute)

    def _summarize_code(
        self, read: Callable[..., Code], path: Path, *arguments: str
    ) -> tuple[str, list[str]]:
        """Return the hash of `read(path, *arguments)`, or "" if it has no code, and its imports."""

        def compute() -> tuple[str, list[str]]:
            code = read(path, *arguments)
            return hash_value(code.tree) if code.tree else "", code.imports

        return self._cache_by_file(" ".join([read.__name__, *arguments]), path, compute)

    def _hash_config_package(self) -> str:
        """Hash the config package with its fields, defaults and validators."""
        paths = sorted(REPOSITORY_ROOT.joinpath(*CONFIG_PACKAGE.split(".")).glob("*.py"))
        return hash_value([self._summarize(read_module, path)[0] for path in paths])

    def _resolve_import(self, name: str) -> str:
        """Return the module that defines the imported dotted `name`."""
        if self._find_module(name):
            return name
        module, _, attribute = name.rpartition(".")
        if module == CONFIG_PACKAGE and (path := self._find_module(module)):
            for exported in self.list_imports(path):
                if exported.endswith(f".{attribute}"):
                    return exported.rpartition(".")[0]
        return module

    def _iter_module_code(self, module: str, path: Path) -> Iterable[tuple[str, str, list[str]]]:
        """Yield the label, hash and absolute imports of `module` and of each package above it."""
        is_config = f"{module}.".startswith(f"{CONFIG_PACKAGE}.")
        package = module if path.name == "__init__.py" else module.rpartition(".")[0]
        code_hash, imports = self._summarize(read_config_logic if is_config else read_module, path)
        yield module, code_hash, [resolve_name(name, package) for name in imports]
        while module := module.rpartition(".")[0]:
            # The config package only re-exports: `_resolve_import` follows the names in use.
            if module != CONFIG_PACKAGE and (init_path := self._find_module(module)):
                code_hash, imports = self._summarize(read_package, init_path)
                yield f"{module}/", code_hash, [resolve_name(name, module) for name in imports]

    def _hash_code(self, modules: tuple[str, ...], tables: tuple[str, ...] = ()) -> str:
        """Hash `modules`, the schemas of `tables`, and everything that they import from pidlr."""
        hashes: dict[str, str] = {}
        pending = list(modules)
        for table in tables:
            hashes[f"schema {table}"], imports = self._summarize(
                read_schema, self._find_module(SCHEMA_MODULE), table
            )
            pending += imports
        visited = set(INFRASTRUCTURE_MODULES)
        while pending:
            module = self._resolve_import(pending.pop())
            if module not in visited and (path := self._find_module(module)):
                visited.add(module)
                for label, code_hash, imports in self._iter_module_code(module, path):
                    hashes[label] = code_hash
                    pending += imports
        return hash_value({label: code_hash for label, code_hash in hashes.items() if code_hash})
