"""Data sets and their instances."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pidlr.config import CANDIDATE_COUNTS, Config, Download, Protocol, TableLayout, TablesSource
from pidlr.data.sources import get_source_directory, get_source_files
from pidlr.errors import UserError
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.sources import is_own_data
from pidlr.pipeline.spec import ArtifactRef, ExternalFile
from pidlr.pipeline.stages.dataset import BASE_LAYOUT, DatasetSpec
from pidlr.pipeline.stages.download import DownloadSpec
from pidlr.pipeline.stages.instances import InstancesSpec, SplitLimits


def list_task_scopes(config: Config) -> list[Scope]:
    """Return a scope for each data set and task of `config`."""
    return [
        Scope(dataset, task, seed=config.seed)
        for dataset in config.datasets
        for task in config.tasks
    ]


def _build_download_spec(
    dataset: str, origin: Download, directory: Path, paths: dict[str, Path]
) -> DownloadSpec:
    """Describe `paths` by their declared checksums, so that they need not exist yet."""
    files = {}
    for role, path in paths.items():
        name = path.relative_to(directory).as_posix()
        if name not in origin.files:
            raise UserError(f"sources.{dataset}.download.files lacks {name}")
        files[role] = ExternalFile(path.absolute(), origin.files[name])
    return DownloadSpec(files=files, origin=origin, directory=directory.absolute())


def resolve_protocol(config: Config, dataset: str) -> Protocol:
    """Return the protocol of `dataset` in `config`, with `ties: auto` resolved."""
    if config.protocol.ties != "auto":
        return config.protocol
    ties = "group" if is_own_data(config, dataset) else "shuffle"
    return config.protocol.model_copy(update={"ties": ties})


def plan_dataset(plan: PlanBuilder, config: Config, scope: Scope) -> ArtifactRef:
    """Add the data set of `scope` in `config` to `plan`."""
    scope = Scope(scope.dataset, seed=scope.seed)
    source = config.sources[scope.dataset]
    paths = get_source_files(source, config.downloads)
    download = None
    if not isinstance(source, TablesSource) and source.download:
        directory = get_source_directory(source, config.downloads)
        download_spec = _build_download_spec(scope.dataset, source.download, directory, paths)
        download = plan.add(download_spec, scope)
        files = download_spec.files
    elif missing := [path for path in paths.values() if not path.is_file()]:
        raise UserError(f"sources.{scope.dataset}: there is no file {missing[0].absolute()}")
    else:
        files = {role: plan.track_file(path) for role, path in paths.items()}
    spec = DatasetSpec(
        download=download,
        files=files,
        format=source.format,
        filters=source,
        layout=source if isinstance(source, TableLayout) else BASE_LAYOUT,
        protocol=resolve_protocol(config, scope.dataset),
        seed=config.data_seed,
    )
    return plan.add(spec, scope)


def plan_instances(
    plan: PlanBuilder,
    config: Config,
    scope: Scope,
    limits: SplitLimits,
    candidates: int,
    latest: int | None = None,
) -> ArtifactRef:
    """Add instances of the data set of `scope` in `config` to `plan`.

    `limits` has the maximum number for each split, and each instance has `candidates` candidates.
    With `latest`, training targets are among that many of each user's latest training items.
    """
    is_scoring = scope.purpose == "scoring"
    negatives: Literal["uniform", "popular", "new"] = "uniform"
    if is_scoring:
        is_cold_start = config.protocol.new_items and config.evaluation.split == "test"
        negatives = "new" if is_cold_start else config.evaluation.negatives
    spec = InstancesSpec(
        dataset=plan_dataset(plan, config, scope),
        limits=limits,
        candidates=candidates,
        for_tuning=not is_scoring,
        negatives=negatives,
        latest=latest,
        history_length=config.history_length,
        seed=config.data_seed,
    )
    return plan.add(spec, scope)


def plan_evaluation_instances(
    plan: PlanBuilder, config: Config, scope: Scope, limit: int | None = None
) -> ArtifactRef:
    """Add to `plan` the first `limit` instances that `config` evaluates the task of `scope` on."""
    scope = replace(scope, purpose="scoring")
    limits: SplitLimits = {config.evaluation.split: limit}
    return plan_instances(plan, config, scope, limits, CANDIDATE_COUNTS[scope.get_task()])
