"""Download a source's files. They are not outputs of the rule, so Snakemake never deletes them."""

from pathlib import Path
from typing import Annotated

from pidlr.config import Download
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ExternalFile, NotInKey, StageSpec
lazy from pidlr.data.download import download_files


class DownloadSpec(StageSpec):
    """Keyed by the declared checksums of `files`, wherever they come from."""

    files: dict[str, ExternalFile]
    origin: Annotated[Download, NotInKey]
    directory: Annotated[Path, NotInKey]


def run(spec: DownloadSpec, job: Job) -> None:
    """Download the files of `spec` that are missing, and verify all. `job` writes no file."""
    names = [file.path.relative_to(spec.directory).as_posix() for file in spec.files.values()]
    download_files(spec.origin, spec.directory, names)
