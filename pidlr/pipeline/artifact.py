"""An artifact: the output of one stage for one spec."""

from dataclasses import dataclass, fields, replace
from dataclasses import field as dataclass_field
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from pidlr.config import Task
from pidlr.pipeline.spec import RESULTS_DIRECTORY, ArtifactRef, StageSpec, iter_references

RECORD_FILE = "settings.json"
type Purpose = Literal["tuning", "scoring", "weighting"]


@dataclass(frozen=True)
class Scope:
    """What an artifact is used for. It labels jobs and rows of `artifacts.csv`, and is in no key.

    `purpose` tells the instances for fine-tuning ("tuning") from those for evaluation ("scoring")
    and for fitting the blend ("weighting").
    """

    dataset: str = ""
    task: Task | None = None
    model: str = ""
    purpose: Purpose | None = None
    seed: int = dataclass_field(default=0, compare=False)
    point: str = ""  # the only point of an experiment that uses the artifact

    def __str__(self) -> str:
        point = self.point and f"({self.point})"
        return " ".join(filter(None, [self.dataset, self.task, self.model, self.purpose, point]))

    def get_task(self) -> Task:
        """Return `task`, which must be set."""
        assert self.task, f"the scope '{self}' has no task"
        return self.task

    def intersect_labels(self, other: Scope) -> Self:
        """Return this scope without the labels in which `other` differs."""
        labels = [label for label in fields(self) if label.compare]
        return replace(
            self,
            **{
                label.name: label.default  # type: ignore[arg-type]
                for label in labels
                if getattr(self, label.name) != getattr(other, label.name)
            },
        )


def get_record_path(ref: ArtifactRef) -> Path:
    """Return the path of the record that marks the artifact `ref` as complete."""
    if ref.is_named_result:
        return RESULTS_DIRECTORY / ".made" / f"{ref.name}.json"
    return ref.directory / RECORD_FILE


@dataclass
class Artifact:
    """A node of the plan. `scope` holds the labels that all of its uses have in common."""

    ref: ArtifactRef
    key: str
    spec: StageSpec
    code_hash: str
    scope: Scope

    @property
    def stage(self) -> str:
        """The name of its stage and rule."""
        return self.spec.get_stage()

    @property
    def title(self) -> str:
        """Its label in logs and dry runs, such as `adapter lastfm pairwise pidlr`."""
        return self.ref.name if self.ref.is_named_result else f"{self.stage} {self.scope}".strip()

    @cached_property
    def dependencies(self) -> list[ArtifactRef]:
        """The artifacts that its job may read."""
        return list(dict.fromkeys(iter_references(self.spec)))

    @cached_property
    def output_paths(self) -> list[str]:
        """The outputs of its rule. Those of a keyed artifact end with the record."""
        names = [output.format(name=self.ref.name) for output in self.spec.outputs]
        if not self.ref.is_named_result:
            names.append(RECORD_FILE)
        return [(self.ref.directory / name).as_posix() for name in names]
