"""Exported RMT and ARMT models in transformers and lm-evaluation-harness, against Baton in fp64."""

import copy
import functools
import json
import math
import os
import tempfile

# The libraries read these when they are imported.
HF_HOME = tempfile.TemporaryDirectory()
os.environ |= {"HF_HOME": HF_HOME.name, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}

import h5py  # noqa: E402
import numpy as np  # noqa: E402
import pytest  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from conftest import GOLDEN, ROOT  # noqa: E402
from torch_modes import Fp64Mode  # noqa: E402
from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: E402

SEGMENT_LENGTH = 16
TEXT = (
    "Mary went to the garden. John is out, and took 3 apples with him. Sandra journeyed to the "
    "office; Daniel dropped the milk in a hallway. Then everyone slept until the sun came up. "
    "Nobody remembered where the football was, so they asked Fred, who had been to the cinema."
)
QUESTION = " Where is Mary?"
TINY_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
GROUPED_SIZES = {"num_key_value_heads": 2, "head_dim": 8}
MIXED_LAYERS = {"layer_types": ["sliding_attention", "full_attention"], **GROUPED_SIZES}
# By name: model.memory's settings, and a family to train from scratch or a pretrained config.
MODELS = {
    "gpt2-rmt": ("kind=rmt rescale=true mask=blocks window=true", "gpt2"),
    "gpt2-armt": ("kind=armt denominator=false normalize=true", "gpt2"),
    "llama-rmt": ("kind=rmt", "llama"),
    "llama-armt": ("kind=armt", "llama"),
    "qwen3-armt": ("kind=armt layers=1 sink=2 mask=blocks correction=false", "qwen3"),
    "neox-armt": ("kind=armt normalize=true", {"model_type": "gpt_neox"}),
    "gemma3-armt": (
        "kind=armt window=true sink=true mask=blocks",
        {"model_type": "gemma3_text", "sliding_window": 2, **MIXED_LAYERS},
    ),
    "qwen2-rmt": (
        "kind=rmt mask=blocks",
        {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 7, **MIXED_LAYERS},
    ),
    "mistral-armt": (
        "kind=armt window=true sink=true",
        {"model_type": "mistral", "sliding_window": 21, **GROUPED_SIZES},
    ),
}
STATEFUL_MODELS = ["gpt2-rmt", "gemma3-armt"]


def save_backbone(directory, values):
    """Saves a random backbone that has more embeddings than its tokenizer has tokens."""
    tokenizer_path = str(GOLDEN / "armt-llama/tokenizer.json")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=tokenizer_path)
    tokenizer.add_special_tokens(
        {"eos_token": "<|endoftext|>", "extra_special_tokens": ["<|gen|>"]}
    )
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content + eos_token }}{% endfor %}"
    )
    tokenizer.save_pretrained(directory)
    ids = {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": None, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(
        **values,
        **TINY_SIZES,
        **ids,
        intermediate_size=48,
        vocab_size=len(tokenizer) + 100,
        max_position_embeddings=32,
        initializer_range=0.2,
    )
    transformers.set_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(directory)


def load_model(directory, **options):
    model, info = AutoModelForCausalLM.from_pretrained(
        directory, trust_remote_code=True, output_loading_info=True, **options
    )
    assert not any(info.values()), info
    return model


def compute_fp64_loss(directory, ids):
    with Fp64Mode():
        return load_model(directory)(ids, labels=ids).loss.item()


class Export:
    """One of MODELS with random weights, so that all outputs depend on the memory."""

    def __init__(self, baton, name):
        memory, backbone = MODELS[name]
        self.baton, self.directory = baton, baton.directory / name
        settings = [f"model.memory.{setting}" for setting in f"{memory} tokens=3".split()]
        settings += ["model.memory.key_width=4"] * ("armt" in name)
        settings += [f"model.segment={SEGMENT_LENGTH}", "device=cpu", "precision=fp64"]
        settings += ["curriculum.segments=8", "curriculum.steps=1", "train.batch=1"]
        if isinstance(backbone, str):
            settings += [f"model.arch={backbone}"]
        else:
            save_backbone(baton.directory / f"{name}-backbone", backbone)
            settings += [f"model.pretrained={name}-backbone", "model.tuning.kind=lora"]
            settings += [f"model.{key}=auto" for key in ["arch", "layers", "width", "heads"]]
            settings += ["data.tokenizer=auto", "train.optimizer=adamw"]
        baton.train(f"{name}-run", *settings)
        self.checkpoint = baton.directory / f"{name}-run/best.h5"
        random = np.random.default_rng(0)
        with h5py.File(self.checkpoint, "r+") as file:
            for key, weight in file["model"].items():
                weight[...] += random.normal(0, 0.03 if "tuning" in key else 0.2, weight.shape)
        baton("export", self.checkpoint, "--out", self.directory)
        self.model = load_model(self.directory)
        self.tokenizer = AutoTokenizer.from_pretrained(self.directory, trust_remote_code=True)
        self.ids = self.tokenizer(TEXT, return_tensors="pt").input_ids
        self.loss = self.compute_baton_loss(self.checkpoint)

    def compute_baton_loss(self, model):
        (self.baton.directory / "text.txt").write_text(TEXT)
        return self.baton.run_json("eval", model, "--text", "text.txt")[0]["loss"]

    def make_padded_batch(self, side):
        """Returns samples that end before, at and after a segment boundary, and their batch."""
        lengths = [1, SEGMENT_LENGTH - 1, SEGMENT_LENGTH, 2 * SEGMENT_LENGTH + 1, 58]
        samples = [self.ids[:, index : index + length] for index, length in enumerate(lengths)]
        rows = {"input_ids": [sample[0].tolist() for sample in samples]}
        return samples, self.tokenizer.pad(rows, padding_side=side, return_tensors="pt")


@pytest.fixture(scope="module")
def get_export(baton):
    return functools.cache(lambda name: Export(baton, name))


def generate_logits(model, input_ids, **options):
    """Returns [batch_size, step_count, vocab_size] for an answer that crosses segments."""
    torch.manual_seed(0)
    options |= {"max_new_tokens": SEGMENT_LENGTH + 2, "eos_token_id": None}
    output = model.generate(input_ids, output_logits=True, return_dict_in_generate=True, **options)
    return torch.stack(output.logits, 1)


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_the_loss_and_the_greedy_answer_are_batons(baton, get_export, name):
    export = get_export(name)
    model, tokenizer, ids = export.model, export.tokenizer, export.ids
    assert ids.shape[1] > 4 * SEGMENT_LENGTH
    output = model(ids, labels=ids)
    assert output.loss.item() == pytest.approx(export.loss, rel=1e-5)
    assert compute_fp64_loss(export.directory, ids) == pytest.approx(export.loss, abs=1e-9)
    # The last segment alone has other logits, so the memory matters to that loss.
    alone = model(ids[:, 3 * SEGMENT_LENGTH : 4 * SEGMENT_LENGTH]).logits[0, -1]
    assert (alone - output.logits[0, 4 * SEGMENT_LENGTH - 1]).abs().max() > 0.01

    prompt = ids[0].tolist() + tokenizer.encode(QUESTION.strip(), add_special_tokens=False)
    prompt.append(model.config.gen_token_id)
    count = 2 * SEGMENT_LENGTH + 3
    generated = model.generate(torch.tensor([prompt]), max_new_tokens=count)[0, len(prompt) :]
    assert len(generated) > SEGMENT_LENGTH
    ask = ["ask", export.checkpoint, f"eval.max_answer={count}", "--context", "text.txt", QUESTION]
    expected = baton.run_json(*ask)[0]["answer"]
    actual = tokenizer.decode(generated).removesuffix(tokenizer.eos_token)
    # The number of replacement characters for invalid UTF-8 is up to the decoder.
    assert actual.replace("\ufffd", "").strip() == expected.replace("\ufffd", "").strip()


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("name", [*STATEFUL_MODELS, "llama-rmt", "mistral-armt"])
def test_a_padded_sample_has_the_results_of_that_sample_alone(get_export, name, side):
    model = get_export(name).model
    samples, batch = get_export(name).make_padded_batch(side)
    output = model(**batch, labels=batch.input_ids)
    losses = []
    for sample, logits, mask in zip(samples, output.logits, batch.attention_mask, strict=True):
        assert_close(logits[mask.bool()], model(sample).logits[0])
        losses += torch.nn.functional.cross_entropy(
            logits[mask.bool()][:-1], sample[0, 1:], reduction="none"
        ).tolist()
    assert output.loss.item() == pytest.approx(np.mean(losses))
    assert_close(model(**batch, logits_to_keep=20).logits, output.logits[:, -20:])
    columns = torch.tensor([40, 3])
    assert_close(model(**batch, logits_to_keep=columns).logits, output.logits[:, columns])

    expected = torch.cat([generate_logits(model, sample) for sample in samples])
    assert_close(generate_logits(model, **batch), expected)


@pytest.mark.parametrize("name", STATEFUL_MODELS)
def test_the_cache_changes_no_result_and_does_not_grow(get_export, name):
    model, ids = get_export(name).model, get_export(name).ids
    cache, chunks, sizes = None, [], []
    for chunk in ids.split(SEGMENT_LENGTH // 2, 1)[:-1]:
        with torch.no_grad():
            output = model(chunk, cache=cache)
        cache = output.cache
        chunks.append(output.logits)
        sizes.append(sum(tensor.numel() for tensor in cache.tensors.values()))
    assert_close(torch.cat(chunks, 1), model(ids).logits[:, : cache.get_seq_length()])
    assert max(sizes) == max(sizes[:4])

    continued = generate_logits(model, ids, cache=copy.deepcopy(cache))
    assert_close(continued, generate_logits(model, ids))
    for search in [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 2}]:
        expected = generate_logits(model, ids[:, :20], use_cache=False, **search)
        assert_close(generate_logits(model, ids[:, :20], **search), expected)

    row_counts = []
    with model.get_input_embeddings().register_forward_hook(
        lambda module, inputs, output: row_counts.append(output.shape[1])
    ):
        model.generate(ids[:, :SEGMENT_LENGTH], max_new_tokens=9, eos_token_id=None)
    assert row_counts[2:] == [1] * 7


@pytest.mark.parametrize("name", STATEFUL_MODELS)
def test_the_gradient_flows_through_the_memory(get_export, name):
    model = load_model(get_export(name).directory)
    _, batch = get_export(name).make_padded_batch("left")
    labels = batch.input_ids.clone()
    labels[:, :-3] = -100
    model(**batch, labels=labels).loss.backward()
    gradients = {key: weight.grad for key, weight in model.named_parameters()}
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients.values())
    if name == "gpt2-rmt":  # ARMT's key sum has a factor without a gradient.
        memory, losses = model.memory_cell.memory, []
        for step in [1e-6, -1e-6]:
            weights = {"memory_cell.memory": memory + step * memory.grad}
            inputs = {**batch, "labels": labels}
            losses.append(torch.func.functional_call(model, weights, (), inputs).loss)
        assert_close((losses[0] - losses[1]) / 2e-6, memory.grad.square().sum())

    model.train().zero_grad()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    model.activation_checkpointing_enable()
    model(**batch, labels=labels).loss.backward()
    assert_close({key: weight.grad for key, weight in model.named_parameters()}, gradients)
    model.activation_checkpointing_enable({"use_reentrant": True})
    with pytest.raises(ValueError, match="use_reentrant=False"):
        model(**batch)


@pytest.mark.parametrize("name", [*STATEFUL_MODELS, "neox-armt"])
def test_a_saved_copy_loads_in_transformers_and_in_baton(baton, get_export, name, tmp_path):
    export = get_export(name)
    model, ids = load_model(export.directory), export.ids
    with torch.no_grad():
        model.memory_cell.memory.neg_()
    loss = model(ids, labels=ids).loss.item()
    assert loss != pytest.approx(export.loss, abs=1e-4)
    model.save_pretrained(tmp_path, max_shard_size="100kB")
    export.tokenizer.save_pretrained(tmp_path)
    assert load_model(tmp_path)(ids, labels=ids).loss.item() == loss
    loss = compute_fp64_loss(tmp_path, ids)
    baton("import", tmp_path, "--out", tmp_path / "back.h5")
    assert export.compute_baton_loss(tmp_path / "back.h5") == pytest.approx(loss, abs=1e-9)

    for directory in [export.directory, tmp_path]:
        with pytest.raises((OSError, ValueError), match="trust_remote_code"):
            type(model.memory_cell.model).from_pretrained(directory)
    for path in (ROOT / "model/io/remote_code").glob("*baton*.py"):
        if path.name != "tokenization_baton.py":
            assert (export.directory / path.name).read_text() == path.read_text()


@pytest.mark.parametrize("name", STATEFUL_MODELS)
def test_loading_options_and_the_pipeline(get_export, name):
    export = get_export(name)
    ids = export.ids
    model = load_model(export.directory, dtype=torch.bfloat16, device_map="cpu")
    assert {weight.dtype for weight in model.parameters()} == {torch.bfloat16}
    assert model(ids, labels=ids).loss.item() == pytest.approx(export.loss, rel=0.03)
    model = load_model(export.directory, dtype=torch.float32)
    with torch.autocast("cpu"):
        assert model(ids, labels=ids).loss.item() == pytest.approx(export.loss, rel=0.03)

    generate = transformers.pipeline("text-generation", export.directory, trust_remote_code=True)
    options = {"max_new_tokens": 5, "do_sample": False}
    expected = export.model.generate(ids, **options)[0].tolist()
    assert generate(TEXT, return_tensors=True, **options)[0]["generated_token_ids"] == expected
    assert export.model.generation_config.eos_token_id == [export.tokenizer.eos_token_id]


def test_the_tokenizer_has_the_backbones_chat_template(get_export):
    messages = [{"role": "user", "content": "Hi"}]
    text = get_export("neox-armt").tokenizer.apply_chat_template(messages, tokenize=False)
    assert text == "user: Hi<|endoftext|>"


def test_unsupported_inputs_are_refused(get_export):
    model, ids = get_export("llama-rmt").model, get_export("llama-rmt").ids[:, :4]
    for arguments, cause in [
        ({"position_ids": torch.tensor([[0, 1, 0, 1]])}, "packed"),
        ({"attention_mask": torch.ones(1, 1, 4, 4)}, "2D"),
        ({"attention_mask": torch.zeros(1, 4)}, "no unmasked token"),
        ({"cache": transformers.DynamicCache()}, "DynamicCache"),
        ({"labels": ids, "logits_to_keep": 1}, "logits_to_keep=0"),
        ({"output_hidden_states": True}, "output_hidden_states"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model(ids, **arguments)
    with pytest.raises(ValueError, match="without its memory"):
        model.memory_cell.model(ids)


def test_lm_eval_scores_whole_inputs(baton, get_export, tmp_path):
    import lm_eval
    from lm_eval.tasks import TaskManager

    export = get_export("gpt2-armt")
    model, tokenizer = export.model, export.tokenizer
    texts = [TEXT, TEXT[:89], TEXT[:9]]
    (tmp_path / "texts.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in texts))
    for output_type, fields in {
        "loglikelihood_rolling": {"doc_to_text": "", "doc_to_target": "text"},
        "loglikelihood": {"doc_to_text": "text", "doc_to_target": QUESTION},
        "generate_until": {
            "doc_to_text": "text",
            "doc_to_target": "garden",
            "generation_kwargs": {"until": ["\0\0"], "max_gen_toks": 20, "do_sample": False},
        },
    }.items():
        task = {"task": output_type, "output_type": output_type, "test_split": "train", **fields}
        task["dataset_path"] = "json"
        task["dataset_kwargs"] = {"data_files": str(tmp_path / "texts.jsonl")}
        (tmp_path / f"{output_type}.yaml").write_text(json.dumps(task))
    samples = lm_eval.simple_evaluate(
        "hf",
        f"pretrained={export.directory},trust_remote_code=True",
        tasks=["loglikelihood_rolling", "loglikelihood", "generate_until"],
        task_manager=TaskManager(include_path=str(tmp_path), include_defaults=False),
        batch_size=3,
        device="cpu",
        bootstrap_iters=0,
    )["samples"]
    results = {task: [row["filtered_resps"][0] for row in rows] for task, rows in samples.items()}

    # lm-eval puts EOS before a document, so that the first token is scored too.
    (tmp_path / "eos.txt").write_text(tokenizer.eos_token + TEXT)
    arguments = ["data.special_tokens=control", "--text", tmp_path / "eos.txt"]
    [score] = baton.run_json("eval", export.checkpoint, *arguments)
    perplexity = math.exp(-results["loglikelihood_rolling"][0] / export.ids.shape[1])
    assert perplexity == pytest.approx(score["perplexity"], rel=1e-5)
    for index, text in enumerate(texts):
        prompt = tokenizer(text, return_tensors="pt").input_ids
        ids = tokenizer(text + QUESTION, return_tensors="pt").input_ids
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < prompt.shape[1], -100)
        loss = model(ids, labels=labels, num_items_in_batch=1).loss.item()
        assert results["loglikelihood"][index][0] == pytest.approx(-loss, rel=1e-5)
        generated = model.generate(prompt, max_new_tokens=20)[0, prompt.shape[1] :]
        expected = tokenizer.decode(generated, skip_special_tokens=True)
        assert results["generate_until"][index] == expected
