"""The metrics that the user's files define."""

from pathlib import Path

from pidlr.config import Config
from pidlr.errors import UserError
from pidlr.pipeline.artifact import Scope
from pidlr.pipeline.plan import PlanBuilder
from pidlr.pipeline.planning.data import plan_dataset, plan_evaluation_instances
from pidlr.pipeline.spec import ArtifactRef
from pidlr.pipeline.stages.custom_metric import CustomMetricSpec
lazy from pidlr.evaluation.experiment import EXPERIMENT_COLUMNS, SEARCH_COLUMNS


def plan_custom_metrics(
    plan: PlanBuilder,
    config: Config,
    scope: Scope,
    predictions: ArtifactRef,
    ranks: ArtifactRef | None,
) -> dict[str, ArtifactRef]:
    """Add to `plan` each custom metric of `config`, on the `predictions` and `ranks` of `scope`."""
    metrics = {}
    for name, source in config.custom_metrics.items():
        location, _, function = source.rpartition(":")
        if name in (*EXPERIMENT_COLUMNS, *SEARCH_COLUMNS, "interval", "costs"):
            raise UserError(f"custom_metrics.{name}: a built-in column has that name")
        if not (path := Path(location).expanduser().absolute()).is_file():
            raise UserError(f"custom_metrics.{name}: there is no file {path}")
        spec = CustomMetricSpec(
            dataset=plan_dataset(plan, config, scope),
            instances=plan_evaluation_instances(plan, config, scope),
            predictions=predictions,
            ranks=ranks,
            code=plan.track_code(path),
            function=function,
        )
        metrics[name] = plan.add(spec, scope, plan.list_code_imports(spec.code))
    return metrics
