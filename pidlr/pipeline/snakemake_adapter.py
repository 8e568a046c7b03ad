"""The use of Snakemake's Python internals. `pyproject.toml` pins the version that they match."""

import logging
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from snakemake.cli import parse_config
from snakemake.common.configfile import load_configfile
from snakemake.exceptions import WorkflowError
from snakemake.io import ancient
from snakemake.logging import logger
from snakemake.settings.enums import Quietness, RerunTrigger
from snakemake.workflow import Workflow
from snakemake_interface_logger_plugins.common import LogEvent

from pidlr.config import Cluster
from pidlr.config.settings import merge_configs, parse_nulls, require_known
from pidlr.errors import UserError
from pidlr.pipeline.artifact import Artifact
from pidlr.pipeline.hub_token import hide_token
from pidlr.pipeline.plan import Plan
from pidlr.pipeline.planning.targets import Planner
from pidlr.pipeline.records import Records
from pidlr.pipeline.resources import count_threads, count_usable_cores, get_free_memory_mb
from pidlr.pipeline.spec import RESULTS_DIRECTORY, ArtifactRef
lazy from pidlr.pipeline.slurm_executor import SlurmExecutor  # needs the extra `slurm`

ROUTINE_MESSAGES = re.compile(
    "Select jobs to execute|Execute |Assuming unrestricted|Config file .* is extended|Using shell"
    "|Provided (cores|resources)|Rules claiming more threads|Conda environments: ignored"
    r"|RuleException:\s+CalledProcessError.*\s.* exit status 1\.$"  # the job has logged the cause
)


def load_config_values(paths: Iterable[Path], entries: list[str]) -> dict[str, object]:
    """Merge the config files at `paths` and the `--config` `entries`, as a run does."""
    try:
        return merge_configs(*map(load_configfile, paths), parse_nulls(parse_config(entries)))
    except (WorkflowError, ValueError) as error:
        raise UserError(error) from None


def is_main_process(workflow: Workflow) -> bool:
    """Return whether `workflow` is that of the user's command, and not of a cluster job."""
    return workflow.is_main_process


def is_directory_locked() -> bool:
    """Return whether a run, live or killed, has locked the working directory."""
    return any(Path(".snakemake/locks").glob("*"))


@contextmanager
def _exit_on_user_error() -> Iterator[None]:
    """Print the message and exit, where Snakemake would print a traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


class SnakemakeAdapter:
    """Answers the rules' questions from the plan, and applies the records to Snakemake's DAG.

    The main process plans the run. In a cluster job, Snakemake reads the frozen plan and no config.

    Args:
        workflow: The Snakefile's `workflow`.
        config: The Snakefile's `config`.
    """

    def __init__(self, workflow: Workflow, config: Mapping[str, object]) -> None:
        self._workflow = workflow
        self._planner: Planner | None = None
        self._refs_by_key: dict[str, ArtifactRef] = {}
        self._checkpoint_times: dict[ArtifactRef, list[int]] = {}
        logger.addFilter(self._filter_log_record)
        if workflow.is_main_process:
            hide_token()
            workflow.config_settings.configfiles = []  # or each cluster job would read them again
            overrides = parse_nulls(workflow.config_settings.config)
            with _exit_on_user_error():
                self._planner = Planner(merge_configs(config, overrides))

    @cached_property
    def plan(self) -> Plan:
        """The plan. It is not available while the Snakefile is parsed: no executor is set yet."""
        if not self._planner:
            return Plan.load_frozen()
        plan = self._planner.get_plan(on_cluster=self._workflow.non_local_exec)
        if plan.cluster:
            self._install_slurm_executor(plan.cluster)
        else:
            self._limit_local_resources(plan)
        return plan

    @cached_property
    def _records(self) -> Records:
        settings = self._workflow.dag_settings
        forced = [*settings.forcerun, *(settings.targets if settings.forcetargets else [])]
        track_code = RerunTrigger.CODE in self._workflow.rerun_triggers
        return Records(self.plan.artifacts, track_code, forced)

    def get_experiment_pattern(self) -> str:
        """Return a regular expression for the names of the config's experiments."""
        names = self._planner.experiment_names if self._planner else []
        return "|".join(map(re.escape, names)) or "(?!)"

    def list_default_targets(self) -> list[str]:
        """Return the files that a run without targets builds."""
        if not self._planner:
            return []
        return [self._result_paths[name][0] for name in self._planner.list_default_targets()]

    def find_artifact(self, wildcards: Mapping[str, str], rule_name: str = "") -> Artifact:
        """Return the artifact of the job with `wildcards`, and plan it first if necessary.

        `rule_name` identifies a job that has no wildcards.
        """
        with _exit_on_user_error():
            if key := wildcards.get("key"):
                return self._find_by_key(key)
            name = wildcards.get("name") or Path(self._workflow.get_rule(rule_name).output[0]).stem
            return self._find_named_result(name)

    def get_input_paths(self, artifact: Artifact, refs: Iterable[ArtifactRef]) -> list[str]:
        """Return the files of `refs` as inputs of the job for `artifact`.

        The records override modification times: a stale `artifact` is forced to run, and the
        files of a reusable input are marked as `ancient`.
        """
        if not self._planner:
            return [*self.plan.artifacts[ref].output_paths for ref in refs]
        if self._records.is_stale(artifact.ref):
            self._workflow.dag.forcefiles.update(artifact.output_paths)
        return [
            ancient(path) if self._records.is_reusable(ref) else path
            for ref in dict.fromkeys(refs)
            for path in self.plan.artifacts[ref].output_paths
        ]

    def extend_retries(self, artifact: Artifact, attempt: int) -> None:
        """Allow `artifact` more attempts if the one before `attempt` saved a checkpoint.

        A job can then span any number of time limits, while a job that makes no progress
        fails after `--retries` retries. A fixed `retries:` directive cannot express that.
        """
        if not self._planner:
            return
        times = [path.stat().st_mtime_ns for path in artifact.ref.directory.glob("checkpoint-*")]
        if attempt > 1 and times != self._checkpoint_times.get(artifact.ref):
            rule = self._workflow.get_rule(artifact.stage)
            retries = self._workflow.execution_settings.retries
            rule.restart_times = max(rule.restart_times, attempt - 1 + retries)
        self._checkpoint_times[artifact.ref] = times

    def get_unknown_target_pattern(self) -> str:
        """Return a regular expression for every path that is neither an artifact nor a result."""
        paths = [*paths for paths in self._result_paths.values()]
        results = "|".join(f"{re.escape(path)}$" for path in paths)
        return f"(?!{RESULTS_DIRECTORY}/artifacts/|{results}).+"

    def reject_target(self, wildcards: Mapping[str, str]) -> None:
        """Exit with the list of valid targets, of which `wildcards["target"]` is none."""
        with _exit_on_user_error():
            known = [paths[0] for paths in self._result_paths.values()]
            require_known("target", wildcards["target"], known)

    def freeze_plan(self) -> None:
        """Freeze the plan for the jobs of this run."""
        with _exit_on_user_error():
            self.plan.freeze()

    def disable_output_backups(self) -> None:
        """Leave an `update` output as it is when its job fails, since the job is atomic.

        Snakemake would delete it and restore a copy, which loses what a server wrote meanwhile.
        """
        self._workflow.persistence.backup_output = lambda path: None
        self._workflow.persistence.restore_output = lambda path: True

    def print_table2(self) -> None:
        """Print table2.md if this run rebuilt it."""
        table2 = ArtifactRef("table2")
        records_now = Records(self.plan.artifacts, self._records.track_code)
        if records_now.is_current(table2) and not self._records.is_current(table2):
            print("\n" + (RESULTS_DIRECTORY / "table2.md").read_text(encoding="utf-8"))

    @property
    def _result_paths(self) -> dict[str, list[str]]:
        """The outputs of each named result, from the rules that have been parsed."""
        experiments = self._planner.experiment_names if self._planner else []
        paths: dict[str, list[str]] = {}
        for rule in self._workflow.rules:
            if rule.output and not rule.wildcard_names:
                paths[Path(rule.output[0]).stem] = list(map(str, rule.output))
            elif set(rule.wildcard_names) == {"name"}:
                for name in experiments:
                    paths[name] = [output.apply_wildcards({"name": name}) for output in rule.output]
        return paths

    @property
    def _requested_results(self) -> set[str]:
        return {Path(target).stem for target in self._workflow.dag_settings.targets}

    def _find_named_result(self, name: str) -> Artifact:
        if self._planner and ArtifactRef(name) not in self.plan.artifacts:
            self._planner.plan_target(name, self._records, self._requested_results)
        return self.plan.artifacts[ArtifactRef(name)]

    def _find_by_key(self, key: str) -> Artifact:
        """Look up `key` alone, since input functions are not told the rule. It covers the stage."""
        if key not in self._refs_by_key:
            self._index_keys()
        if key not in self._refs_by_key and self._planner:
            self._planner.plan_all_targets(self._records, self._requested_results)
            self._index_keys()
        if key not in self._refs_by_key:
            raise UserError(
                f"The current config has no artifact with the key {key}. See results/artifacts.csv."
            )
        return self.plan.artifacts[self._refs_by_key[key]]

    def _index_keys(self) -> None:
        self._refs_by_key = {artifact.key: ref for ref, artifact in self.plan.artifacts.items()}

    def _install_slurm_executor(self, cluster: Cluster) -> None:
        """Replace the SLURM plugin's executor. This must precede the scheduler's creation."""
        plugin = self._workflow.executor_plugin
        if plugin.name == "slurm":
            if not shutil.which("sbatch"):
                raise UserError("The SLURM profile needs sbatch on PATH. Run it on a login node.")
            SlurmExecutor.cluster = cluster
            plugin.executor = SlurmExecutor

    def _limit_local_resources(self, plan: Plan) -> None:
        """Keep to this machine's cores and memory, and give its GPU to one job at a time.

        This must precede the scheduler's creation, since it ignores resources registered later.
        """
        workflow = self._workflow
        max_threads = max(count_threads(plan, artifact) for artifact in plan.artifacts.values())
        cores = min(workflow.resource_settings.cores or 1, max(count_usable_cores(), max_threads))
        workflow.register_resource("_cores", cores)
        llm_slots = 1 if shutil.which("nvidia-smi") else cores
        for name, limit in {"mem_mb": get_free_memory_mb(), "llm_slots": llm_slots}.items():
            if name not in workflow.global_resources:  # `--resources` takes precedence
                workflow.register_resource(name, limit)

    def _filter_log_record(self, record: logging.LogRecord) -> bool:
        """Drop routine messages, and print one line for a failed job or a job of a dry run.

        The default profile hides the events of jobs, so such a record is made a plain message.
        """
        fields = vars(record)
        if fields.get("event") == LogEvent.JOB_ERROR:
            cause = (fields["rule_msg"] or "").partition("For further error details")[0].strip()
            record.msg = f"{record.msg}. {cause} See {', '.join(fields['log'])}"
            fields["event"] = None
        elif (
            fields.get("event") == LogEvent.JOB_INFO and self._workflow.dryrun and fields["output"]
        ):
            artifact = self.find_artifact(fields["wildcards"], fields["rule_name"])
            reason = self._records.explain_outdated(artifact.ref) or _remove_file_lists(
                fields["reason"]
            )
            record.msg = fields["reason"] = f"{artifact.title}: {reason}"
            if Quietness.RULES in (self._workflow.output_settings.quiet or ()):
                fields["event"] = None
        return not ROUTINE_MESSAGES.match(str(record.msg))


def _remove_file_lists(reason: str) -> str:
    """Remove the lists of files from Snakemake's `reason` for running a job."""
    return "; ".join(part.partition(":")[0] for part in reason.lower().split("; "))
