"""The non-linear term of the evidence model's score, and its attribution to the named parts."""

from functools import cache
from math import comb

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from pidlr.evidence.weights import RankingSample

MIN_INSTANCES = 200  # with fewer validation instances, the score stays linear
HOLDOUT_PERIOD = 5  # every fifth instance only decides when to stop
BATCH_SIZE = 64
MAX_EPOCHS = 15
LEARNING_RATE = 0.01


@cache
def _build_coalitions(player_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the members of all coalitions, and the map from their values to Shapley values.

    Both are [2 ** `player_count`, `player_count`].
    """
    members = np.arange(2**player_count)[:, None] >> np.arange(player_count) & 1
    other_counts = members.sum(1, keepdims=True) - members
    binomials = np.array([comb(player_count - 1, count) for count in range(player_count)])
    return members, (2 * members - 1) / (player_count * binomials[other_counts])


class CombinationNetwork(nn.Module):
    """An MLP with `hidden_units` units over the inputs of each part, and over a context.

    `input_counts` has the number of inputs of each part, and last that of the context, which all
    candidates of an instance share. The output is 0 where the inputs of all parts are 0.
    """

    hidden: Tensor
    bias: Tensor
    output: Tensor

    def __init__(self, input_counts: list[int], hidden_units: int) -> None:
        super().__init__()
        self.input_counts = input_counts
        self.register_buffer("hidden", torch.zeros(sum(input_counts), hidden_units))
        self.register_buffer("bias", torch.zeros(hidden_units))
        self.register_buffer("output", torch.zeros(hidden_units))

    def forward(self, inputs: np.ndarray) -> np.ndarray:
        """Return the term [instances, candidates] for `inputs` [instances, candidates, inputs]."""
        values = torch.from_numpy(inputs).to(self.hidden)
        context = slice(-self.input_counts[-1], None)
        baselines = (values[:, :1, context] @ self.hidden[context] + self.bias).relu_()
        return (((values @ self.hidden + self.bias).relu_() - baselines) @ self.output).numpy()

    def compute_shapley_values(self, inputs: np.ndarray) -> np.ndarray:
        """Split the term for `inputs` into exact Shapley values [instances, candidates, parts]."""
        values = torch.from_numpy(inputs).to(self.hidden).flatten(0, 1)
        groups = zip(
            values.split(self.input_counts, 1), self.hidden.split(self.input_counts), strict=True
        )
        *parts, context = (part_inputs @ weights for part_inputs, weights in groups)
        # A part that is 0 throughout has a value of 0, and changes no other part's.
        players = [index for index, part in enumerate(parts) if part.any()]
        shapley_values = np.zeros((len(values), len(parts)))
        if players:
            members, coefficients = map(values.new_tensor, _build_coalitions(len(players)))
            sums = members @ torch.stack([parts[index] for index in players], 1)
            coalition_values = sums.add_((context + self.bias)[:, None]).relu_() @ self.output
            shapley_values[:, players] = coalition_values @ coefficients
        return shapley_values.reshape(*inputs.shape[:2], -1)

    @torch.enable_grad()
    def fit(self, samples: list[RankingSample]) -> None:
        """Minimize the summed softmax losses of `samples`, with their linear scores as offsets.

        The epoch with the lowest loss on held-out instances is kept. If none improves on the
        linear scores, the term stays 0.
        """
        if len(samples[0].scores) < MIN_INSTANCES:
            return
        samples = [sample for sample in samples if len(sample.scores) >= HOLDOUT_PERIOD]
        reference = torch.cat([torch.from_numpy(sample.inputs).flatten(0, 1) for sample in samples])
        means = reference.mean(0)
        deviations = reference.std(0)
        scales = torch.where(deviations > 1e-6, 1 / deviations, 0)
        generator = torch.Generator().manual_seed(0)
        hidden = torch.randn(self.hidden.shape, generator=generator) / len(self.hidden) ** 0.5 / 2
        parameters = [hidden, torch.zeros(self.bias.shape), torch.zeros(self.output.shape)]
        hidden, bias, output = (parameter.requires_grad_() for parameter in parameters)

        def get_first_layer() -> tuple[Tensor, Tensor]:
            weights = hidden * scales[:, None]
            return weights, bias - means @ weights

        def compute_loss(rows_by_sample: list[Tensor]) -> Tensor:
            weights, offsets = get_first_layer()
            losses = []
            for sample, rows in zip(samples, rows_by_sample, strict=True):
                inputs = torch.from_numpy(sample.inputs)[rows]
                terms = functional.linear(inputs, weights.T, offsets).relu() @ output
                logits = torch.from_numpy(sample.scores)[rows] + terms
                losses.append(-logits.log_softmax(1)[:, 0].mean())
            return torch.stack(losses).sum()

        is_held_out = [torch.from_numpy(sample.ids % HOLDOUT_PERIOD == 0) for sample in samples]
        held_out = [mask.nonzero()[:, 0] for mask in is_held_out]
        training = [(~mask).nonzero()[:, 0] for mask in is_held_out]
        steps_per_epoch = min(map(len, training)) // BATCH_SIZE + 1
        optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, MAX_EPOCHS * steps_per_epoch)
        best_loss = compute_loss(held_out).item()
        for _ in range(MAX_EPOCHS):
            for _ in range(steps_per_epoch):
                batch = [
                    rows[torch.randint(len(rows), (BATCH_SIZE,), generator=generator)]
                    for rows in training
                ]
                optimizer.zero_grad()
                compute_loss(batch).backward()
                optimizer.step()
                schedule.step()
            with torch.no_grad():
                if (loss := compute_loss(held_out).item()) < best_loss:
                    best_loss = loss
                    for buffer, values in zip(
                        self.buffers(), (*get_first_layer(), output), strict=True
                    ):
                        buffer.copy_(values)
