"""A pretrained tokenizer or its weights, which stay in their directory or in the Hub's cache."""

from pathlib import Path
from typing import Annotated, ClassVar

from pidlr.config.key_settings import OmitFromKeyIf
from pidlr.llm.hub import ModelPart, fetch_pretrained, list_local_files
from pidlr.pipeline.hub_token import read_token
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, NotInKey, StageSpec


class PretrainedSpec(StageSpec):
    """A Hub model is keyed by `backbone` and `revision`, and a local one by its `files`."""

    outputs = ("location.json",)
    part: ClassVar[ModelPart]

    backbone: Annotated[str | None, OmitFromKeyIf(None)] = None
    revision: Annotated[str | None, OmitFromKeyIf(None)] = None
    files: dict[str, ExternalFile]
    name_or_path: Annotated[str, NotInKey]
    config_key: Annotated[str, NotInKey]  # the setting that names the model, for error messages


def _fetch_part(spec: PretrainedSpec, revision: str | None) -> Path:
    return fetch_pretrained(
        spec.name_or_path, revision or "", spec.part, spec.config_key, read_token()
    )


def write_location(spec: PretrainedSpec, job: Job, commit: str | None = None) -> None:
    """Fetch the files that `spec` names, and write their location as the output of `job`.

    `commit` replaces the revision of `spec`.
    """
    directory = _fetch_part(spec, commit or spec.revision)
    # The Hub's cache names the directory after the commit that the revision resolved to.
    commit = directory.name if spec.backbone else None
    paths = list_local_files(directory, spec.part, spec.config_key)
    size = sum(path.stat().st_size for path in paths)
    job.write_json("location", {"folder": str(directory), "commit": commit, "bytes": size})


def locate_pretrained(job: Job, ref: ArtifactRef) -> Path:
    """Return the directory of `ref`, a tokenizer or weights input of `job`.

    The network is used only if the files have been removed from the Hub's cache.
    """
    spec = job.artifacts.get_spec(ref, PretrainedSpec)
    location = job.read_json(ref, "location")
    if spec.backbone and Path(location["folder"]).is_dir():
        return Path(location["folder"])
    return _fetch_part(spec, location["commit"])
