"""Importing a class or function by name, from a package or from a user's file."""

import sys
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from pidlr.errors import UserError

# The entry that `_set_import_directory` has appended to `sys.path`, if any.
_import_directories: list[str] = []


def _is_imported_from(name: str, module: ModuleType, directory: str) -> bool:
    stem = f"{directory}/{name.partition('.')[0]}"
    spec = getattr(module, "__dict__", {}).get("__spec__")
    locations = spec and (spec.submodule_search_locations or [spec.origin])
    return any(f"{path}/".startswith((f"{stem}/", f"{stem}.py/")) for path in locations or [])


def _set_import_directory(directory: str) -> None:
    """Make the modules in `directory` importable, instead of those of the previous call.

    `directory` comes last in `sys.path`, so that a user's file cannot shadow a library.
    """
    for previous in _import_directories:
        names = [
            name
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] != "pidlr" and _is_imported_from(name, module, previous)
        ]
        for name in names:
            del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry != previous]
    _import_directories[:] = [] if directory in sys.path else [directory]
    sys.path += _import_directories
    invalidate_caches()


def load_file_attribute(path: Path, name: str) -> Any:
    """Run the Python file at `path`, and return what it defines as `name`, or None.

    The file may import the modules and packages in its own directory.
    """
    _set_import_directory(str(path.absolute().parent))
    spec = spec_from_file_location(f"pidlr_custom_{name}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return getattr(module, name, None)


def load_model_class(source: str) -> Any:
    """Import the class that `source` names, as `package.module:Class` or `file.py:Class`."""
    location, _, class_name = source.rpartition(":")
    if not location.endswith(".py"):
        return getattr(import_module(location), class_name)
    model_class = load_file_attribute(Path(location), class_name)
    if not hasattr(model_class, "Config"):
        raise UserError(
            f"{location} has no class {class_name} that extends pidlr's Model or LlmMethod"
        )
    return model_class
