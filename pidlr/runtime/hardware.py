"""Device selection, hardware capabilities and allocator settings."""

import ctypes
import platform

import torch


def select_device() -> torch.device:
    """Return the current CUDA device if there is one, or else the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def has_fast_bf16(device: torch.device) -> bool:
    """Return whether `device` has native bf16. Emulation is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    has_native_bf16 = features.get("avx512_bf16") or features.get("amx_bf16")
    return bool(has_native_bf16) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def reuse_freed_memory() -> None:
    """Raise glibc's trim and mmap thresholds, so that freed tensor memory is reused.

    By default glibc unmaps each large tensor, and the next allocation page-faults.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold = -1  # see mallopt(3)
        mmap_threshold = -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 2**30)
        mallopt(mmap_threshold, 2**25)
