#!/usr/bin/env python3
"""ARMT on a transformers GPT-2 or Llama, as a PyTorch expert would write it: ARMT's yardstick.

Logits are computed only where there is a label, and the last segment writes no memory.
Prints one JSON line. tokens_per_s counts text tokens only.
"""

import argparse
from typing import Any

import torch
from recurrent import RecurrentModel, add_training_arguments, measure_model
from timing import compile_if_requested
from workload import (
    Shape,
    Workload,
    apply_workload,
    get_blocks,
    make_argument_parser,
    make_backbone,
)

EPSILON = 1e-5
WORKLOADS = {
    "small": Workload("llama", Shape(4, 128, 4, 2, 384, 4096, 64, 8, 16), 8, 32),
    "gpt2": Workload("gpt2", Shape(12, 768, 12, 12, 3072, 50257, 512, 10, 64), 4, 2),
    "llama-1b": Workload("llama", Shape(16, 2048, 32, 8, 8192, 128256, 1024, 32, 64), 8, 2),
}

# A matrix [batch, features, width] and the sum of its keys [batch, features, 1].
LayerState = tuple[torch.Tensor, torch.Tensor]


def compute_features(x: torch.Tensor) -> torch.Tensor:
    signs = torch.cat([x, -x], -1).relu()
    return torch.cat([signs * signs.roll(shift, -1) for shift in (1, 2, 3)], -1)


class Association(torch.nn.Module):
    """The weights of one layer's memory."""

    def __init__(self, width: int, key_width: int) -> None:
        super().__init__()
        self.query, self.key = (torch.nn.Linear(width, key_width, bias=False) for _ in range(2))
        self.value, self.gate = torch.nn.Linear(width, width, bias=False), torch.nn.Linear(width, 1)
        torch.nn.init.zeros_(self.value.weight)

    def read(self, x: torch.Tensor, matrix: torch.Tensor, key_sum: torch.Tensor) -> torch.Tensor:
        query = compute_features(self.query(x))
        return x + (query / (query @ key_sum + EPSILON)) @ matrix

    def write(self, y: torch.Tensor, matrix: torch.Tensor, key_sum: torch.Tensor) -> LayerState:
        with torch.autocast(y.device.type, enabled=False):
            key = compute_features(self.key(y))
            normalizer = key @ key_sum + EPSILON
            delta = self.gate(y).sigmoid() * (self.value(y) - (key / normalizer) @ matrix)
            gamma = 1 - normalizer / (key.square().sum(-1, keepdim=True) + EPSILON)
            gamma = torch.where(key_sum.any(1, keepdim=True), gamma.clamp(0, 1).detach(), 1)
            return matrix + key.mT @ delta, key_sum + (gamma * key).sum(1).unsqueeze(-1)


def run_layer(
    block: torch.nn.Module,
    association: Association,
    x: torch.Tensor,
    state: LayerState,
    text_length: int,
    block_arguments: dict[str, Any],
) -> tuple[torch.Tensor, LayerState]:
    """Rows past text_length are memory tokens; without any, the state is unchanged."""
    x = block(association.read(x, *state), **block_arguments)
    return x, association.write(x[:, text_length:], *state) if x.shape[1] > text_length else state


class Armt(RecurrentModel):
    def __init__(self, backbone: torch.nn.Module, args: argparse.Namespace) -> None:
        super().__init__(backbone, args)
        shape = args.shape
        self.feature_count = 6 * shape.key_width
        with torch.device(args.device):
            self.memory = torch.nn.Parameter(torch.randn(shape.memory_tokens, shape.width) * 0.02)
            self.associations = torch.nn.ModuleList(
                Association(shape.width, shape.key_width) for _ in range(shape.layers)
            )
        self.run_layer = compile_if_requested(run_layer, args) if args.per_layer else run_layer
        if not args.per_layer:
            self.run_segment = compile_if_requested(self.run_segment, args)

    def make_initial_state(self, batch_size: int) -> list[LayerState]:
        shapes = [(batch_size, self.feature_count, width) for width in (self.memory.shape[1], 1)]
        return [tuple(map(self.memory.new_zeros, shapes)) for _ in self.associations]

    def run_segment(
        self, x: torch.Tensor, state: list[LayerState], writes: bool
    ) -> tuple[torch.Tensor, list[LayerState]]:
        body, text_length = self.backbone.base_model, x.shape[1]
        if writes:
            x = torch.cat([x, self.memory.expand(x.shape[0], -1, -1)], 1)
        positions = torch.arange(x.shape[1], device=x.device)[None]
        if self.backbone.config.model_type == "gpt2":
            x, norm, block_arguments = x + body.wpe(positions), body.ln_f, {}
        else:
            norm, block_arguments = (
                body.norm,
                {"position_embeddings": body.rotary_emb(x, positions)},
            )
        next_state = []
        for index, block in enumerate(get_blocks(self.backbone)):
            x, layer_state = self.run_layer(
                block, self.associations[index], x, state[index], text_length, block_arguments
            )
            next_state.append(layer_state)
        return norm(x[:, :text_length]), next_state


def parse_arguments(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = make_argument_parser(__doc__, WORKLOADS)
    add_training_arguments(parser)
    parser.add_argument(
        "--per-layer", action="store_true", help="compile one layer, not the segment: much quicker"
    )
    return apply_workload(parser.parse_args(arguments), WORKLOADS)


def run_benchmark(args: argparse.Namespace) -> None:
    if args.precompile:
        # The first, an inner and the last segment differ, as can the first and the later layers.
        args.segments = min(args.segments, 3)
        if args.per_layer:
            args.shape = args.shape._replace(layers=2)
    model = Armt(make_backbone(args), args)
    measure_model(model, model.compute_loss, args)


if __name__ == "__main__":
    run_benchmark(parse_arguments())
