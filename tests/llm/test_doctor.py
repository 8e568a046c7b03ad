import json
import sys

import pytest
import torch

from pidlr import cli
from pidlr.config import Compute, Numerics
from pidlr.errors import UserError
from pidlr.llm import attention, diagnosis, self_test
from pidlr.llm import backbone as backbone_module
from pidlr.pipeline.stages import weights


@pytest.fixture(autouse=True)
def shrink_test_model(monkeypatch):
    monkeypatch.setitem(self_test.HIDDEN_SIZES, "cpu", 192)
    monkeypatch.setitem(backbone_module.MICRO_BATCH_TOKENS, "cpu", 64)


def run_doctor(monkeypatch, directory, backbone):
    monkeypatch.chdir(directory)
    monkeypatch.setattr(sys, "argv", ["pidlr", "doctor", "-C", f"llm={{backbone: {backbone}}}"])
    cli.main()


def test_doctor_passes_in_every_numerics_of_the_device(backbone, tmp_path, monkeypatch, capsys):
    run_doctor(monkeypatch, tmp_path, backbone)
    lines = capsys.readouterr().out.splitlines()
    assert all(line.startswith("ok ") for line in lines)
    assert f"{backbone}: fits" in lines[1]
    assert "fp32, quantization none: loss" in lines[3]
    assert any("nf4" in line and "tokens/s" in line for line in lines)


def test_doctor_fails_on_a_kernel_that_ignores_the_sliding_window(tmp_path, monkeypatch, capsys):
    attend = attention._attend_without_flash
    monkeypatch.setattr(attention, "_attend_without_flash", lambda *args: attend(*args[:-1], None))
    monkeypatch.setattr(self_test, "FP32_TOLERANCE", self_test.ROUNDED_TOLERANCE)
    monkeypatch.setattr(self_test, "list_device_numerics", lambda _: [Numerics(precision="fp32")])
    with pytest.raises(SystemExit, match=r"These checks failed: fp32, quantization none$"):
        run_doctor(monkeypatch, tmp_path, "maker/model")
    assert "skipped maker/model: its config is not downloaded" in capsys.readouterr().out


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine on which CUDA fails")
def test_gpu_that_torch_cannot_use_fails_unless_it_is_hidden(monkeypatch):
    monkeypatch.setattr(diagnosis, "_query_driver", lambda: "NVIDIA A100, 535.54")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    check = diagnosis.check_device()
    assert check.status == "FAILED"
    assert "cannot use NVIDIA A100, 535.54" in check.detail
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert diagnosis.check_device().status == "ok"


def test_backbone_that_does_not_fit_fails(backbone, monkeypatch):
    monkeypatch.setattr(backbone_module, "get_free_bytes", lambda device: 1000)
    check = diagnosis.check_backbone(str(backbone), "main", None, Numerics(), Compute(), 4000)
    assert check.status == "FAILED"
    assert "needs about" in check.detail


def test_weights_stage_rejects_an_unsupported_backbone_before_fetching_weights(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "t5"}))
    spec = weights.WeightsSpec(files={}, name_or_path=str(tmp_path), config_key="llm.backbone")
    with pytest.raises(UserError, match="t5 model is not supported"):
        weights.run(spec, job=None)
