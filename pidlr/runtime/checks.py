"""The result of one check of `pidlr doctor`."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Check:
    """The `status` of the check `name`, and its `detail` for the user."""

    status: Literal["ok", "skipped", "FAILED"]
    name: str
    detail: str

    def __str__(self) -> str:
        return f"{self.status:8}{self.name}: {self.detail}"
