"""Faster CPU implementations of torch's dropout, GRU and Transformer encoder layer.

They compute the same functions from the same parameters. On a GPU, torch's own kernels are used.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

RANDOM_VALUE_COUNT = 2**16  # dropout draws 16 bits for each element


def apply_dropout(inputs: Tensor, rate: float, training: bool) -> Tensor:
    """Zero each element of `inputs` with probability `rate` if `training`, and rescale the rest.

    Torch's CPU dropout calls the generator for every element. Here one 64-bit draw serves four
    elements, so `rate` is rounded down to a multiple of 2^-16.
    """
    if not (training and rate and inputs.is_cpu):
        return functional.dropout(inputs, rate, training)
    words = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[: inputs.numel()].view(inputs.shape)
    dropped_count = int(rate * RANDOM_VALUE_COUNT)
    mask = draws.float().ge_(dropped_count - RANDOM_VALUE_COUNT // 2).to(inputs.dtype)
    return inputs * mask.mul_(RANDOM_VALUE_COUNT / (RANDOM_VALUE_COUNT - dropped_count))


class FastDropout(nn.Dropout):
    """`nn.Dropout`, computed by `apply_dropout`."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Apply dropout to `inputs` in training mode."""
        return apply_dropout(inputs, self.p, self.training)


def apply_causal_layer(layer: nn.TransformerEncoderLayer, states: Tensor) -> Tensor:
    """Apply a pre-norm, batch-first `layer` with a causal mask to `states` [batch, length, dim]."""
    batch_size, length, _ = states.shape
    mask = nn.Transformer.generate_square_subsequent_mask(length, states.device, states.dtype)
    if not states.is_cpu:
        return layer(states, mask, is_causal=True)

    def drop(values: Tensor) -> Tensor:
        return apply_dropout(values, layer.dropout.p, layer.training)

    attention = layer.self_attn
    inputs = layer.norm1(states)
    projections = zip(
        attention.in_proj_weight.chunk(3), attention.in_proj_bias.chunk(3), strict=True
    )
    queries, keys, values = (
        functional.linear(inputs, weight, bias)
        .view(batch_size, length, attention.num_heads, -1)
        .transpose(1, 2)
        .flatten(0, 1)
        for weight, bias in projections
    )
    weights = torch.baddbmm(mask, queries, keys.mT, alpha=attention.head_dim**-0.5).softmax(2)
    heads = torch.bmm(drop(weights), values).unflatten(0, (batch_size, -1))
    states = states + drop(attention.out_proj(heads.transpose(1, 2).flatten(2)))
    hidden = drop(layer.activation(layer.linear1(layer.norm2(states))))
    return states + drop(layer.linear2(hidden))


def apply_gru(gru: nn.GRU, inputs: Tensor) -> Tensor:
    """Return all states of a one-layer, batch-first `gru` over `inputs` [batch, length, dim]."""
    if not (inputs.is_cpu and gru.training):
        return gru(inputs)[0]
    input_weight, hidden_weight, input_bias, hidden_bias = gru.parameters()
    input_gates = functional.linear(inputs.transpose(0, 1).contiguous(), input_weight, input_bias)
    return _GruRecurrence.apply(input_gates, hidden_weight, hidden_bias).transpose(0, 1)


class _GruRecurrence(torch.autograd.Function):
    """The recurrence of a GRU over `input_gates` [length, batch, 3 dim], from a zero state.

    Autograd would record a dozen operations and a weight gradient for each time step. This
    backward pass has three operations per step, and computes the rest for all steps at once.
    """

    @staticmethod
    def forward(ctx: Any, input_gates: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        length, batch_size, _ = input_gates.shape
        dim = weight.shape[1]
        states = input_gates.new_zeros(length + 1, batch_size, dim)
        hidden_gates = torch.empty_like(input_gates)
        resets, updates, proposals = input_gates.new_empty(3, length, batch_size, dim)
        input_reset, input_update, input_proposal = input_gates.chunk(3, 2)
        hidden_reset, hidden_update, hidden_proposal = hidden_gates.chunk(3, 2)
        transposed = weight.T.contiguous()
        for step in range(length):
            torch.addmm(bias, states[step], transposed, out=hidden_gates[step])
            reset = torch.add(input_reset[step], hidden_reset[step], out=resets[step]).sigmoid_()
            update = torch.add(input_update[step], hidden_update[step], out=updates[step])
            proposal = torch.addcmul(
                input_proposal[step], reset, hidden_proposal[step], out=proposals[step]
            )
            torch.lerp(proposal.tanh_(), states[step], update.sigmoid_(), out=states[step + 1])
        ctx.save_for_backward(weight, states, resets, updates, proposals, hidden_proposal)
        return states[1:]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        weight, states, resets, updates, proposals, hidden_proposal = ctx.saved_tensors
        # The derivative of a state by each gate's pre-activation, multiplied in the loop by the
        # state's gradient.
        proposal_slopes = (1 - proposals.square()).mul_(1 - updates)
        gate_grads = resets.new_empty(*resets.shape[:2], 3, resets.shape[2])
        reset_grads, update_grads, proposal_grads = gate_grads.unbind(2)
        torch.mul(proposal_slopes, resets, out=proposal_grads)
        torch.mul((1 - resets).mul_(hidden_proposal), proposal_grads, out=reset_grads)
        torch.mul(states[1:] - proposals, 1 - updates, out=update_grads)

        state_grads = grads[0].clone(memory_format=torch.contiguous_format)
        for step in reversed(range(len(state_grads))):
            gate_grads[step].mul_(state_grads[step, :, None])
            if step:
                state_grads[step - 1].addcmul_(state_grads[step], updates[step])
                state_grads[step - 1].addmm_(gate_grads[step].flatten(1), weight)
        gate_grads = gate_grads.flatten(2)
        weight_grad = gate_grads[1:].flatten(0, 1).T @ states[1:-1].flatten(0, 1)
        bias_grad = gate_grads.sum((0, 1))
        # The input's share of the proposal is not multiplied by the reset gate.
        torch.mul(proposal_slopes, state_grads, out=proposal_grads)
        return gate_grads, weight_grad, bias_grad
