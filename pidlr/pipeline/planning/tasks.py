"""Config sections that have one value for each task."""

from typing import Protocol

from pidlr.config import Task


class PerTask[T](Protocol):
    """A config section with the keys `pairwise` and `listwise`."""

    @property
    def pairwise(self) -> T:
        """The value for the pair-wise task."""

    @property
    def listwise(self) -> T:
        """The value for the list-wise task."""


def get_task_value[T](section: PerTask[T], task: Task) -> T:
    """Return the value that `section` has for `task`."""
    return section.pairwise if task == "pairwise" else section.listwise
