"""From a config to a plan. Results other than the main tables are planned only on request."""

from collections.abc import Callable, Collection, Mapping

from pidlr.config import Config
from pidlr.config.settings import require_known, validate_settings
from pidlr.errors import UserError
from pidlr.models.registry import MODEL_REGISTRY
from pidlr.pipeline.plan import Plan, PlanBuilder
from pidlr.pipeline.planning.doctor import plan_doctor
from pidlr.pipeline.planning.experiments import (
    HINT_MODEL_SUFFIX,
    plan_experiment,
    plan_tuned_settings,
)
from pidlr.pipeline.planning.models import get_custom_sources, validate_names
from pidlr.pipeline.planning.reports import (
    plan_figure5,
    plan_hint_quality,
    plan_prompt_lengths,
    plan_report,
)
from pidlr.pipeline.planning.serving import has_reranker, plan_recommendations, plan_recommender
from pidlr.pipeline.planning.tables import plan_main_tables
from pidlr.pipeline.records import Records, read_record
from pidlr.pipeline.spec import ArtifactRef

REPORT_TARGET = "report"
TUNED_TARGET = "tuned"
TARGET_PLANNERS: dict[str, Callable[[PlanBuilder, Config], None]] = {
    "doctor": plan_doctor,
    "figure5": plan_figure5,
    "hint_quality": plan_hint_quality,
    "prompt_lengths": plan_prompt_lengths,
    "recommender": plan_recommender,
    "recommendations": plan_recommendations,
    TUNED_TARGET: plan_tuned_settings,
}


class Planner:
    """Validates the config `values` and plans its main tables. `artifacts` grows on request."""

    def __init__(self, values: Mapping[str, object]) -> None:
        self.config = validate_settings(Config, values)
        self._builder = PlanBuilder()
        self.artifacts = self._builder.artifacts
        validate_names(self._builder, self.config)
        for dataset, models in self.config.tuned.items():
            require_known("tuned", dataset, list(self.config.sources))
            for model in models:
                require_known(
                    f"tuned.{dataset}", model, [*MODEL_REGISTRY, *get_custom_sources(self.config)]
                )
        plan_main_tables(self._builder, self.config)
        self._builder.fingerprints.save()
        for name in self.config.experiments:
            is_taken = (
                name in (*TARGET_PLANNERS, REPORT_TARGET, "table2_catalogue")
                or ArtifactRef(name) in self.artifacts
            )
            if is_taken or name.endswith(HINT_MODEL_SUFFIX):
                raise UserError(f"experiments.{name}: another result has that name")

    @property
    def experiment_names(self) -> list[str]:
        """The name of each experiment, with and without `HINT_MODEL_SUFFIX`."""
        suffixes = ("", HINT_MODEL_SUFFIX)
        return [name + suffix for name in self.config.experiments for suffix in suffixes]

    def list_default_targets(self) -> list[str]:
        """Return the results that a run without targets builds."""
        targets = ["table2"]
        if self.config.recommender.export:
            targets += [REPORT_TARGET, "recommender"]
            if not has_reranker(self.config):  # an LLM takes seconds for each user
                targets.append("recommendations")
        return targets

    def get_plan(self, on_cluster: bool = False) -> Plan:
        """Return the plan, which shares `artifacts`. With `on_cluster`, each GPU gets a process."""
        compute = self.config.compute
        if not on_cluster:
            return Plan(self.artifacts, compute)
        if self.config.llm.quantization == "int8" and self.config.cluster.gpus:
            raise UserError("llm.quantization: int8 runs only on CPUs. Set cluster.gpus to 0.")
        processes = max(compute.processes, self.config.cluster.gpus)
        compute = compute.model_copy(update={"processes": processes})
        return Plan(self.artifacts, compute, self.config.cluster)

    def plan_target(
        self, name: str, records: Records | None = None, requested: Collection[str] = ()
    ) -> ArtifactRef:
        """Plan the result `name`, unless it is planned already.

        The report shows the other results that are in `requested`, or current by `records`.
        """
        ref = ArtifactRef(name)
        if ref in self.artifacts:
            return ref
        if name in TARGET_PLANNERS:
            TARGET_PLANNERS[name](self._builder, self.config)
        elif name in self.experiment_names:
            plan_experiment(self._builder, self.config, name)
        elif name == REPORT_TARGET:
            results = self._plan_reported_results(records or Records(self.artifacts), requested)
            plan_report(self._builder, self.config, results)
        else:
            raise UserError(f"The current config has no result {name}.")
        self._builder.fingerprints.save()
        return ref

    def plan_all_targets(
        self, records: Records | None = None, requested: Collection[str] = ()
    ) -> None:
        """Plan every result, passing `records` and `requested` to `plan_target`.

        An experiment with `HINT_MODEL_SUFFIX` counts only once it has been built.
        """
        for name in [*TARGET_PLANNERS, REPORT_TARGET, *self.experiment_names]:
            is_required = not name.endswith(HINT_MODEL_SUFFIX) or read_record(ArtifactRef(name))
            if is_required and name != TUNED_TARGET:  # which has no artifacts of its own
                self.plan_target(name, records, requested)

    def _plan_reported_results(
        self, records: Records, requested: Collection[str]
    ) -> list[ArtifactRef]:
        results = []
        for name in ["figure5", *self.experiment_names, "hint_quality", "prompt_lengths"]:
            if name in requested or read_record(ArtifactRef(name)):
                ref = self.plan_target(name)
                if name in requested or (records.has_outputs(ref) and records.is_current(ref)):
                    results.append(ref)
        return results
