"""From the `cluster` and `compute` settings to a job's requests, and the check of its GPUs."""

import pytest
import torch

from pidlr.config import Cluster
from pidlr.config.settings import validate_settings
from pidlr.errors import UserError
from pidlr.pipeline.__main__ import require_gpus
from pidlr.pipeline.resources import trains_on_gpu
from pidlr.pipeline.slurm import list_sbatch_options
from tests.pipeline.project import Project


def test_gpu_jobs_use_their_own_settings_and_otherwise_the_common_ones():
    cluster = Cluster(
        account="lab",
        qos="normal",
        constraint="avx2&ib",
        sbatch_options=["--mail-user=a b"],
        gpu_qos="long",
        gpu_sbatch_options=["--exclusive"],
    )
    common = ["--account=lab", "--qos=normal", "--constraint=avx2&ib", "--mail-user=a b"]
    assert list_sbatch_options(cluster, {}) == common
    assert list_sbatch_options(cluster, {"gpu": 4, "slurm_account": "other"}) == [
        "--account=other",
        "--qos=long",
        "--constraint=avx2&ib",
        "--gpus=a100:4",
        "--mail-user=a b",
        "--exclusive",
    ]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"gpu_model": None}, ["--gpus=2"]),
        ({"gres": "gpu"}, ["--gres=gpu:2"]),
        ({"gres": "tmp:10G,gpu:2080-ti"}, ["--gres=tmp:10G,gpu:2080-ti:2"]),
        ({"gres": "gpumem:40G"}, ["--gres=gpumem:40G", "--gpus=a100:2"]),
    ],
)
def test_gpus_are_requested_once(settings, expected):
    assert list_sbatch_options(Cluster(**settings), {"gpu": 2}) == expected
    assert list_sbatch_options(Cluster(**settings), {}) == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gres": "gpu:1"}, "cluster.gres: .*leave out the number"),
        ({"gres": "tmp:1G,gpu:a100:4"}, "cluster.gres: .*leave out the number"),
        ({"sbatch_options": ["--mail-type END"]}, "sbatch_options.0: .*one long option"),
        ({"sbatch_options": ["--job-name=x"]}, "reserved"),
        ({"gpu_sbatch_options": ["--time=9"]}, "set cluster.max_minutes"),
    ],
)
def test_invalid_setting_is_refused_by_name(settings, message):
    with pytest.raises(UserError, match=message):
        validate_settings(Cluster, settings, "cluster")


def test_gpu_baselines_selects_the_models_that_train_with_torch(tmp_path):
    project = Project(tmp_path, "some/model")
    for value, expected in {"true": {"ease", "sasrec"}, "false": set()}.items():
        changes = "models: [popularity, ease, sasrec, evidence]\n"
        plan = project.create_planner(f"{changes}compute: {{gpu_baselines: {value}}}").get_plan()
        fits = [artifact for artifact in plan.artifacts.values() if artifact.stage == "fit"]
        assert {fit.scope.model for fit in fits if trains_on_gpu(plan, fit)} == expected


def test_gpu_that_nvml_counts_is_refused_if_a_kernel_fails(monkeypatch):
    def raise_cuda_error(*arguments, **options):
        raise torch.AcceleratorError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch, "ones", raise_cuda_error)
    with pytest.raises(UserError, match=r"cannot use: CUDA error: no kernel image .*\. Install"):
        require_gpus(4)
    require_gpus(0)


def test_working_gpus_must_be_as_many_as_requested(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))
    require_gpus(2)
    with pytest.raises(UserError, match=r"given 4 GPU.* it sees 2"):
        require_gpus(4)
