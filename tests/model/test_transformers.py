"""Baton's logits against those of Hugging Face's transformers."""

import json
import os
import subprocess

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import save_file
from torch_modes import Fp64Mode

# Its HTTP client raises OverflowError for a timeout of more than 2**31 ms.
huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT = min(
    huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT, 3600
)

PRETRAINED = ["openai-community/gpt2", "EleutherAI/pythia-14m", "HuggingFaceTB/SmolLM2-135M"]
SEGMENT, MEMORY = 9, 3
CLS, SEP = torch.tensor([101]), torch.tensor([102])
LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "vocab_size": 50,
}
GROUPED = LLAMA | {"num_key_value_heads": 2}
YARN_ROPE = {
    "rope_type": "yarn",
    "rope_theta": 500.0,
    "factor": 4.0,
    "original_max_position_embeddings": 300,
}
GEMMA_LEGACY = GROUPED | {
    "model_type": "gemma3_text",
    "num_hidden_layers": 3,
    "sliding_window": 5,
    "sliding_window_pattern": 2,
    "rope_local_base_freq": 100.0,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def compute_baton_logits(model, segment, precision, ids, rows=None, mask="causal"):
    arguments = [model, segment, precision, mask, *ids.tolist()]
    command = [os.environ["BATON_PROBE"], *map(str, arguments)]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return torch.frombuffer(bytearray(output), dtype=torch.float64).view(rows or len(ids), -1)


def download_model(name, model_class):
    try:
        model = model_class.from_pretrained(name, dtype=torch.float32).eval()
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except OSError:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"{name} can't be downloaded")
    text = "The runner handed the baton on, and the race went on. " * 7
    return model, torch.tensor(tokenizer(text, add_special_tokens=False).input_ids)


@pytest.mark.parametrize("name", PRETRAINED)
@torch.no_grad()
def test_pretrained(name):
    model, ids = download_model(name, transformers.AutoModelForCausalLM)
    fp32_result = model(ids[None]).logits[0]
    fp64_result = model.double()(ids[None]).logits[0]
    rounding_error = (fp32_result - fp64_result).norm()
    assert (compute_baton_logits(name, 512, "fp32", ids) - fp64_result).norm() < 4 * rounding_error
    if model.config.model_type == "gpt2":  # The others do their rotary angles in fp32.
        torch.testing.assert_close(
            compute_baton_logits(name, 512, "fp64", ids), fp64_result, atol=1e-9, rtol=0
        )


@pytest.fixture
def fp64_mode():
    torch.set_default_dtype(torch.float64)
    with Fp64Mode(), torch.no_grad():
        yield
    torch.set_default_dtype(torch.float32)


def save_random_model(model_class, config, directory, has_memory=True):
    """`config` is a transformers config, or the content of a config.json, which is saved as is."""
    if isinstance(config, dict):
        (directory / "config.json").write_text(json.dumps(config))
        config = transformers.AutoConfig.from_pretrained(directory)
    else:
        config.save_pretrained(directory)
    torch.manual_seed(0)
    model = model_class.from_config(config).double().eval()
    for weight in model.parameters():
        weight.add_(torch.randn_like(weight) * 0.2)
    memory = torch.randn(MEMORY, config.get_text_config().hidden_size, dtype=torch.float64)
    prefix = "memory_cell.model." if has_memory else ""
    weights = {prefix + name: weight.clone() for name, weight in model.state_dict().items()}
    if has_memory:
        weights["memory_cell.memory"] = memory
    save_file(weights, directory / "model.safetensors")
    return model, memory


def compute_rmt_logits(model, memory, ids, attention_mask=None):
    logits = []
    for text in model.get_input_embeddings()(ids).split(SEGMENT):
        rows = torch.cat([memory, text, memory])[None]
        out = model.base_model(inputs_embeds=rows, attention_mask=attention_mask)
        logits.append(model.get_output_embeddings()(out.last_hidden_state[0, MEMORY:-MEMORY]))
        memory = out.last_hidden_state[0, -MEMORY:]
    return torch.cat(logits)


# A dict has the keys of transformers 4, and leaves the others to transformers' defaults.
RANDOM_DECODERS = {
    "gpt2": transformers.GPT2Config(
        n_embd=24, n_layer=2, n_head=3, n_inner=40, vocab_size=50, tie_word_embeddings=False
    ),
    "grouped-keys": transformers.LlamaConfig(**GROUPED, tie_word_embeddings=True),
    "biases": transformers.LlamaConfig(**LLAMA, head_dim=16, attention_bias=True, mlp_bias=True),
    "llama3-rope": transformers.LlamaConfig(**LLAMA, rope_parameters=LLAMA3_ROPE),
    "linear-rope": transformers.LlamaConfig(
        **LLAMA, rope_parameters={"rope_type": "linear", "rope_theta": 1e4, "factor": 2.0}
    ),
    "neox": transformers.GPTNeoXConfig(**LLAMA),
    "serial": transformers.GPTNeoXConfig(
        **LLAMA, use_parallel_residual=False, hidden_act="gelu_fast"
    ),
    "qwen2-legacy": GROUPED
    | {
        "model_type": "qwen2",
        "use_sliding_window": True,
        "sliding_window": 4,
        "max_window_layers": 1,
        "rope_theta": 100.0,
        "rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 256},
    },
    "qwen3-legacy": GROUPED | {"model_type": "qwen3", "rope_scaling": YARN_ROPE},
    "qwen3": transformers.Qwen3Config(
        **GROUPED,
        head_dim=16,
        attention_bias=True,
        use_sliding_window=True,
        sliding_window=5,
        layer_types=["sliding_attention", "full_attention"],
        rope_parameters=YARN_ROPE | {"beta_fast": 8, "beta_slow": 2, "truncate": False},
    ),
    "ministral": GROUPED
    | {
        "model_type": "mistral",
        "head_dim": 12,
        "sliding_window": 6,
        "layer_types": ["full_attention", "sliding_attention"],
    },
    "gemma3-legacy": GEMMA_LEGACY,
    "gemma3": transformers.Gemma3TextConfig(
        **GROUPED,
        head_dim=16,
        query_pre_attn_scalar=10,
        attention_bias=True,
        sliding_window=3,
        layer_types=["full_attention", "sliding_attention"],
        rope_parameters={
            "full_attention": YARN_ROPE | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False},
            "sliding_attention": YARN_ROPE | {"rope_theta": 50.0, "attention_factor": 1.3},
        },
    ),
}


@pytest.mark.parametrize("name", RANDOM_DECODERS)
def test_random_backbone_with_memory(name, tmp_path, fp64_mode):
    model, memory = save_random_model(
        transformers.AutoModelForCausalLM, RANDOM_DECODERS[name], tmp_path
    )
    ids = torch.randint(50, (25,))
    actual = compute_baton_logits(tmp_path, SEGMENT, "fp64", ids)
    # gelu_fast has sqrt(2 / pi) to 10 digits.
    tolerance = 1e-8 if name == "serial" else 1e-10
    torch.testing.assert_close(
        actual, compute_rmt_logits(model, memory, ids), atol=tolerance, rtol=0
    )


def test_memory_blocks_share_window_of_last_row(tmp_path, fp64_mode):
    model, memory = save_random_model(transformers.AutoModelForCausalLM, GEMMA_LEGACY, tmp_path)
    keys = torch.arange(SEGMENT + 2 * MEMORY)
    last_keys = keys.clone()[:, None]
    last_keys[:MEMORY], last_keys[-MEMORY:] = MEMORY - 1, keys[-1]
    full_mask = (keys <= last_keys)[None, None]
    masks = {
        "full_attention": full_mask,
        "sliding_attention": full_mask & (keys > last_keys - GEMMA_LEGACY["sliding_window"]),
    }
    ids = torch.randint(50, (3 * SEGMENT,))
    actual = compute_baton_logits(tmp_path, SEGMENT, "fp64", ids, mask="blocks")
    expected = compute_rmt_logits(model, memory, ids, masks)
    torch.testing.assert_close(actual, expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    "config",
    [
        transformers.MistralConfig(**GROUPED, sliding_window=4),
        {
            "model_type": "gemma3",
            "text_config": GEMMA_LEGACY | {"head_dim": 8},
            "vision_config": {"model_type": "siglip_vision_model", "image_size": 16} | LLAMA,
            "mm_tokens_per_image": 1,
        },
    ],
    ids=["mistral", "multimodal-gemma3"],
)
def test_random_backbone_without_memory(config, tmp_path, fp64_mode):
    model, _ = save_random_model(transformers.AutoModelForCausalLM, config, tmp_path, False)
    ids = torch.randint(50, (25,))
    actual = compute_baton_logits(tmp_path, len(ids), "fp64", ids)
    torch.testing.assert_close(actual, model(ids[None]).logits[0], atol=1e-10, rtol=0)


@torch.no_grad()
def test_pretrained_bert():
    name = "google-bert/bert-base-uncased"
    model, ids = download_model(name, transformers.AutoModel)
    rows = torch.cat([CLS, ids, SEP])[None]
    fp32_result = model(rows).pooler_output
    fp64_result = model.double()(rows).pooler_output
    assert (compute_baton_logits(name, 510, "fp32", ids, 1) - fp64_result).norm() < 4 * (
        fp32_result - fp64_result
    ).norm()
    torch.testing.assert_close(
        compute_baton_logits(name, 510, "fp64", ids, 1), fp64_result, atol=1e-9, rtol=0
    )


@torch.no_grad()
def test_pretrained_roberta():
    """The checkpoint is a masked language model, with a pooler that the classifier does not use."""
    name = "FacebookAI/roberta-base"
    model, ids = download_model(name, transformers.AutoModel)
    expected = model.double()(torch.cat([CLS, ids, SEP])[None]).last_hidden_state[:, 0].tanh()
    torch.testing.assert_close(
        compute_baton_logits(name, 510, "fp64", ids, 1), expected, atol=1e-9, rtol=0
    )


@pytest.mark.parametrize(("family", "padding_id"), [("Bert", 0), ("Roberta", 3)])
@torch.no_grad()
def test_random_encoder_with_memory(family, padding_id, tmp_path):
    config = getattr(transformers, f"{family}Config")(
        **LLAMA | {"vocab_size": 110},
        num_labels=5,
        pad_token_id=padding_id,
        architectures=[f"{family}ForSequenceClassification"],
    )
    model, memory = save_random_model(
        transformers.AutoModelForSequenceClassification, config, tmp_path
    )
    embed, ids, expected = model.get_input_embeddings(), torch.randint(50, (25,)), []
    for text in ids.split([25 - 2 * SEGMENT, SEGMENT, SEGMENT]):
        rows = torch.cat([embed(CLS), memory, embed(torch.cat([SEP, text, SEP]))])
        out = model(inputs_embeds=rows[None], output_hidden_states=True)
        expected.append(out.logits)
        memory = out.hidden_states[-1][0, 1 : 1 + MEMORY]
    actual = compute_baton_logits(tmp_path, SEGMENT, "fp64", ids, 3)
    torch.testing.assert_close(actual, torch.cat(expected), atol=1e-10, rtol=0)
