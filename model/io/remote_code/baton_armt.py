"""ARMT's associative memory. The attribute names are those of the weight file."""

from typing import Any

import torch
from torch import Tensor, nn

from .baton_step import Step
from .configuration_baton import ModuleOptions

DPFP_ORDER = 3
NORMALIZER_EPSILON = 1e-5
UNIT_NORM_EPSILON = 1e-30


def promote_to_fp32(x: Tensor) -> Tensor:
    """The state is at least fp32, because its rounding errors accumulate over segments."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


class ArmtLayer(nn.Module):
    """A decoder layer with an associative matrix A and a key sum z, if `options.layers` has it.

    With the DPFP feature map phi, and n = k . z + epsilon:

        read, for each input row x      k = phi(W_mq x)    x += k A / n
        write, for each suffix row y    k = phi(W_mk y)    A += k^T beta (W_mv y - k A / n)
                                        beta = sigmoid(W_mb y)
                                        z += clamp(1 - n / |k|^2, 0, 1) k
    """

    def __init__(self, layer: nn.Module, index: int, hidden_size: int, options: ModuleOptions):
        super().__init__()
        self.layer, self.index, self.options = layer, index, options
        # transformers 4 reads this from each layer.
        self.attention_type = getattr(layer, "attention_type", None)
        if index in options.layers:
            self.W_mq = nn.Linear(hidden_size, options.key_dim, bias=False)
            self.W_mk = nn.Linear(hidden_size, options.key_dim, bias=False)
            self.W_mv = nn.Linear(hidden_size, hidden_size, bias=False)
            self.W_mb = nn.Linear(hidden_size, 1)

    def forward(self, hidden_states: Tensor, *args: Any, **kwargs: Any) -> Any:
        step: Step | None = kwargs.get("baton_step")
        if step is None or self.index not in self.options.layers:
            return self.layer(hidden_states, *args, **kwargs)
        if ("matrix", self.index) in step.state:
            hidden_states = hidden_states + self.read_memory(step, hidden_states)
        output = self.layer(hidden_states, *args, **kwargs)
        if len(step.writing_samples) > 0:
            self.write_memory(step, output[0] if isinstance(output, tuple) else output)
        return output

    def compute_features(self, projected: Tensor) -> Tensor:
        rectified = promote_to_fp32(torch.cat([projected, -projected], 2)).relu()
        shifts = range(1, DPFP_ORDER + 1)
        features = torch.cat([rectified * rectified.roll(shift, 2) for shift in shifts], 2)
        if self.options.normalizes_features:
            return nn.functional.normalize(features, dim=2)
        return features

    def compute_normalizer(self, features: Tensor, key_sum: Tensor) -> Tensor:
        if not self.options.has_denominator:
            return torch.ones_like(features[..., :1])
        return features @ key_sum.mT + NORMALIZER_EPSILON

    def read_memory(self, step: Step, x: Tensor) -> Tensor:
        projected = self.W_mq(x)
        with torch.autocast(x.device.type, enabled=False):
            queries = self.compute_features(projected)
            normalizer = self.compute_normalizer(queries, step.state["key_sum", self.index])
            return ((queries / normalizer) @ step.state["matrix", self.index]).to(x.dtype)

    def write_memory(self, step: Step, output: Tensor) -> None:
        suffix, samples = step.select_suffix(output), step.writing_samples
        projected, values, gates = self.W_mk(suffix), self.W_mv(suffix), self.W_mb(suffix)
        with torch.autocast(output.device.type, enabled=False):
            keys = self.compute_features(projected)
            matrices = step.state.get(("matrix", self.index))
            key_sums = step.state.get(("key_sum", self.index))
            if matrices is None or key_sums is None:
                matrices = keys.new_zeros(len(output), keys.shape[2], output.shape[2])
                key_sums = keys.new_zeros(len(output), 1, keys.shape[2])
            matrix, key_sum = matrices[samples], key_sums[samples]
            normalizer = self.compute_normalizer(keys, key_sum)
            deltas = promote_to_fp32(gates).sigmoid() * (values - (keys / normalizer) @ matrix)
            step.write_state(("matrix", self.index), matrices, matrix + keys.mT @ deltas)
            if self.options.has_correction:
                keys = keys * self.compute_novelty(keys.detach(), normalizer.detach(), key_sum)
            step.write_state(("key_sum", self.index), key_sums, key_sum + keys.sum(1, True))

    def compute_novelty(self, keys: Tensor, normalizer: Tensor, key_sum: Tensor) -> Tensor:
        """Returns the fraction of each key that `key_sum` does not contain yet."""
        epsilon = UNIT_NORM_EPSILON if self.options.normalizes_features else NORMALIZER_EPSILON
        novelty = (1 - normalizer / (keys.square().sum(2, True) + epsilon)).clamp(0, 1)
        return novelty.where(key_sum.any(2, True), 1)
