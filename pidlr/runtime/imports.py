"""Keeping libraries from importing an optional dependency that pidlr does not use."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class _RejectingFinder:
    def __init__(self, package: str) -> None:
        self._package = package

    def find_spec(self, name: str, *arguments: object) -> None:
        """Raise the error of a missing package for the rejected `name`, and pass on any other."""
        if name == self._package:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextmanager
def hide_package(package: str) -> Iterator[None]:
    """Make a first import of `package` fail inside the context, as if it were not installed."""
    finder = _RejectingFinder(package)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
