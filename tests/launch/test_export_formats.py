"""`baton export --format peft` and `--format authors`, and importing both."""

import json
import shutil
import warnings

import h5py
import peft
import pytest
import torch
import transformers
from conftest import GOLDEN
from safetensors.torch import load_file, save_file

TEXT = "Mary went to the garden. John is out."
LONG_TEXT = GOLDEN / "rmt/text.txt"
TRAINING = [
    *["device=cpu", "precision=fp64", "model.segment=48", "model.memory.tokens=2"],
    *["model.tuning.kind=lora", "model.tuning.rank=3", "model.tuning.alpha=4.5"],
    *["curriculum.segments=2", "curriculum.steps=2", "curriculum.validate_samples=1"],
    *["train.batch=2", "train.lr=0.05", "train.warmup=0", "eval.max_answer=1"],
]
ENCODERS = ["bert", "roberta"]
CHAT_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"
CLASS_COUNT = 6  # The rooms of QA1.


def write_base_model(directory, model_type, seed=0, **settings):
    """Saves a small random model with the golden byte-level tokenizer, and returns it."""
    sizes = {"vocab_size": 260, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"max_position_embeddings": 128, "initializer_range": 0.3}
    sizes |= {"bos_token_id": 256, "eos_token_id": 256, "pad_token_id": None}
    if model_type != "gpt2":
        sizes["intermediate_size"] = 24
    if model_type not in ["gpt2", "gpt_neox", *ENCODERS]:
        sizes |= {"num_key_value_heads": 1, "head_dim": 8}
    if model_type in ENCODERS:
        sizes |= {"pad_token_id": 256, "max_position_embeddings": 400}  # RoBERTa counts from it.
    transformers.set_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **sizes | settings)
    is_encoder = model_type in ENCODERS
    auto_class = transformers.AutoModel if is_encoder else transformers.AutoModelForCausalLM
    model = auto_class.from_config(config)
    model.save_pretrained(directory)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(GOLDEN / "rmt/tokenizer.json"), eos_token="<|endoftext|>"
    )
    tokenizer.add_special_tokens({"cls_token": "[CLS]", "sep_token": "[SEP]"})
    tokenizer.save_pretrained(directory)
    return model.double().eval()


def train_lora(baton, directory, *settings):
    base_setting = f"model.pretrained={directory / 'base'}"
    baton("train", base_setting, *TRAINING, *settings, "--out", directory / "run")
    return directory / "run"


def get_baton_loss(baton, model, text_path=LONG_TEXT):
    return baton.run_json("eval", model, "precision=fp64", "--text", text_path)[0]["loss"]


def compute_loss(model, ids):
    logits = model(input_ids=ids).logits
    return torch.nn.functional.cross_entropy(logits[0, :-1], ids[0, 1:]).item()


def load_adapter(auto_class, directory, **options):
    """Loads `directory`, and checks that peft reads exactly the tensors that it holds."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # Missing keys, or a wrong fan_in_fan_out.
        model = auto_class.from_pretrained(str(directory), dtype=torch.float64, **options)
    stored = load_file(directory / "adapter_model.safetensors")
    assert peft.get_peft_model_state_dict(model).keys() == stored.keys()
    return model


@pytest.fixture(scope="module")
def text_path(baton):
    (baton.directory / "text.txt").write_text(TEXT)
    return baton.directory / "text.txt"


@pytest.mark.parametrize(
    ("model_type", "targets"),
    [
        ("gpt2", "all"),
        ("gpt_neox", "all"),
        ("llama", "qkv,mlp_in"),
        ("qwen3", "q_proj,v_proj,up_proj,o_proj"),
        ("gemma3_text", "all"),
    ],
)
def test_peft_computes_a_decoders_loss(baton, tmp_path, text_path, model_type, targets):
    base = write_base_model(tmp_path / "base", model_type)
    run = train_lora(baton, tmp_path, "model.memory.kind=none", f"model.tuning.targets={targets}")
    log = baton("export", run, "--format", "peft", "--out", tmp_path / "adapter").stderr
    assert "AutoPeftModelForCausalLM" in log and "only the LoRA update" not in log
    model = load_adapter(peft.AutoPeftModelForCausalLM, tmp_path / "adapter")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "adapter")
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    expected = get_baton_loss(baton, run, text_path)
    assert compute_loss(model, ids) == pytest.approx(expected, abs=1e-5)
    assert compute_loss(base, ids) != pytest.approx(expected, abs=1e-2)
    baton("import", tmp_path / "adapter", "--out", tmp_path / "back.h5")
    assert get_baton_loss(baton, tmp_path / "back.h5", text_path) == pytest.approx(expected, 1e-12)


@pytest.mark.parametrize(("model_type", "targets"), [("bert", "key,mlp_out"), ("roberta", "all")])
def test_peft_computes_an_encoders_logits(baton, tmp_path, model_type, targets):
    write_base_model(tmp_path / "base", model_type)
    run = train_lora(baton, tmp_path, "model.memory.kind=none", f"model.tuning.targets={targets}")
    log = baton("export", run, "--format", "peft", "--out", tmp_path / "adapter").stderr
    assert f"num_labels={CLASS_COUNT}" in log
    model = load_adapter(
        peft.AutoPeftModelForSequenceClassification, tmp_path / "adapter", num_labels=CLASS_COUNT
    )
    baton("export", run, "--out", tmp_path / "merged")
    merged = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "merged")
    ids = torch.tensor([list(TEXT.encode())])
    torch.testing.assert_close(model(input_ids=ids).logits, merged(ids).logits)


@pytest.fixture(scope="module")
def armt_run(baton):
    """A directory with `base`, an ARMT `run` with LoRA, and its `adapter`."""
    directory = baton.directory / "armt"
    write_base_model(directory / "base", "llama")
    (directory / "base/chat_template.jinja").write_text(CHAT_TEMPLATE)
    run = train_lora(baton, directory, "model.memory.kind=armt", "model.memory.key_width=4")
    log = baton("export", run, "--format", "peft", "--out", directory / "adapter").stderr
    assert "only the LoRA update" in log
    return directory


def test_an_adapter_with_a_memory_loads_in_peft_and_can_be_trained_again(baton, armt_run, tmp_path):
    load_adapter(peft.AutoPeftModelForCausalLM, armt_run / "adapter")
    model = tmp_path / "back.h5"
    baton("import", armt_run / "adapter", "--out", model)
    (tmp_path / "config.yaml").write_text(baton("inspect", model, "--config").stdout)
    baton("train", tmp_path / "config.yaml", *TRAINING, "--from", model, "--out", tmp_path / "run")
    baton("export", tmp_path / "run", "--format", "peft", "--out", tmp_path / "adapter")

    shutil.copytree(armt_run / "adapter", tmp_path / "partial")
    (tmp_path / "partial/baton_memory.safetensors").unlink()
    message = baton("import", tmp_path / "partial", "--out", tmp_path / "x.h5", code=2).stderr
    assert "no tensor for memory." in message


def test_an_adapter_needs_the_base_model_that_it_was_trained_on(baton, armt_run, tmp_path):
    write_base_model(tmp_path / "other", "llama", seed=1)
    write_base_model(tmp_path / "edited", "llama", rms_norm_eps=0.1)
    export = ["export", armt_run / "run", "--format", "peft", "--out", tmp_path / "adapter"]
    for base, cause in [
        (tmp_path / "other", "differ from those that the adapter was trained on"),
        (tmp_path / "edited", "describes another backbone"),
        (GOLDEN / "armt-llama", "has its own memory"),
    ]:
        assert cause in baton(*export, "--base", base, code=2).stderr
    assert not (tmp_path / "adapter").exists()
    shutil.copytree(armt_run / "base", tmp_path / "copy")
    baton(*export, "--base", tmp_path / "copy")
    config = peft.PeftConfig.from_pretrained(tmp_path / "adapter")
    assert config.base_model_name_or_path == str(tmp_path / "copy")

    shutil.rmtree(tmp_path / "copy")
    command = ["import", tmp_path / "adapter", "--out", tmp_path / "back.h5"]
    assert "name it in model.pretrained" in baton(*command, code=2).stderr
    assert "differ from" in baton(*command, f"model.pretrained={tmp_path}/other", code=2).stderr
    baton(*command, f"model.pretrained={armt_run}/base")


@pytest.mark.parametrize("export_format", ["transformers", "peft", "authors"])
def test_each_format_round_trips_lora_a_memory_and_a_chat_template(
    baton, armt_run, tmp_path, export_format
):
    baton("export", armt_run / "run", "--format", export_format, "--out", tmp_path / "export")
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tmp_path / "export")
    assert tokenizer.chat_template == CHAT_TEMPLATE
    baton("import", tmp_path / "export", "--out", tmp_path / "back.h5")
    with h5py.File(tmp_path / "back.h5") as file:
        chat = json.loads(file["chat"][0])
    # The run was trained on questions that end with GEN.
    assert (chat["template"], chat["is_chat_model"]) == (CHAT_TEMPLATE, False)
    expected = get_baton_loss(baton, armt_run / "run")
    assert get_baton_loss(baton, tmp_path / "back.h5") == pytest.approx(expected, rel=1e-12)


def write_peft_adapter(directory, model_type, auto_class, model_options=None, **settings):
    """Saves a base model and a random adapter with peft, and returns the adapted model."""
    write_base_model(directory / "base", model_type)
    base = auto_class.from_pretrained(directory / "base", **model_options or {})
    config = peft.LoraConfig(r=3, lora_alpha=5, init_lora_weights=False, **settings)
    model = peft.get_peft_model(base, config)
    model.save_pretrained(directory / "adapter")
    return model.double().eval()


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("gpt_neox", {"target_modules": "all-linear", "use_rslora": True}),
        ("mistral", {"target_modules": r".*\.(q|v|gate)_proj", "lora_dropout": 0.1}),
    ],
)
def test_an_adapter_that_peft_saved_imports(baton, tmp_path, text_path, model_type, settings):
    auto_class = transformers.AutoModelForCausalLM
    model = write_peft_adapter(tmp_path, model_type, auto_class, task_type="CAUSAL_LM", **settings)
    baton("import", tmp_path / "adapter", "--out", tmp_path / "model.h5")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "base")
    expected = compute_loss(model, tokenizer(TEXT, return_tensors="pt").input_ids)
    actual = get_baton_loss(baton, tmp_path / "model.h5", text_path)
    assert actual == pytest.approx(expected, abs=1e-5)


def test_an_adapter_of_a_chat_model_gets_no_gen_prompts(baton, tmp_path):
    write_peft_adapter(tmp_path, "mistral", transformers.AutoModelForCausalLM)
    (tmp_path / "base/chat_template.jinja").write_text("{{ messages[0].content }}")
    baton("import", tmp_path / "adapter", "--out", tmp_path / "model.h5")
    default, plain, marked = (
        baton("data", "show", tmp_path / "model.h5", "data.tasks=qa1", "--length=0k", *style).stdout
        for style in ([], ["eval.prompt=plain"], ["eval.prompt=marked"])
    )
    assert default == plain != marked


def test_an_encoders_adapter_imports_with_its_classifier(baton, tmp_path):
    auto_class = transformers.AutoModelForSequenceClassification
    model = write_peft_adapter(tmp_path, "bert", auto_class, {"num_labels": 3}, task_type="SEQ_CLS")
    baton("import", tmp_path / "adapter", "--out", tmp_path / "model.h5")
    baton("export", tmp_path / "model.h5", "--out", tmp_path / "merged")
    merged = auto_class.from_pretrained(tmp_path / "merged", dtype=torch.float64)
    ids = torch.tensor([list(TEXT.encode())])
    torch.testing.assert_close(merged(ids).logits, model(input_ids=ids).logits, atol=1e-5, rtol=0)


def test_other_adapters_are_refused_by_name(baton, tmp_path):
    write_peft_adapter(tmp_path, "llama", transformers.AutoModelForCausalLM)
    adapter = tmp_path / "adapter"
    command = ["import", adapter, "--out", tmp_path / "model.h5"]
    config = json.loads((adapter / "adapter_config.json").read_text())
    for patch, cause in [
        ({"use_dora": True}, "DoRA"),
        ({"rank_pattern": {"q_proj": 2}}, "rank_pattern"),
        ({"layers_to_transform": 0}, "layers_to_transform"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"revision": "step1000"}, "revision step1000"),
        ({"r": 4}, "has the shape [3, 16]"),
    ]:
        (adapter / "adapter_config.json").write_text(json.dumps(config | patch))
        assert cause in baton(*command, code=2).stderr
    (adapter / "adapter_config.json").write_text(json.dumps(config))
    weights = load_file(adapter / "adapter_model.safetensors")
    weights["base_model.model.lm_head.weight"] = torch.zeros(260, 16)
    save_file(weights, adapter / "adapter_model.safetensors")
    assert "lm_head.weight, which is not supported" in baton(*command, code=2).stderr


def read_state_dict(directory):
    if (directory / "pytorch_model.bin").exists():
        return torch.load(directory / "pytorch_model.bin", weights_only=True)
    return load_file(directory / "model.safetensors")


@pytest.mark.parametrize("name", ["rmt", "armt", "armt-llama", "armt-window", "armt-gemma"])
def test_the_authors_format_reproduces_their_checkpoint(baton, tmp_path, name):
    golden, export = GOLDEN / name, tmp_path / "export"
    has_wrapper = "-" not in name
    baton("import", golden, "--out", tmp_path / "model.h5", "model.segment=16")
    baton("export", tmp_path / "model.h5", "--format", "authors", "--out", export)
    torch.testing.assert_close(read_state_dict(export), read_state_dict(golden), atol=0, rtol=0)

    expected = json.loads((golden / "expected.json").read_text())
    config, golden_config = (json.loads((d / "config.json").read_text()) for d in [export, golden])
    if has_wrapper:
        wrapper = json.loads((export / "wrapper_config.json").read_text())
        assert wrapper["wrapper_arguments"]["segment_size"] == expected["segment"]
        assert wrapper["cell_arguments"]["num_mem_tokens"] == expected["memory_tokens"]
        assert wrapper["cell_arguments"].get("d_mem") == expected.get("memory_key_width")
        assert transformers.AutoConfig.from_pretrained(export).n_layer == golden_config["n_layer"]
        with pytest.raises((OSError, ValueError), match="authors-wrapper"):
            transformers.AutoModelForCausalLM.from_pretrained(export)
    else:
        assert config["base_model_config"].items() >= golden_config["base_model_config"].items()
        del config["base_model_config"]
        assert config.items() <= golden_config.items()

    baton("import", export, "--out", tmp_path / "back.h5")
    tolerance = expected.get("tolerance", {"loss": 1e-9})["loss"]
    loss = get_baton_loss(baton, tmp_path / "back.h5")
    assert loss == pytest.approx(expected["loss"], abs=tolerance)


@pytest.mark.parametrize(
    ("name", "setting", "cause"),
    [
        ("rmt", "rescale=true", "model.memory.rescale=true"),
        ("rmt", "mask=blocks", "model.memory.mask=blocks"),
        ("armt", "denominator=false", "denominator=false with model.memory.normalize=false"),
    ],
)
def test_a_format_refuses_what_it_cannot_hold(baton, tmp_path, name, setting, cause):
    model, settings = tmp_path / "model.h5", ["model.segment=16", f"model.memory.{setting}"]
    baton("import", GOLDEN / name, "--out", model, *settings)
    export = ["export", model, "--out", tmp_path / "export", "--format"]
    assert cause in baton(*export, "authors", code=2).stderr
    assert "model.tuning.kind=full" in baton(*export, "peft", code=2).stderr
    assert not (tmp_path / "export").exists()


def test_settings_are_compared_with_the_authors_config_by_their_effect(baton, tmp_path):
    command = ["import", GOLDEN / "armt-window", "--out", tmp_path / "model.h5"]
    conflicts = [f"model.memory.{s}" for s in ["layers=auto", "normalize=false", "sink=auto"]]
    message = baton(*command, *conflicts, code=2).stderr
    for conflict in ["layers=0,2, not 0,1,2", "normalize=true, not false", "sink=1, not 0"]:
        assert conflict in message
    baton(*command, "model.memory.sink=1", "model.memory.correction=true")
    pretrained = [f"model.pretrained={GOLDEN}/armt-gemma", "model.memory.kind=armt"]
    pretrained += ["curriculum.segments=8"]
    message = baton("train", *pretrained, "--out", tmp_path / "run", code=2).stderr
    assert "model.memory.tokens=3, not 16" in message
