"""`baton export`, back into Baton as a bare backbone, and into transformers."""

import json
import shutil

import h5py
import pytest
from conftest import GOLDEN
from safetensors.numpy import load_file, save_file

TEXT = "Mary went to the garden. John is out."
SHORT = ["curriculum.segments=1", "device=cpu", "precision=fp64"]


@pytest.mark.parametrize("kind", ["rmt", "armt"])
def test_the_authors_weights_round_trip(baton, kind):
    golden = GOLDEN / kind
    baton("import", golden, "--out", f"{kind}.h5", "model.segment=16")
    baton("export", f"{kind}.h5", "--out", kind)
    actual, expected = (
        load_file(path / "model.safetensors") for path in [baton.directory / kind, golden]
    )
    assert actual.keys() == expected.keys()
    assert all((actual[name] == expected[name]).all() for name in expected)
    assert "exists already" in baton("export", f"{kind}.h5", "--out", kind, code=2).stderr


def assert_golden_loss(baton, model, golden, ranks=1):
    arguments = ["eval", model, "precision=fp64", "--text", golden / "text.txt"]
    [score] = baton.run_json(*arguments, ranks=ranks)
    expected = json.loads((golden / "expected.json").read_text())
    assert score["tokens"] == expected["tokens"]
    assert score["loss"] == pytest.approx(expected["loss"], abs=expected["tolerance"]["loss"])


@pytest.mark.parametrize(("name", "ranks"), [("armt-window", 3), ("armt-gemma", 2)])
def test_an_armt_with_the_authors_config_imports_without_settings(baton, name, ranks):
    baton("import", GOLDEN / name, "--out", f"{name}.h5")
    assert_golden_loss(baton, f"{name}.h5", GOLDEN / name, ranks)


def test_settings_that_conflict_with_the_authors_config_are_refused(baton):
    golden = GOLDEN / "armt-window"
    for setting, cause in [
        ("model.segment=8", "segment_size 16"),
        ("model.memory.window=false", "model.memory.window=true, not false"),
    ]:
        assert cause in baton("import", golden, "--out", "conflict.h5", setting, code=2).stderr


def test_an_inner_loop_armt_imports_with_its_base_model(baton, tmp_path):
    golden = GOLDEN / "armt-llama"
    config = json.loads((golden / "config.json").read_text())
    base, source = tmp_path / "base", tmp_path / "source"
    base.mkdir()
    source.mkdir()
    (base / "config.json").write_text(json.dumps(config["base_model_config"]))
    shutil.copy(golden / "tokenizer.json", base)
    shards = {"a.safetensors": {}, "b.safetensors": {}}
    for name, weight in load_file(golden / "model.safetensors").items():
        shard = shards["a.safetensors" if "mlp" in name else "b.safetensors"]
        shard[name.replace("layers.1.layer.", "layers.1.")] = weight
    for file_name, shard in shards.items():
        save_file(shard, source / file_name)
    weight_map = {name: file_name for file_name, shard in shards.items() for name in shard}
    (source / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))

    config |= {"base_model_config": None, "n_heads": 1, "gating": False, "wrap_layers": [1, 0, 1]}
    (source / "config.json").write_text(json.dumps(config))
    command = ["import", source, "--out", tmp_path / "model.h5"]
    assert "no base_model_name" in baton(*command, code=2).stderr
    (source / "config.json").write_text(json.dumps(config | {"base_model_name": str(base)}))
    assert "attend across segments" in baton(*command).stderr
    assert_golden_loss(baton, tmp_path / "model.h5", golden)


def get_text_loss(baton, model):
    (baton.directory / "long.txt").write_text(TEXT * 9)
    return baton.run_json("eval", model, "--text", "long.txt")[0]["loss"]


@pytest.mark.parametrize(
    "memory",
    [
        "rmt rescale=true mask=blocks cache=9",
        "armt normalize=true key_width=4 window=true sink=true layers=1 denominator=false",
        "xl",
        "camelot slots=9 layers=1",
        "none",
    ],
)
def test_an_export_imports_without_settings_and_is_no_plain_model(baton, memory):
    import transformers

    kind = memory.split()[0]
    settings = [f"model.memory.{setting}" for setting in f"kind={memory}".split()]
    run, directory = f"{kind}-trained", baton.directory / f"{kind}-export"
    baton.train(run, *SHORT, *settings)
    baton("export", run, "--out", directory)
    baton("import", directory, "--out", f"{kind}-back.h5")
    assert get_text_loss(baton, f"{kind}-back.h5") == get_text_loss(baton, run)
    assert transformers.AutoTokenizer.from_pretrained(directory).eos_token == "<|endoftext|>"
    if kind == "none":
        return
    for auto_class in [transformers.AutoModelForCausalLM, transformers.AutoModel]:
        cause = "contains custom code" if kind == "armt" else "model type `baton`"
        with pytest.raises(ValueError, match=cause):
            auto_class.from_pretrained(directory, trust_remote_code=kind != "armt")
    with pytest.raises((OSError, ValueError), match="baton-import"):
        transformers.LlamaForCausalLM.from_pretrained(directory)


@pytest.mark.parametrize(
    ("memory", "released_settings"),
    [("xl sink=0", {}), ("armt key_width=4", {"model.memory.layers": "1"})],
)
def test_an_export_without_the_key_sink_has_the_memory_of_its_release(
    baton, tmp_path, memory, released_settings
):
    run, directory = tmp_path / "run", tmp_path / "export"
    settings = [f"model.memory.{setting}" for setting in f"kind={memory}".split()]
    baton.train(run, *SHORT, "curriculum.steps=1", *settings)
    baton("export", run, "--out", directory)
    config = json.loads((directory / "config.json").read_text())
    for name in ["sink", "window", "correction", "denominator"]:
        config["baton"]["settings"].pop(f"model.memory.{name}", None)
    config["baton"]["settings"] |= released_settings
    (directory / "config.json").write_text(json.dumps(config))
    baton("import", directory, "--out", tmp_path / "back.h5")
    assert get_text_loss(baton, tmp_path / "back.h5") == get_text_loss(baton, run)


def test_settings_that_conflict_with_an_export_are_refused(baton):
    baton.train("rescaled-run", *SHORT, "model.memory.rescale=true")
    baton("export", "rescaled-run", "--out", "rescaled")
    conflicts = ["model.segment=16", "model.memory.rescale=false"]
    message = baton("import", "rescaled", "--out", "back.h5", *conflicts, code=2).stderr
    assert "model.segment=32, not 16" in message and "rescale=true, not false" in message
    unscaled = ["model.pretrained=rescaled", "model.memory.rescale=false"]
    assert "rescale=true, not false" in baton.train("again", *unscaled, code=2).stderr
    assert "model.memory.kind=rmt" in baton("eval", "rescaled", code=2).stderr

    # Baton 0.5.0 exported the backbone's config.json alone, and no tokenizer_config.json.
    config = baton.directory / "rescaled/config.json"
    config.write_text(json.dumps(json.loads(config.read_text())["baton"]["backbone_config"]))
    (baton.directory / "rescaled/tokenizer_config.json").unlink()
    old = ["import", "rescaled", *SHORT[1:], "model.segment=32"]
    baton(*old, "model.memory.rescale=true", "--out", "back.h5")
    baton(*old, "model.memory.rescale=false", "--out", "unscaled.h5")
    trained, reimported, unscaled = (
        get_text_loss(baton, model) for model in ["rescaled-run", "back.h5", "unscaled.h5"]
    )
    assert trained == reimported != pytest.approx(unscaled, abs=1e-6)
    baton("ask", "back.h5", "--context", "long.txt", "--save", "long.h5")
    ask = baton("ask", "unscaled.h5", "--memory", "long.h5", "Why?", code=2)
    assert "another model" in ask.stderr


@pytest.mark.parametrize("arch", ["gpt2", "llama", "neox"])
def test_transformers_runs_a_backbone_with_lora_merged(baton, arch):
    import torch
    import transformers

    plain = [*SHORT, f"model.arch={arch}", "model.memory.kind=none"]
    baton.train(f"{arch}-run", *plain)
    baton("export", f"{arch}-run", "--out", arch)
    config = baton.directory / arch / "config.json"
    assert json.loads(config.read_text())["eos_token_id"] < 400
    config.write_text(config.read_text().replace("float64", "bfloat16"))
    lora = [f"model.pretrained={arch}", "model.tuning.kind=lora", "train.lr=0.05"]
    lora += ["train.optimizer=adamw"]
    baton.train(f"{arch}-lora", *plain, *lora)
    baton("export", f"{arch}-lora", "--out", f"{arch}-merged")

    (baton.directory / "text.txt").write_text(TEXT)
    losses = [
        baton.run_json("eval", model, *SHORT[1:], "model.segment=32", "--text", "text.txt")[0][
            "loss"
        ]
        for model in [f"{arch}-run", arch, f"{arch}-lora"]
    ]
    assert losses[0] == losses[1] != pytest.approx(losses[2], rel=1e-3)
    merged = baton.directory / f"{arch}-merged"
    tokenizer = transformers.AutoTokenizer.from_pretrained(merged)
    ids = torch.tensor([tokenizer(TEXT).input_ids])
    expected = transformers.AutoModelForCausalLM.from_pretrained(merged)(ids, labels=ids).loss
    assert expected.item() == pytest.approx(losses[2], rel=1e-5)

    with h5py.File(baton.directory / f"{arch}-lora/best.h5") as tuned:
        assert all(name.startswith("tuning.") for name in tuned["optimizer"])
    with (
        h5py.File(baton.directory / f"{arch}-lora/backbone.h5") as frozen,
        h5py.File(baton.directory / f"{arch}-run/best.h5") as base,
    ):
        assert all((frozen["model"][n][:] == w[:]).all() for n, w in base["model"].items())


@pytest.mark.parametrize("arch", ["mistral", "qwen2", "qwen3", "gemma3"])
def test_transformers_and_baton_read_an_exported_decoder(baton, arch):
    import torch
    import transformers

    plain = [*SHORT, f"model.arch={arch}", "model.memory.kind=none", "model.key_heads=1"]
    baton.train(f"{arch}-run", *plain, "curriculum.steps=1")
    baton("export", f"{arch}-run", "--out", arch)
    # Qwen2's tokenizer would split the digits and compose the accent.
    text = "Mary went to the cafe\u0301 in 2024."
    (baton.directory / "digits.txt").write_text(text)
    trained, imported = (
        baton.run_json("eval", model, *SHORT[1:], "model.segment=32", "--text", "digits.txt")[0]
        for model in [f"{arch}-run", arch]
    )
    directory = baton.directory / arch
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(directory)(text).input_ids])
    expected = transformers.AutoModelForCausalLM.from_pretrained(directory)(ids, labels=ids).loss
    assert trained["loss"] == imported["loss"] == pytest.approx(expected.item(), rel=1e-5)
    assert (directory / "tokenization_baton.py").exists() == (arch == "qwen2")


@pytest.mark.parametrize("arch", ["bert", "roberta"])
def test_transformers_runs_an_encoder_with_its_classes(baton, arch):
    import torch
    import transformers

    baton.train(f"{arch}-run", *SHORT, f"model.arch={arch}", "model.memory.kind=none")
    baton("export", f"{arch}-run", "--out", arch)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(baton.directory / arch)
    rooms = ["bathroom", "bedroom", "garden", "hallway", "kitchen", "office"]
    assert list(model.config.id2label.values()) == rooms

    tokenizer = transformers.AutoTokenizer.from_pretrained(baton.directory / arch)
    context = "Mary is\x01 out in 2024."
    ids = tokenizer(f"{context} Why?").input_ids
    assert tokenizer.decode(ids) == f"<|gen|>{context} Why?<|endoftext|>"
    ask = ["model.segment=32", "--context", "-", "data.trim_question=false", " Why?"]
    answer = baton("ask", arch, *ask, stdin=context).stdout
    logits = model(torch.tensor([ids])).logits
    assert answer == rooms[logits.argmax()] + "\n"

    # Id 1 is RoBERTa's default pad_token_id, and must have a position like any other token.
    assert 1 in ids
    positions = torch.arange(len(ids))[None]
    assert torch.equal(logits, model(torch.tensor([ids]), position_ids=positions).logits)
    pair = tokenizer("a", "b", return_token_type_ids=True)
    separator = "<|endoftext|>" * (2 if arch == "roberta" else 1)
    assert tokenizer.decode(pair.input_ids) == f"<|gen|>a{separator}b<|endoftext|>"
    assert pair.token_type_ids == ([0] * 6 if arch == "roberta" else [0, 0, 0, 1, 1])
    if arch == "roberta":
        return

    assert "no loss" in baton("eval", "bert-run", "--text", "tiny.yaml", code=2).stderr
    other = ["model.pretrained=bert", "model.arch=auto", "model.memory.kind=none", "data.tasks=qa6"]
    assert "classes are bathroom" in baton.train("bert-qa6", *other, code=2).stderr


def test_an_encoder_with_the_framing_of_old_checkpoints_is_no_plain_model(baton):
    baton.train("framed-run", *SHORT, "model.arch=bert", "model.memory.kind=none")
    with h5py.File(baton.directory / "framed-run/best.h5", "r+") as file:
        file["architecture"][0] = file["architecture"][0].replace(b'memory":false', b'memory":true')
        file["config"][0] = file["config"][0].replace(b"segment: 32", b"segment: 31")
    baton("export", "framed-run", "--out", "framed")
    assert json.loads((baton.directory / "framed/config.json").read_text())["model_type"] == "baton"
    baton("import", "framed", "--out", "framed.h5")
    with h5py.File(baton.directory / "framed.h5") as file:
        assert json.loads(file["architecture"][0])["separates_empty_memory"]


def test_demonstrations_reach_a_bare_backbone_through_camelot(baton):
    import transformers

    baton.train("bare-run", "model.memory.kind=none", "curriculum.segments=1")
    baton("export", "bare-run", "--out", "bare")
    transformers.set_seed(0)
    config = transformers.AutoConfig.from_pretrained(
        baton.directory / "bare", initializer_range=0.5
    )
    model = transformers.AutoModelForCausalLM.from_config(config).double()
    model.save_pretrained(baton.directory / "bare")

    def answer(demonstrations, *settings):
        ask = ["bare", "precision=fp64", "eval.max_answer=6", "model.segment=8", *settings]
        return baton.run_json("ask", *ask, "--context", "-", "x=", stdin=demonstrations)[0][
            "answer"
        ]

    # Both have as many tokens, and they differ only before the last window.
    one, other = (f"{label}\n" * 9 + "z=0\n" * 3 for label in ["x=1", "y=2"])
    assert answer(one) == answer(other)
    camelot = "model.memory.kind=camelot"
    assert answer(one, camelot) != answer(other, camelot)

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(baton.directory / "bare")
    ids = tokenizer(one + "x=", return_tensors="pt").input_ids
    generated_ids = model.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :]
    line = tokenizer.decode(generated_ids, skip_special_tokens=True).strip().split("\n")[0].strip()
    assert answer(one, camelot, "model.segment=100") == line != ""
    # Wherever the borders fall, the window holds the question and what comes just before it.
    assert len({answer("y=2\n" * count + one) for count in range(3)} | {answer(" " + one)}) == 1
