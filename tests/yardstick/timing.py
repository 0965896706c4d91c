"""Compiles and times a peer, and prints its JSON line."""

import argparse
import json
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch


def compile_if_requested(function: Callable[..., Any], args: argparse.Namespace) -> Any:
    if not (args.compile or args.graphs):
        return function
    # Only mixed lengths have too many shapes to compile each one.
    dynamic = None if args.mixed else False
    return torch.compile(function, dynamic=dynamic, mode="reduce-overhead" if args.graphs else None)


def measure_throughput(
    run_step: Callable[[torch.Tensor], object],
    input_shape: tuple[int, int],
    token_count: int,
    args: argparse.Namespace,
) -> None:
    """Times `run_step` on random token ids of `input_shape`. A step counts `token_count` tokens."""
    is_cuda = args.device.startswith("cuda")
    if is_cuda and args.dtype == "bf16":
        torch.set_float32_matmul_precision("high")  # TF32 for the GEMMs outside autocast.

    def time_step() -> float:
        ids = torch.randint(args.shape.vocabulary, input_shape, device=args.device)
        start_time = time.perf_counter()
        if args.graphs:
            torch.compiler.cudagraph_mark_step_begin()
        run_step(ids)
        if is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start_time

    # Every step has the same shapes. The first compiles them, and the second records the graphs.
    warmup_seconds = time_step()
    if args.precompile:
        print(json.dumps({"warmup_s": warmup_seconds}))
        return
    warmup_seconds += sum(time_step() for _ in range(2 if args.graphs else int(is_cuda)))
    step_seconds = statistics.median(time_step() for _ in range(args.steps))
    peak_bytes = (
        torch.cuda.max_memory_allocated()
        if is_cuda
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    )
    figures = {
        "step_s": step_seconds,
        "warmup_s": warmup_seconds,
        "tokens_per_s": token_count / step_seconds,
        "peak_mib": peak_bytes >> 20,
    }
    print(json.dumps(vars(args) | figures))
