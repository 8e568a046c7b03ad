"""Equivalents of stock layers with fewer passes over memory and fewer saved activations."""

from typing import Any

import torch
from torch import Tensor, nn


class _RmsNormFunction(torch.autograd.Function):
    """Computes x * scale * weight for a frozen weight, where scale is the inverse RMS of x."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True).float()
        scale = (norm.square() / x.shape[-1] + epsilon).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale.to(x.dtype)).mul_(weight)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        x, weight, scale = ctx.saved_tensors
        grad = grads[0] * weight
        projection = (grad * x).mean(-1, keepdim=True) * scale.square()
        grad.addcmul_(x, projection.to(x.dtype), value=-1)
        return grad.mul_(scale.to(x.dtype)), None, None


class FusedRmsNorm(nn.Module):
    """RMSNorm without an fp32 copy of its input: `vector_norm` already accumulates in fp32."""

    REPLACED_CLASSES = ("LlamaRMSNorm", "MistralRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight = weight
        self.epsilon = epsilon

    def forward(self, x: Tensor) -> Tensor:
        """Normalize the last dimension of `x`, and multiply it by `weight`."""
        return _RmsNormFunction.apply(x, self.weight, self.epsilon)
