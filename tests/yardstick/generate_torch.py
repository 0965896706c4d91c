#!/usr/bin/env python3
"""Greedy decoding with transformers' generate and a KV cache: the yardstick for `baton ask`.

A prompt has half a segment of tokens, and one more for each row of RMT's memory. --compile and
--graphs use a static cache. Prints one JSON line. tokens_per_s counts new tokens only.
"""

import argparse

import torch
from timing import measure_throughput
from transformers import CompileConfig, GenerationConfig
from workload import WORKLOADS, apply_workload, make_argument_parser, make_backbone


def parse_arguments(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = make_argument_parser(__doc__, WORKLOADS, ["generate"])
    parser.add_argument("--new-tokens", type=int, help="at most half a segment, the default")
    args = apply_workload(parser.parse_args(arguments), WORKLOADS)
    max_count = args.shape.segment // 2
    args.new_tokens = args.new_tokens or max_count
    if args.new_tokens > max_count:
        parser.error(f"--new-tokens is {args.new_tokens}, but half a segment is {max_count}")
    return args


def run_benchmark(args: argparse.Namespace) -> None:
    dtype = torch.bfloat16 if args.dtype == "bf16" else torch.float32
    model = make_backbone(args, "sdpa").to(dtype).eval()
    config = GenerationConfig(max_new_tokens=args.new_tokens, do_sample=False)
    if args.compile or args.graphs:
        config.cache_implementation = "static"
        config.compile_config = CompileConfig(mode="reduce-overhead" if args.graphs else "default")
        config.compile_config._compile_all_devices = True  # Otherwise it skips CPUs.
    prompt_length = args.shape.memory_tokens + args.shape.segment // 2

    def run_step(ids: torch.Tensor) -> None:
        output = model.generate(ids, generation_config=config, attention_mask=torch.ones_like(ids))
        new_count = output.shape[1] - prompt_length
        assert new_count == args.new_tokens, f"generated {new_count} of {args.new_tokens} tokens"

    measure_throughput(run_step, (args.batch, prompt_length), args.batch * args.new_tokens, args)


if __name__ == "__main__":
    run_benchmark(parse_arguments())
