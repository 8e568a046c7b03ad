"""`pidlr clean`: list or delete the artifacts that the config does not use."""

import os
import shutil
from argparse import Namespace
from pathlib import Path

from tqdm import tqdm

from pidlr.commands.configs import get_config_entries, get_config_files
from pidlr.errors import UserError
from pidlr.pipeline.plan import ArtifactGraph
from pidlr.pipeline.planning.targets import Planner
from pidlr.pipeline.records import read_record
from pidlr.pipeline.snakemake_adapter import is_directory_locked, load_config_values
from pidlr.pipeline.spec import RESULTS_DIRECTORY, ArtifactRef
from pidlr.pipeline.stages._shards import ShardSpec
from pidlr.runtime.files import RESOURCE_ROOT

# Results that need no trained model, and so do not show which models were trained.
SUMMARIES = ("table1", "artifacts", "plan", "doctor")


def main(options: Namespace) -> None:
    """List the paths that the config in `options` does not use, and delete them if it says so."""
    config_files = [RESOURCE_ROOT / "config" / "config.yaml", *get_config_files(options)]
    values = load_config_values(config_files, get_config_entries(options))
    os.chdir(options.directory)
    planner = Planner(values)
    planner.plan_all_targets()
    unused_paths = _find_unused_paths(planner.artifacts)
    if not unused_paths:
        print("The config uses every artifact here.")
        return
    sizes = list(map(_measure_bytes, unused_paths))
    for path, size in zip(unused_paths, sizes, strict=True):
        print(f"{tqdm.format_sizeof(size, 'B'):>8}  {path}")
    total = f"{tqdm.format_sizeof(sum(sizes), 'B')} in {len(unused_paths)} paths"
    if not options.delete:
        print(f"The config does not use {total}. Add --delete to delete them.")
        return
    _require_safe_to_delete(planner.artifacts)
    for path in unused_paths:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    print(f"Deleted {total}.")


def _find_unused_paths(artifacts: ArtifactGraph) -> list[Path]:
    """Return the artifact directories that are not in `artifacts`, and leftover temporary files."""
    # The shards of a result in use are kept, whatever number of shards it was computed with.
    sharded = [
        (artifact.stage, artifact.spec.dump_inputs())
        for artifact in artifacts.values()
        if isinstance(artifact.spec, ShardSpec)
    ]
    directories = []
    for directory in sorted(RESULTS_DIRECTORY.glob("artifacts/*/*")):
        stage = directory.parent.name
        ref = ArtifactRef(f"{stage}/{directory.name}")
        if ref not in artifacts and (stage, read_record(ref).get("inputs")) not in sharded:
            directories.append(directory)
    temporary_files = RESULTS_DIRECTORY.rglob(".*.partial")
    return directories + [path for path in temporary_files if path.parent not in directories]


def _measure_bytes(path: Path) -> int:
    return sum(entry.stat().st_size for entry in [path, *path.rglob("*")] if entry.is_file())


def _require_safe_to_delete(artifacts: ArtifactGraph) -> None:
    if is_directory_locked():
        raise UserError(
            "A run has locked this directory. If it was killed, run `pidlr run --unlock`."
        )
    # Without Table 2, the other results say which config was run.
    results = [ArtifactRef("table2")]
    if not read_record(results[0]):
        results = [ref for ref in artifacts if ref.is_named_result and ref.name not in SUMMARIES]
    keys = {ref: record["key"] for ref in results if (record := read_record(ref))}
    advice = "Give the --configfile and --config of your run, or first build it with this config."
    if not keys:
        raise UserError("No result here shows which config was run, so nothing was deleted.")
    for ref, key in keys.items():
        if key != artifacts[ref].key:
            raise UserError(
                f"{artifacts[ref].output_paths[0]} was not made with this config, so nothing was "
                f"deleted. {advice}"
            )
