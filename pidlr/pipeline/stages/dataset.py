"""Build a data set's tables from its source files."""

from typing import Annotated

from pidlr.config import Filters, Protocol, TableLayout
from pidlr.config.key_settings import JsonObject, OmitFromKeyIf, dump_key_settings
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import ArtifactRef, ExternalFile, StageSpec
from pidlr.pipeline.stages import download
lazy from pidlr.data.dataset import DatasetSettings, build_dataset
lazy from pidlr.data.statistics import compute_statistics
lazy from pidlr.runtime.progress import logger

# Written out, so that a change of a default in the config changes the key.
BASE_FILTERS = Filters(min_rating=None, k_core=None, repeats="first")
BASE_LAYOUT = TableLayout(columns={}, item_columns={}, attributes=None, encoding="utf-8")
BASE_PROTOCOL = Protocol(split="user", ties="shuffle", cases=None, new_items=0, graph="real")


class DatasetSpec(StageSpec):
    """A source's files, and how they are read, filtered and split."""

    outputs = ("interactions.parquet", "items.parquet", "triples.parquet", "statistics.json")
    optional_outputs = ("dismissed.parquet", "candidates.parquet")

    download: ArtifactRef | None
    files: dict[str, ExternalFile]
    format: str
    filters: Annotated[Filters, OmitFromKeyIf(BASE_FILTERS)]
    layout: Annotated[TableLayout, OmitFromKeyIf(BASE_LAYOUT)]
    protocol: Annotated[Protocol, OmitFromKeyIf(BASE_PROTOCOL)]
    seed: int

    def dump_settings(self) -> JsonObject:
        """Return the settings with `filters` and `layout` flattened, as a source declares them."""
        settings = super().dump_settings()
        for section in (settings.pop("filters", None), settings.pop("layout", None)):
            if isinstance(section, dict):
                settings |= section
        return settings | {"sample": dump_key_settings(self.filters.sample)}


def run(spec: DatasetSpec, job: Job) -> None:
    """Read the files of `spec`, and write the tables and statistics as the outputs of `job`."""
    if spec.download:  # the download directory may have been emptied since that job ran
        download.run(job.artifacts.get_spec(spec.download, download.DownloadSpec), job)
    paths = {role: file.get_verified_path() for role, file in spec.files.items()}
    sections = spec.model_dump(include={"filters", "layout"})
    settings = DatasetSettings(
        **sections["filters"],
        **sections["layout"],
        format=spec.format,
        protocol=spec.protocol,
        seed=spec.seed,
    )
    dataset = build_dataset(paths, settings)
    for line in dataset.format_report():
        logger.info("%s", line)
    if dataset.dismissed:
        job.write_table("dismissed", dataset.dismissed)
    if dataset.candidates:
        job.write_table("candidates", dataset.candidates)
    job.write_table("interactions", dataset.interactions)
    job.write_table("items", dataset.items)
    job.write_table("triples", dataset.triples)
    counts = list(compute_statistics(dataset).items())
    job.write_json("statistics", {"counts": counts, **dataset.dropped})
