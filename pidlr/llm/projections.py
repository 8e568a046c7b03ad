"""A layer's frozen projections and their LoRA updates, with one product for each shared input."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from peft.tuners import lora
from torch import Tensor, nn

from pidlr.llm.int8 import Int8Matrix

# Sibling modules that Transformers calls with the same input.
SHARED_INPUT_NAMES = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"))


class FloatMatrix:
    """The unquantized `weight` [outputs, inputs], with the interface of `Int8Matrix`."""

    def __init__(self, weight: Tensor) -> None:
        self.weight = weight

    def multiply_rows(self, rows: Tensor, total: Tensor | None = None) -> Tensor:
        """Return `rows` [n, inputs] times the transposed weight, added in place to any `total`."""
        return rows @ self.weight.T if total is None else total.addmm_(rows, self.weight.T)


def _get_base_layer(module: Any) -> Any:
    return module.base_layer if isinstance(module, lora.Linear) else module


def _has_fusable_update(module: nn.Module) -> bool:
    """Return whether `module` has an unmerged LoRA update without dropout."""
    if not isinstance(module, lora.Linear) or module.merged:
        return False
    return isinstance(module.lora_dropout["default"], nn.Identity)


class ProjectionGroup:
    """Computes `modules`, which are linear layers or PEFT's wrappers of them, in one product.

    It replaces their `forward` methods. The first that is called computes the outputs of all.
    `use_int8` quantizes their weights and frees the originals. `is_training` prepares the backward
    pass.
    """

    def __init__(self, modules: Sequence[Any], use_int8: bool, is_training: bool) -> None:
        layers = list(map(_get_base_layer, modules))
        matrix_class = Int8Matrix if use_int8 else FloatMatrix
        weight = torch.cat([layer.weight for layer in layers])
        self.output_sizes = [layer.out_features for layer in layers]
        parts = weight.split(self.output_sizes)
        self.matrix = matrix_class(weight)
        needs_transposes = is_training or not use_int8  # a float transpose is only a view
        self.transposes = [matrix_class(part.T) for part in parts if needs_transposes]
        self.biases = [layer.bias for layer in layers]
        self.adapted = {
            index: module for index, module in enumerate(modules) if _has_fusable_update(module)
        }
        self._input: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}
        for index, (layer, part) in enumerate(zip(layers, parts, strict=True)):
            layer.weight.data = part.new_empty(0) if use_int8 else part
            self.adapted.get(index, layer).forward = partial(self._get_output, index)

    def _get_output(self, index: int, x: Tensor) -> Tensor:
        if x is not self._input or index not in self._outputs:
            self._input = x
            self._outputs = dict(enumerate(self._compute_outputs(x)))
        output = self._outputs.pop(index)
        if not self._outputs:
            self._input = None
        return output

    def _compute_outputs(self, x: Tensor) -> list[Tensor]:
        # The adapter is stored in fp32, and cast to the backbone's dtype.
        lora_a = [
            module.lora_A["default"].weight * module.scaling["default"]
            for module in self.adapted.values()
        ]
        lora_b = [module.lora_B["default"].weight.to(x.dtype) for module in self.adapted.values()]
        stacked_a = torch.cat(lora_a).to(x.dtype) if lora_a else None
        outputs = _GroupProduct.apply(self, x.flatten(0, -2), stacked_a, *lora_b)
        return [output.unflatten(0, x.shape[:-1]) for output in outputs]


class _GroupProduct(torch.autograd.Function):
    """Computes x W^T + bias + (x A^T) B^T for each frozen W, and adds the updates in place.

    `lora_a` stacks the A of all adapted modules. The products with a rank-sized output are
    transposed, which is faster in MKL.
    """

    @staticmethod
    def forward(
        ctx: Any, group: ProjectionGroup, rows: Tensor, lora_a: Tensor | None, *lora_b: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.group = group
        outputs = group.matrix.multiply_rows(rows).split(group.output_sizes, 1)
        for output, bias in zip(outputs, group.biases, strict=True):
            if bias is not None:
                output.add_(bias)
        if lora_a is not None:
            projected = (lora_a @ rows.T).unflatten(0, (len(lora_b), -1))
            ctx.save_for_backward(rows, projected, lora_a, *lora_b)
            for index, low_rank, weight in zip(group.adapted, projected, lora_b, strict=True):
                outputs[index].addmm_(low_rank.T, weight.T)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        input_grad = None
        if ctx.needs_input_grad[1]:
            for transpose, grad in zip(ctx.group.transposes, grads, strict=True):
                input_grad = transpose.multiply_rows(grad, input_grad)
        if not ctx.group.adapted:
            return None, input_grad, None
        rows, projected, lora_a, *lora_b = ctx.saved_tensors
        projected_grads = []
        lora_b_grads = []
        for index, low_rank, weight in zip(ctx.group.adapted, projected, lora_b, strict=True):
            projected_grads.append(weight.T.contiguous() @ grads[index].T)
            lora_b_grads.append((low_rank @ grads[index]).T)
        projected_grad = torch.cat(projected_grads)
        if input_grad is not None:
            input_grad.addmm_(projected_grad.T, lora_a)
        return None, input_grad, projected_grad @ rows, *lora_b_grads


def _iter_module_groups(layer: nn.Module, is_last: bool) -> Iterator[list[Any]]:
    """Yield the unquantized projections in `layer`, grouped by their input."""
    for parent in layer.modules():
        projections = {
            name: child
            for name, child in parent.named_children()
            if name.endswith("_proj") and type(_get_base_layer(child)) is nn.Linear
        }
        if is_last and "q_proj" in projections:  # its input is only the rows that produce logits
            yield [projections.pop("q_proj")]
        for names in SHARED_INPUT_NAMES:
            if group := [projections.pop(name) for name in names if name in projections]:
                yield group
        yield from ([module] for module in projections.values())


@torch.no_grad()
def fuse_projections(layers: nn.ModuleList, use_int8: bool, is_training: bool) -> None:
    """Make the projections of the decoder `layers` run as `ProjectionGroup`s.

    `use_int8` quantizes them. Unless `is_training`, LoRA updates are first merged into fp32
    weights. They are not merged into bf16 weights, whose rounding would lose most of an update.
    """
    for layer in layers:
        for modules in list(_iter_module_groups(layer, layer is layers[-1])):
            for module in modules:
                is_mergeable = isinstance(module, lora.Linear) and not is_training
                if is_mergeable and module.weight.dtype == torch.float32:
                    module.merge()
            ProjectionGroup(modules, use_int8, is_training)
