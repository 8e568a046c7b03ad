"""Kills, a full disk, damaged files, and cleaning up."""

import resource
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from pidlr.pipeline.__main__ import run_job
from pidlr.pipeline.artifact import get_record_path
from pidlr.pipeline.records import Records
from tests.pipeline.project import Project


@pytest.fixture
def project(tmp_path, backbone):
    project = Project(tmp_path, backbone)
    project.config |= {"tasks": ["pairwise"], "models": ["ease"]}
    project.build()
    project.expected = project.read_csv("table2")
    return project


def run_clean(project, *arguments):
    command = [Path(sys.executable).with_name("pidlr"), "clean", *arguments]
    return subprocess.run(command, cwd=project.directory, capture_output=True, text=True)


def test_job_killed_at_any_write_is_stale(project, monkeypatch):
    plan = project.create_planner().get_plan()
    replace = Path.replace
    for ref, artifact in plan.artifacts.items():
        if ref.name in ("plan", "breakdown"):  # not built with Table 2
            continue
        for write_count in range(len({*map(Path, artifact.output_paths), get_record_path(ref)})):
            allowed_writes = iter(range(write_count))

            def replace_or_exit(path, target, allowed_writes=allowed_writes):
                if next(allowed_writes, None) is None:
                    raise SystemExit
                return replace(path, target)

            with chdir(project.directory), monkeypatch.context() as patch:
                patch.setattr(Path, "replace", replace_or_exit)
                with pytest.raises(SystemExit):
                    run_job(plan, ref)
                assert Records(plan.artifacts).is_stale(ref)
        with chdir(project.directory):
            run_job(plan, ref)
    assert project.read_csv("table2") == project.expected


def test_same_command_succeeds_after_a_full_disk(project):
    weights = project.find_path("model")
    weights.with_name("settings.json").unlink()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    failed = subprocess.run(
        project.build_command(), preexec_fn=limit_file_size, capture_output=True, text=True
    )
    assert failed.returncode
    assert "File too large" in failed.stdout + failed.stderr
    assert "Traceback" not in failed.stdout + failed.stderr
    assert not weights.exists()
    project.run()
    assert project.read_csv("table2") == project.expected


def test_damaged_artifact_error_says_how_to_rebuild_it(project):
    weights = project.find_path("model")
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    project.find_path("predictions").unlink()
    output = project.run(
        project.find_path("predictions").relative_to(project.directory), exit_code=1
    )
    assert f"{weights.relative_to(project.directory)} is damaged" in output
    assert f"delete the directory {weights.parent.relative_to(project.directory)}" in output


def test_clean_deletes_only_on_request_and_with_the_config_that_was_run(project):
    unused_weights = project.find_path("model")
    project.write_config("models: [popularity]")
    assert "was not made with this config" in run_clean(project, "--delete").stderr
    project.build(changes="models: [popularity]")
    lines = run_clean(project).stdout.splitlines()
    assert [line.split()[1].split("/")[2] for line in lines[:-1]] == ["fit", "metrics", "score"]
    assert lines[0].split()[0].endswith("kB")
    assert unused_weights.exists()
    assert "Deleted" in run_clean(project, "--delete").stdout
    assert not unused_weights.parent.exists()
    assert project.list_pending_jobs(changes="models: [popularity]") == []
