"""The plan of a run: built once from the config, then frozen for the jobs to read."""

import json
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Self

from pidlr.artifacts.keys import Fingerprints, hash_value
from pidlr.artifacts.local_imports import find_local_imports
from pidlr.config import Cluster, Compute
from pidlr.pipeline.artifact import Artifact, Scope
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, StageSpec
from pidlr.runtime.files import write_text

STATE_DIRECTORY = Path(".snakemake") / "pidlr"
PLAN_VARIABLE = "PIDLR_PLAN"


class ArtifactGraph(dict[ArtifactRef, Artifact]):
    """Artifacts by reference. Each comes after its dependencies."""

    def get_spec[S: StageSpec](self, ref: ArtifactRef, spec_class: type[S]) -> S:
        """Return the spec of the artifact `ref`, which must be an instance of `spec_class`."""
        spec = self[ref].spec
        assert isinstance(spec, spec_class), f"{ref.name} has no {spec_class.__name__}"
        return spec


class PlanBuilder:
    """Collects the artifacts that the planning functions add. Equal specs share one artifact."""

    def __init__(self) -> None:
        self.fingerprints = Fingerprints(STATE_DIRECTORY / "fingerprints.json")
        self.artifacts = ArtifactGraph()
        # An ordered set. Scopes compare equal across seeds, so each keeps its first seed.
        self.uses: dict[tuple[Scope, ArtifactRef], None] = {}

    def add(self, spec: StageSpec, scope: Scope, modules: Iterable[str] = ()) -> ArtifactRef:
        """Add the keyed artifact that `spec` describes, and return a reference to it.

        Args:
            spec: The settings and inputs of the job.
            scope: What this use of the artifact is for.
            modules: Modules that the stage imports by name at run time, such as a model's.
        """
        key = hash_value(spec.dump_identity())
        ref = ArtifactRef(f"{spec.get_stage()}/{key}")
        if ref not in self.artifacts:
            self.artifacts[ref] = Artifact(ref, key, spec, self._hash_code(spec, modules), scope)
        elif (scope, ref) not in self.uses:
            self.artifacts[ref].scope = self.artifacts[ref].scope.intersect_labels(scope)
        self.uses.setdefault((scope, ref))
        return ref

    def add_named_result(self, name: str, spec: StageSpec) -> None:
        """Add the result that `spec` describes as `results/<name>.*`, with no key in its path."""
        ref = ArtifactRef(name)
        key = hash_value(spec.dump_identity())
        self.artifacts[ref] = Artifact(ref, key, spec, self._hash_code(spec), Scope())

    def track_file(self, path: Path) -> ExternalFile:
        """Return the existing file at `path` with its current checksum."""
        return ExternalFile(path.absolute(), self.fingerprints.hash_file(path))

    def track_code(self, path: Path) -> ExternalFile:
        """Return the existing Python file at `path`, with the user's files that it imports."""
        paths = find_local_imports(path.absolute(), self.fingerprints.list_imports)
        return replace(self.track_file(path), imports=tuple(map(self.track_file, paths)))

    def list_code_imports(self, code: ExternalFile) -> list[str]:
        """Return the dotted names that `code` and its imported files import, for `add`."""
        return [*self.fingerprints.list_imports(file.path) for file in (code, *code.imports)]

    def _hash_code(self, spec: StageSpec, modules: Iterable[str] = ()) -> str:
        outputs = map(Path, [*spec.outputs, *spec.optional_outputs])
        tables = tuple(output.stem for output in outputs if output.suffix == ".parquet")
        return self.fingerprints.hash_code((type(spec).__module__, *modules), tables)


@dataclass
class Plan:
    """The artifacts of a run and how to compute them. `cluster` is None for a local run."""

    artifacts: ArtifactGraph
    compute: Compute
    cluster: Cluster | None = None

    def to_json(self) -> str:
        """Serialize the plan, with the fields of specs that are in no key."""
        artifacts = [
            {
                "name": artifact.ref.name,
                "key": artifact.key,
                "spec_class": f"{type(artifact.spec).__module__}:{type(artifact.spec).__name__}",
                "spec": artifact.spec.model_dump(mode="json"),
                "code_hash": artifact.code_hash,
                "scope": asdict(artifact.scope),
            }
            for artifact in self.artifacts.values()
        ]
        cluster = self.cluster and self.cluster.model_dump()
        return json.dumps(
            {"artifacts": artifacts, "compute": self.compute.model_dump(), "cluster": cluster}
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Rebuild a plan from the `text` that `to_json` returned."""
        saved = json.loads(text)
        artifacts = ArtifactGraph()
        for entry in saved["artifacts"]:
            ref = ArtifactRef(entry["name"])
            spec = resolve_name(entry["spec_class"]).model_validate(entry["spec"])
            scope = Scope(**entry["scope"])
            artifacts[ref] = Artifact(ref, entry["key"], spec, entry["code_hash"], scope)
        cluster = saved["cluster"] and Cluster(**saved["cluster"])
        return cls(artifacts, Compute(**saved["compute"]), cluster)

    def freeze(self) -> None:
        """Write the plan to a file, and point all processes started from now on at it."""
        text = self.to_json()
        path = STATE_DIRECTORY / "plans" / f"{hash_value(text)}.json"
        write_text(path, text)
        os.environ[PLAN_VARIABLE] = str(path.absolute())
        # Jobs use this Python even if its environment was never activated, and import nothing
        # from the user's working directory.
        os.environ["PYTHONSAFEPATH"] = "1"
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])

    @classmethod
    def load_frozen(cls) -> Self:
        """Load the plan that the run's main process froze."""
        return cls.from_json(Path(os.environ[PLAN_VARIABLE]).read_text(encoding="utf-8"))
