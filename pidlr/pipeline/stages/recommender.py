"""`results/recommender/`: a copy of the export, which the user may move."""

from pidlr.errors import UserError
from pidlr.pipeline.job import Job
from pidlr.pipeline.spec import RESULTS_DIRECTORY, ArtifactRef, StageSpec
lazy from pidlr.serving.export_format import Export, lock_directory

OUTPUT_DIRECTORY = RESULTS_DIRECTORY / "recommender"


class RecommenderSpec(StageSpec):
    """The output is a directory, which is updated in place and keeps its other files."""

    outputs = ("recommender",)

    export: ArtifactRef

    def has_damaged_outputs(self) -> bool:
        """Return whether the directory fails the checks of `Recommender.load`."""
        try:
            Export.read_directory(OUTPUT_DIRECTORY)
        except UserError:
            return True
        return False


def run(spec: RecommenderSpec, job: Job) -> None:
    """Copy the files of `spec.export` as the output of `job`."""
    export = Export.read_directory(spec.export.directory)
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with lock_directory(OUTPUT_DIRECTORY):
        export.write_directory(OUTPUT_DIRECTORY)
