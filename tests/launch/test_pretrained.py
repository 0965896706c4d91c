"""A model directory gives what transformers computes from it, or a refusal with a remedy."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

TEXT = "The Relay team ran 12 laps past the cafe\u0301, and the last runner kept the baton. " * 2
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.4,
}
LINEAR = {"rope_type": "linear", "factor": 4.0}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
WORDS = ["Red", "red", "Green", "green", "Blue", "blue", "lap", "team"]
PLAIN = ["model.segment=256", "precision=fp64"]


def create_decoder(directory, model_type="llama", special_tokens=("<s>", "<stop>"), **settings):
    """The special tokens have the first ids, so id 2, the default EOS of Llama, is ordinary."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=300,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=list(special_tokens),
        show_progress=False,
    )
    tokenizer.train_from_iterator([TEXT], trainer)
    sizes = SIZES | {"vocab_size": tokenizer.get_vocab_size()}
    config = transformers.AutoConfig.for_model(model_type, **sizes | settings)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(directory)
    eos_token = special_tokens[-1] if special_tokens else None
    wrapper = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=eos_token)
    wrapper.save_pretrained(directory)


def create_classifier(directory, **settings):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(directory)
    torch.manual_seed(0)
    config = transformers.BertConfig(
        **SIZES | {"initializer_range": 1.0}, vocab_size=len(tokens), **settings
    )
    transformers.BertForSequenceClassification(config).save_pretrained(directory)


def update_json(path, **values):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def add_bos_post_processor(directory):
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    template = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    tokenizer.save(str(directory / "tokenizer.json"))


def assert_same_loss(baton, directory, text=TEXT):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory, split_special_tokens=True)
    ids = tokenizer(text, return_tensors="pt").input_ids
    expected = transformers.AutoModelForCausalLM.from_pretrained(directory)(ids, labels=ids).loss
    (directory / "text.txt").write_text(text)
    [result] = baton.run_json("eval", directory, *PLAIN, "--text", directory / "text.txt")
    assert result["loss"] == pytest.approx(expected.item(), rel=1e-5)


def get_refusal(baton, directory):
    return baton("ask", directory, *PLAIN, "--context", "-", "x", stdin="x", code=2).stderr


@torch.no_grad()
def compute_class_logits(directory, texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    return torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in texts])


def classify_in_transformers(directory, texts):
    return compute_class_logits(directory, texts).argmax(1).tolist()


def save_weights(directory, weights):
    """`weights` may be mapped from the file that they replace."""
    save_file(weights, directory / "new.safetensors", {"format": "pt"})
    (directory / "new.safetensors").replace(directory / "model.safetensors")


def balance_classes(directory, texts):
    """Centres the logits, since a random classifier predicts one class for nearly every text."""
    weights = load_file(directory / "model.safetensors")
    weights["classifier.bias"] = -compute_class_logits(directory, texts).mean(0)
    save_weights(directory, weights)


@pytest.mark.parametrize(
    ("model_type", "keys"),
    [
        ("llama", {"rope_scaling": LINEAR, "rope_parameters": {"rope_theta": 50.0}}),
        (
            "llama",
            {"rope_scaling": LLAMA3, "rope_theta": 50.0, "original_max_position_embeddings": 16},
        ),
        (
            "gpt_neox",
            {
                "rope_parameters": None,
                "rotary_emb_base": 50,
                "rope_theta": 9000,
                "rotary_pct": 1.0,
                "partial_rotary_factor": 0.5,
            },
        ),
        ("gpt2", {"num_attention_heads": 4}),
    ],
    ids=["rope_scaling", "original_positions", "rotary_emb_base", "gpt2_alias"],
)
def test_config_keys_have_the_precedence_of_transformers(baton, tmp_path, model_type, keys):
    create_decoder(tmp_path, model_type)
    update_json(tmp_path / "config.json", **keys)
    assert_same_loss(baton, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"tokenizer_class": "GPTNeoXTokenizerFast"},
        {
            "tokenizer_class": "GPT2Tokenizer",
            "added_tokens_decoder": {"900": {"content": "runner"}},
        },
        {"add_prefix_space": True, "add_bos_token": True, "pad_token": "[PAD]"},
    ],
    ids=["neox_normalizes", "gpt2_adds_tokens", "generic_ignores_options"],
)
def test_tokenizer_config_applies_as_in_auto_tokenizer(baton, tmp_path, options):
    create_decoder(tmp_path, vocab_size=310)
    digits = {"type": "Digits", "individual_digits": True}
    byte_level = json.loads((tmp_path / "tokenizer.json").read_text())["pre_tokenizer"]
    steps = {"type": "Sequence", "pretokenizers": [digits, byte_level]}
    update_json(tmp_path / "tokenizer.json", pre_tokenizer=steps)
    update_json(tmp_path / "tokenizer_config.json", **options)
    assert_same_loss(baton, tmp_path, TEXT + "<stop>")


def test_a_pad_token_without_an_embedding_and_a_head_as_the_only_tied_tensor(baton, tmp_path):
    create_decoder(tmp_path, tie_word_embeddings=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    tokenizer.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    weights["lm_head.weight"] = weights.pop("model.embed_tokens.weight").clone()
    save_weights(tmp_path, weights)
    assert_same_loss(baton, tmp_path, TEXT + "[PAD]")

    tokenizer.add_tokens(["teammate"])
    tokenizer.save_pretrained(tmp_path)
    assert "resize_token_embeddings" in get_refusal(baton, tmp_path)


def test_a_text_needs_no_eos_among_the_tokens(baton, tmp_path):
    create_decoder(tmp_path, "gpt2", special_tokens=())
    assert json.loads((tmp_path / "config.json").read_text())["eos_token_id"] == 50256
    assert_same_loss(baton, tmp_path)


@pytest.mark.parametrize(
    ("file", "keys", "cause", "remedy"),
    [
        ("config.json", {"is_causal": False}, "is_causal = false", "remove the key"),
        ("adapter_config.json", {"peft_type": "LORA"}, "PEFT adapter", "merge_and_unload"),
        (
            "tokenizer_config.json",
            {"tokenizer_class": "T5Tokenizer"},
            "T5Tokenizer",
            "data.tokenizer=",
        ),
    ],
)
def test_a_refusal_names_the_cause_and_the_remedy(baton, tmp_path, file, keys, cause, remedy):
    create_decoder(tmp_path)
    update_json(tmp_path / file, **keys)
    message = get_refusal(baton, tmp_path)
    assert cause in message and remedy in message


def test_training_and_export_take_the_tokenizers_eos_and_bos(baton, tmp_path):
    create_decoder(tmp_path)
    add_bos_post_processor(tmp_path)
    update_json(tmp_path / "generation_config.json", eos_token_id=[2, 0])
    settings = [
        "model.width=auto",
        "model.memory.kind=none",
        "curriculum.segments=2",
        "curriculum.steps=1",
    ]
    baton.train("with-eos", f"model.pretrained={tmp_path}", *settings, "model.segment=128")
    baton("export", "with-eos", "--out", tmp_path / "export")
    assert transformers.AutoConfig.from_pretrained(tmp_path / "export").eos_token_id == [1, 0]
    original, exported = map(
        transformers.AutoTokenizer.from_pretrained, [tmp_path, tmp_path / "export"]
    )
    assert exported(TEXT).input_ids == original(TEXT).input_ids
    assert (exported.bos_token, exported.eos_token) == ("<s>", "<stop>")


def test_a_text_starts_with_the_tokenizers_bos(baton, tmp_path):
    create_decoder(tmp_path)
    add_bos_post_processor(tmp_path)
    assert_same_loss(baton, tmp_path)


def test_any_eos_id_of_generation_config_ends_an_answer(baton, tmp_path):
    create_decoder(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    ids = tokenizer(TEXT + "x", return_tensors="pt").input_ids
    generated = model.generate(ids, max_new_tokens=6, do_sample=False)[0, ids.shape[1] :].tolist()
    update_json(tmp_path / "generation_config.json", eos_token_id=[1, generated[3]])
    expected = tokenizer.decode(generated[: generated.index(generated[3])]).strip()
    assert expected and "\n" not in expected
    [result] = baton.run_json("ask", tmp_path, *PLAIN, "--context", "-", "x", stdin=TEXT)
    assert result["answer"] == expected


@pytest.mark.parametrize("do_lower_case", [True, False])
def test_a_classifier_predicts_as_in_transformers(baton, tmp_path, do_lower_case):
    create_classifier(tmp_path, num_labels=7)
    update_json(tmp_path / "tokenizer_config.json", do_lower_case=do_lower_case)
    questions = [f" {first} {second}" for first in WORDS for second in WORDS[:3]]
    texts = ["lap" + question for question in questions]
    balance_classes(tmp_path, texts)
    expected = classify_in_transformers(tmp_path, texts)
    assert len(set(expected)) > 2
    results = baton.run_json("ask", tmp_path, *PLAIN, "--context", "-", *questions, stdin="lap")
    assert [result["answer"] for result in results] == [f"LABEL_{index}" for index in expected]


def test_a_bert_of_512_positions_takes_the_default_segment(baton, tmp_path):
    create_classifier(tmp_path)
    context = " ".join((WORDS * 64)[:509])
    [expected] = classify_in_transformers(tmp_path, [context + " red"])
    answer = baton("ask", tmp_path, "--context", "-", " red", stdin=context).stdout
    assert answer == f"LABEL_{expected}\n"


def test_integer_labels_denote_a_classifiers_classes(baton, tmp_path):
    create_classifier(tmp_path)
    texts = [f"{first} {second}" for first in WORDS for second in WORDS]
    balance_classes(tmp_path, texts)
    labels = classify_in_transformers(tmp_path, texts)
    assert set(labels) == {0, 1}
    records = [{"text": text, "label": label} for text, label in zip(texts, labels, strict=True)]
    (tmp_path / "records").mkdir()
    for split, part in [("train", records[::2]), ("test", records[1::2])]:
        (tmp_path / f"records/{split}.jsonl").write_text("\n".join(map(json.dumps, part)))
    data = ["data.tasks=records", f"data.records={tmp_path / 'records'}"]
    settings = [
        "model.arch=auto",
        "model.width=auto",
        "curriculum.segments=1",
        "curriculum.steps=1",
    ]
    baton.train("labelled", f"model.pretrained={tmp_path}", *settings, *data)
    [entry] = baton.run_json("eval", tmp_path, *PLAIN, *data, "--lengths", "0")
    assert entry["exact_match"] == 1


def test_a_head_that_config_json_does_not_describe_is_refused(baton, tmp_path):
    create_classifier(tmp_path, num_labels=6)  # As many as QA1 has answers.
    update_json(tmp_path / "config.json", architectures=["BertForTokenClassification"])
    assert "holds a classifier" in get_refusal(baton, tmp_path)
