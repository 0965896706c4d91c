"""What the RMT and ARMT peers share: the loop over segments, the loss and the training step."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from lora import add_lora, add_peft_lora
from timing import measure_throughput
from torch.utils._pytree import tree_map
from transformers.pytorch_utils import Conv1D
from workload import get_blocks

ANSWER_TOKENS = 3
IGNORED_LABEL = -100


def copy_dense(tensor: torch.Tensor) -> torch.Tensor:
    """Unlike contiguous(), it also resets a size-1 dimension's stride, which saves compilations."""
    return tensor.clone(memory_format=torch.contiguous_format)


def compute_loss_sum(head: torch.nn.Module, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    logits = head(x).flatten(0, 1)
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    return F.cross_entropy(logits, labels.flatten(), ignore_index=IGNORED_LABEL, reduction="sum")


class RecurrentModel(torch.nn.Module):
    """A subclass defines the state: tensors, possibly nested, with the batch dimension first."""

    def __init__(self, backbone: torch.nn.Module, args: argparse.Namespace) -> None:
        super().__init__()
        self.backbone, self.segment = backbone, args.shape.segment
        self.has_graph_step_per_segment = args.graphs and args.job == "eval"
        compiles_loss = args.text and (args.compile or args.graphs)
        self.compute_loss_sum = (
            torch.compile(compute_loss_sum) if compiles_loss else compute_loss_sum
        )

    def make_initial_state(self, batch_size: int) -> Any:
        raise NotImplementedError

    def run_segment(self, x: torch.Tensor, state: Any, writes: bool) -> tuple[torch.Tensor, Any]:
        """Returns the last hidden states of the text embeddings `x`, and the next state."""
        raise NotImplementedError

    def embed_segments(self, ids: torch.Tensor, lengths: list[int]) -> Iterator[torch.Tensor]:
        """Yields each segment's embeddings, for the samples that reach it, with dense strides."""
        embed = self.backbone.get_input_embeddings()
        # Training does one lookup in all, because each has a gradient of the whole table's size.
        is_training = torch.is_grad_enabled()
        for index, inputs in enumerate((embed(ids) if is_training else ids).split(self.segment, 1)):
            inputs = inputs[: sum(length > index * self.segment for length in lengths)]
            yield copy_dense(inputs) if is_training else embed(inputs)

    def compute_loss(self, ids: torch.Tensor, lengths: list[int], is_text: bool) -> torch.Tensor:
        """Returns the mean loss of each sample's last ANSWER_TOKENS tokens, or with `is_text` of
        all but its first. `lengths` must be descending multiples of the segment length.
        """
        state, hidden_states, labels, loss_sums = self.make_initial_state(len(ids)), [], [], []
        for index, x in enumerate(self.embed_segments(ids, lengths)):
            start, stop = index * self.segment, (index + 1) * self.segment
            active_count, continuing_count = len(x), sum(length > stop for length in lengths)
            if self.has_graph_step_per_segment:
                # One graph step of thousands of calls would be slow to record and to check. A new
                # step invalidates the outputs of the previous one, hence the copies.
                state = tree_map(torch.clone, state)
                torch.compiler.cudagraph_mark_step_begin()
            x, state = self.run_segment(x, state, continuing_count > 0)
            if 0 < continuing_count < active_count:
                state = tree_map(lambda tensor, count=continuing_count: tensor[:count], state)
            if is_text:
                next_ids = ids[:active_count, start : stop + 1].roll(-1, 1)[:, : self.segment]
                next_ids[continuing_count:, -1] = IGNORED_LABEL
                inputs = x.contiguous(), next_ids.contiguous()
                loss_sums.append(self.compute_loss_sum(self.backbone.lm_head, *inputs))
            elif continuing_count < active_count:
                hidden_states.append(x[continuing_count:, -ANSWER_TOKENS - 1 : -1].clone())
                labels.append(ids[continuing_count:active_count, stop - ANSWER_TOKENS : stop])
        if is_text:
            return torch.stack(loss_sums).sum() / (sum(lengths) - len(lengths))
        inputs = torch.cat(hidden_states), torch.cat(labels)
        return compute_loss_sum(self.backbone.lm_head, *inputs) / (len(lengths) * ANSWER_TOKENS)


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--text", action="store_true", help="a label at every token")
    parser.add_argument("--mixed", action="store_true", help="lengths from 1 to --segments")
    parser.add_argument(
        "--lora", type=int, metavar="RANK", help="freeze the backbone, and add LoRA"
    )
    parser.add_argument(
        "--peft", action="store_true", help="with --lora: on all linear layers, through peft"
    )


def make_sample_lengths(args: argparse.Namespace) -> list[int]:
    """Returns the same descending lengths for every step, so that a warm-up covers every shape.

    With args.mixed they are evenly spaced quantiles of Baton's uniform distribution, so both the
    mean and the maximum are close to those that Baton expects in a batch.
    """
    if args.precompile and args.mixed:
        counts = [3, *[2] * args.batch][: args.batch - 1] + [1]  # Batch sizes N, N - 1 and 1.
    elif args.mixed:
        counts = [args.segments * i // (args.batch + 1) + 1 for i in range(args.batch, 0, -1)]
    else:
        counts = [args.segments] * args.batch
    return [count * args.shape.segment for count in counts]


def measure_model(
    model: RecurrentModel,
    compute_loss: Callable[[torch.Tensor, list[int], bool], torch.Tensor],
    args: argparse.Namespace,
    is_tuned: bool = True,
) -> None:
    is_training, is_bf16 = args.job == "train", args.dtype == "bf16"
    if args.lora:
        with torch.device(args.device):
            (add_peft_lora if args.peft else add_lora)(model.backbone, args.lora)
    model.to(args.device).train(is_training)
    if is_tuned and is_bf16:
        # Autocast would convert the weights that aren't trained again in every segment.
        for module in get_blocks(model.backbone).modules():
            is_projection = isinstance(module, torch.nn.Linear | Conv1D)
            if is_projection and not (is_training and module.weight.requires_grad):
                module.bfloat16()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=1e-5, fused=is_tuned or None)
    autocast = torch.autocast(torch.device(args.device).type, torch.bfloat16, enabled=is_bf16)
    lengths = make_sample_lengths(args)

    def run_step(ids: torch.Tensor) -> None:
        with autocast, torch.set_grad_enabled(is_training):
            loss = compute_loss(ids, lengths, args.text)
        if is_training:
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    measure_throughput(run_step, (len(lengths), lengths[0]), sum(lengths), args)
