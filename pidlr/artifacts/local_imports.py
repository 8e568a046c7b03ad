"""The user's own files that a Python file imports, found without running it."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from pidlr.errors import UserError


def _iter_module_files(directory: Path, dotted_name: str) -> Iterator[Path]:
    """Yield the files in `directory` that an import of `dotted_name` would run."""
    for part in dotted_name.split("."):
        yield from filter(
            Path.is_file, [directory / part / "__init__.py", directory / f"{part}.py"]
        )
        directory /= part


def find_local_imports(path: Path, list_imports: Callable[[Path], list[str]]) -> list[Path]:
    """Return the files that `path` imports, directly or not, from its directory or PYTHONPATH.

    `list_imports` returns the dotted names in a file's import statements.
    """
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    roots = [path.parent, *(Path(entry).absolute() for entry in entries)]
    files = [path]
    for file in files:  # grows during the loop
        try:
            names = list_imports(file)
        except SyntaxError as error:
            raise UserError(f"{file}, line {error.lineno}: {error.msg}") from None
        for name in names:
            level = len(name) - len(name.lstrip("."))
            if name.partition(".")[0] == "pidlr":  # it is in the code hash
                continue
            for root in file.parents[level - 1 : level] if level else roots:
                files += [
                    found for found in _iter_module_files(root, name[level:]) if found not in files
                ]
    return files[1:]
