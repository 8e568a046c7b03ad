"""The checks of `pidlr doctor`: the driver, the engine's results, and the backbone's memory."""

import gc
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from huggingface_hub import errors, try_to_load_from_cache

from pidlr.config import Compute, Numerics
from pidlr.errors import UserError
from pidlr.llm import self_test
from pidlr.llm.backbone import load_backbone_config, plan_memory
from pidlr.llm.cost import GIB, get_free_bytes
from pidlr.runtime.checks import Check
from pidlr.runtime.hardware import select_device
from pidlr.runtime.machine import describe_machine


def _describe_error(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"


def _query_driver() -> str:
    """Return the GPUs and driver version that `nvidia-smi` lists, or an empty string."""
    if not shutil.which("nvidia-smi"):
        return ""
    command = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    return "" if result.returncode else "; ".join(result.stdout.splitlines())


def check_device() -> Check:
    """Check that torch runs a kernel on the GPU, if the driver lists one that is not hidden."""
    build = f"torch {torch.__version__} (CUDA {torch.version.cuda})"
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    gpus = "" if is_hidden else _query_driver()
    if not gpus and not torch.cuda.is_available():
        cpu = f"{describe_machine()['cpu']}, {torch.get_num_threads()} threads"
        return Check("ok", "device", f"no GPU, so the CPU is checked: {cpu}; {build}")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises the first
        advice = "Install a build of torch that suits this GPU and driver."
        detail = f"{build} cannot use {gpus or 'the GPU'}: {_describe_error(error)}\n{advice}"
        return Check("FAILED", "device", detail)
    return Check("ok", "device", f"{gpus or torch.cuda.get_device_name()}; {build}")


def iter_engine_checks() -> Iterator[Check]:
    """Compare the engine with stock in each precision and quantization of the device."""
    device = select_device()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "model"
        parameter_count = self_test.save_test_model(directory, device)
        detail = f"{parameter_count / 1e6:.0f} million random parameters; errors relative to stock"
        yield Check("ok", "test model", detail)
        for numerics in self_test.list_device_numerics(device):
            gc.collect()  # frees the previous engines, which have reference cycles
            name = f"{numerics.precision}, quantization {numerics.quantization}"
            try:
                result = self_test.compare_with_stock(directory, numerics)
            except Exception as error:  # one failing kernel must not hide the other checks
                yield Check("FAILED", name, _describe_error(error))
                continue
            detail = ", ".join(f"{key} {error:.0e}" for key, error in result.errors.items())
            detail += (
                f" (tolerance {result.tolerance:.0e}); {result.training_rate:,.0f} tokens/s in "
                f"training, {result.inference_rate:,.0f} in inference"
            )
            yield Check("ok" if result.has_passed else "FAILED", name, detail)


def _find_config_directory(backbone: str, revision: str) -> Path | None:
    """Return the local or cached directory with the config of `backbone` at `revision`."""
    if (directory := Path(backbone).expanduser()).is_dir():
        return directory
    try:
        path = try_to_load_from_cache(backbone, "config.json", revision=revision)
    except errors.HFValidationError:
        raise UserError("llm.backbone is neither a directory nor a Hub name") from None
    return Path(path).parent if isinstance(path, str) else None


def check_backbone(
    backbone: str,
    revision: str,
    num_layers: int | None,
    numerics: Numerics,
    compute: Compute,
    max_length: int,
) -> Check:
    """Check that `num_layers` of `backbone` at `revision` can be fine-tuned in the free memory.

    `numerics`, `compute` and `max_length` are as in `load_backbone`, but `max_length` is capped at
    the context length. Nothing is downloaded.
    """
    torch.cuda.empty_cache()
    device = select_device()
    try:
        directory = _find_config_directory(backbone, revision)
        if directory is None:
            advice = "its config is not downloaded yet. Build results/plan.csv, which fetches it."
            return Check("skipped", backbone, advice)
        config = load_backbone_config(directory, num_layers)
        context_length = getattr(config.get_text_config(), "max_position_embeddings", max_length)
        max_length = min(max_length, context_length)
        plan = plan_memory(config, numerics, compute, max_length, device)
    except UserError as error:
        return Check("FAILED", backbone, str(error))
    detail = (
        f"fits the {get_free_bytes(device) / GIB:.1f} GiB that are free, in {plan.dtype} with "
        f"prompts of {max_length:,} tokens, {'with' if plan.checkpointing else 'without'} gradient "
        "checkpointing (estimated)"
    )
    return Check("ok", backbone, detail)
