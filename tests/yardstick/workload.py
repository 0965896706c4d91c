"""The peers' command line, and the transformers backbone that it describes."""

import argparse
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from transformers import AttentionInterface, AutoModelForCausalLM, GPT2Config, LlamaConfig


class Shape(NamedTuple):
    """The fields are named after Baton's config keys under `model`."""

    layers: int
    width: int
    heads: int
    key_heads: int
    mlp_width: int
    vocabulary: int
    segment: int
    memory_tokens: int
    key_width: int  # Only ARMT uses it.


class Workload(NamedTuple):
    arch: str
    shape: Shape
    segments: int
    batch: int


# ARMT has a table of its own.
WORKLOADS = {
    "small": Workload("gpt2", Shape(4, 128, 4, 4, 512, 4096, 64, 8, 0), 8, 32),
    "gpt2": Workload("gpt2", Shape(12, 768, 12, 12, 3072, 50257, 512, 16, 0), 4, 2),
    "gpt2-gpu": Workload("gpt2", Shape(12, 768, 12, 12, 3072, 50257, 512, 16, 0), 32, 4),
}


def parse_shape(text: str) -> Shape:
    sizes = list(map(int, text.split(",")))
    if len(sizes) != 6:
        return Shape(*sizes)
    layers, width, heads, vocabulary, segment, memory_tokens = sizes
    return Shape(layers, width, heads, heads, 4 * width, vocabulary, segment, memory_tokens, 64)


def make_argument_parser(
    description: str, workloads: dict[str, Workload], jobs: Sequence[str] = ("train", "eval")
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--job", choices=jobs, default=jobs[0])
    parser.add_argument(
        "--workload", choices=workloads, default="small", help="the defaults of the next four"
    )
    parser.add_argument("--arch", choices=["gpt2", "llama"])
    parser.add_argument(
        "--shape",
        type=parse_shape,
        help=f"{','.join(Shape._fields)}, or layers,width,heads,vocabulary,segment,memory_tokens",
    )
    parser.add_argument("--segments", type=int)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--dtype", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument(
        "--graphs", action="store_true", help="the same, with CUDA graphs (reduce-overhead)"
    )
    parser.add_argument(
        "--precompile",
        action="store_true",
        help="only fill torch.compile's disk cache, with one step that needs little memory",
    )
    return parser


def apply_workload(args: argparse.Namespace, workloads: dict[str, Workload]) -> argparse.Namespace:
    """Replaces each of Workload's fields that is unset or 0 in `args` by that of args.workload."""
    for name, value in workloads[args.workload]._asdict().items():
        setattr(args, name, getattr(args, name) or value)
    return args


def compute_causal_attention(
    _module: torch.nn.Module,
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    _mask: None,
    dropout: float = 0.0,
    **_: object,
) -> tuple[torch.Tensor, None]:
    """Attention without a mask; under torch.compile the stock one loses the fused kernel."""
    is_grouped = q.shape[1] != k.shape[1]
    out = F.scaled_dot_product_attention(
        q, k, v, dropout_p=dropout, is_causal=True, enable_gqa=is_grouped
    )
    return out.transpose(1, 2), None


AttentionInterface.register("causal", compute_causal_attention)


def make_backbone(
    args: argparse.Namespace,
    attention: str = "causal",
    gelu: str = "gelu_pytorch_tanh",
    dropout: float = 0.0,
) -> torch.nn.Module:
    """Returns a causal language model with random weights and a tied head, on args.device."""
    shape = args.shape
    common = {
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "num_attention_heads": shape.heads,
        "max_position_embeddings": shape.segment + 2 * shape.memory_tokens,
        "vocab_size": shape.vocabulary,
        "tie_word_embeddings": True,
        "bos_token_id": 0,
        "eos_token_id": None,
        "attn_implementation": attention,
    }
    if args.arch == "gpt2":
        dropouts = dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop"], dropout)
        config = GPT2Config(n_inner=shape.mlp_width, activation_function=gelu, **dropouts, **common)
    else:
        sizes = {"intermediate_size": shape.mlp_width, "num_key_value_heads": shape.key_heads}
        config = LlamaConfig(attention_dropout=dropout, **sizes, **common)
    torch.manual_seed(0)
    with torch.device(args.device):
        return AutoModelForCausalLM.from_config(config)


def get_blocks(backbone: torch.nn.Module) -> torch.nn.ModuleList:
    body = backbone.base_model
    return body.h if backbone.config.model_type == "gpt2" else body.layers
