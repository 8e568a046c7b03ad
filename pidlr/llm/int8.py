"""Matrix products with a frozen weight in 8-bit integers, by oneDNN on an x86 CPU.

The weight has one scale per output, and the input one scale per token, so a token's result does not
depend on the rest of its micro-batch. Both operands are first multiplied by a block-diagonal
Hadamard matrix. It is orthogonal, so the product is unchanged, and it spreads an outlier channel
over its block, so the other channels keep their resolution. No calibration data is needed.
"""

import math
from functools import cache

import torch
from torch import Tensor

MAX_ROTATION_SIZE = 32
INPUT_LIMIT = 127
INPUT_ZERO_POINT = 128
# Without VNNI, oneDNN adds pairs of uint8 * int8 products in int16, which saturates unless
# 2 * 255 * WEIGHT_LIMIT < 2**15. All CPUs use this limit, so that they compute the same integers.
WEIGHT_LIMIT = 64
# Adding this to an fp32 value rounds it to an integer, and leaves that in the lowest bits. Reading
# them is several times faster than a cast from fp32 to uint8.
ROUNDING_OFFSET = 2**23
MIN_MAGNITUDE = 1e-30  # keeps the scale of an all-zero row positive


def has_int8_kernel(device: torch.device) -> bool:
    """Return whether `device` is a CPU on which oneDNN has a vectorized int8 product."""
    has_avx2 = bool(torch.cpu.get_capabilities().get("avx2"))
    return device.type == "cpu" and has_avx2 and torch.backends.mkldnn.is_available()


@cache
def _build_hadamard_matrix(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)


def _rotate_rows(rows: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Return the rotated `rows`, and the scale [rows, 1] that maps each into +-`limit`."""
    size = math.gcd(rows.shape[1], MAX_ROTATION_SIZE)
    rotated = (rows.reshape(-1, size) @ _build_hadamard_matrix(size)).view(rows.shape)
    magnitudes = torch.maximum(rotated.amax(1, keepdim=True), -rotated.amin(1, keepdim=True))
    return rotated, magnitudes.clamp_(min=MIN_MAGNITUDE).div_(limit)


class Int8Matrix:
    """The fp32 `weight` [outputs, inputs], quantized and packed for oneDNN."""

    def __init__(self, weight: Tensor) -> None:
        rotated, scales = _rotate_rows(weight, WEIGHT_LIMIT)
        integers = rotated.div_(scales).round_().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(integers, None)
        self.scales = scales.flatten()
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)

    def multiply_rows(self, rows: Tensor, total: Tensor | None = None) -> Tensor:
        """Return `rows` [n, inputs] times the transposed weight, added in place to any `total`."""
        rotated, scales = _rotate_rows(rows, INPUT_LIMIT)
        rotated.mul_(scales.reciprocal()).add_(ROUNDING_OFFSET + INPUT_ZERO_POINT)
        integers = rotated.view(torch.int32).to(torch.uint8)
        output = torch.ops.onednn.qlinear_pointwise(
            qx=integers,
            x_scale=1.0,
            x_zero_point=INPUT_ZERO_POINT,
            qw=self.packed,
            w_scale=self.scales,
            w_zero_point=self.zero_points,
            bias=None,
            output_scale=1.0,
            output_zero_point=0,
            output_dtype=torch.float32,
            post_op_name="none",
            post_op_args=[],
            post_op_algorithm="",
        )
        return output.mul_(scales) if total is None else total.addcmul_(output, scales)
