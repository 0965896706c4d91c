"""Training and evaluation on chats, compared with transformers."""

import gzip
import json
import lzma
import shutil

import pytest
import torch
import transformers
from test_pretrained import create_decoder

# ChatML. The generation blocks give transformers' mask of the assistant's tokens.
TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}"
    "{% generation %}{{ m.content + '<|im_end|>' }}{% endgeneration %}"
    "{% else %}{{ m.content + '<|im_end|>' }}{% endif %}{{ '\\n' }}{% endfor %}"
)
MODEL = ["data.chat_template=chatml", "precision=fp64", "device=cpu"]
CONFIG = """
model: {pretrained: decoder, segment: 48, memory: {tokens: 2}}
curriculum: {segments: 4, steps: 4, validate_every: 2, validate_samples: 3}
train: {batch: 4}
checkpoint: {every: 2, keep: 2}
"""


def make_chat(number):
    turns = [("system", "Count laps")] * (number % 2)
    for lap in range(1 + number % 3):
        turns += [
            ("user", f"Runner {number}, lap {lap}?"),
            ("assistant", f"ran {number * lap} laps"),
        ]
    return [{"role": role, "content": content} for role, content in turns]


def encode_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def encode_chats(numbers):
    return encode_lines({"messages": make_chat(number)} for number in numbers)


@pytest.fixture(scope="module", autouse=True)
def write_model_and_chats(baton):
    create_decoder(baton.directory / "decoder", special_tokens=("<|im_start|>", "<|im_end|>"))
    (baton.directory / "chats.yaml").write_text(CONFIG)
    directory = baton.directory / "chats"
    directory.mkdir()
    (directory / "train-0.jsonl.gz").write_bytes(gzip.compress(encode_chats(range(20))))
    (directory / "train-1.jsonl.xz").write_bytes(lzma.compress(encode_chats(range(20, 40))))
    (directory / "test.jsonl.gz").write_bytes(gzip.compress(encode_chats(range(40, 46))))


def train_on_chats(baton, out, *settings, **options):
    return baton(
        "train", "chats.yaml", "data.records=chats", *MODEL, *settings, "--out", out, **options
    )


def test_the_loss_is_that_of_transformers_on_the_assistants_tokens(baton):
    tokenizer = transformers.AutoTokenizer.from_pretrained(baton.directory / "decoder")
    model = transformers.AutoModelForCausalLM.from_pretrained(baton.directory / "decoder")
    loss_sum = token_count = 0
    for number in range(40, 46):
        chat = tokenizer.apply_chat_template(
            make_chat(number),
            chat_template=TEMPLATE,
            return_assistant_tokens_mask=True,
            return_tensors="pt",
        )
        mask = chat["assistant_masks"].bool()
        labels = torch.where(mask, chat["input_ids"], -100)
        loss_sum += model(chat["input_ids"], labels=labels).loss.item() * mask.sum().item()
        token_count += mask.sum().item()
    settings = ["model.segment=256", "model.memory.kind=none", "data.records=chats"]
    [entry] = baton.run_json("eval", "decoder", *MODEL, *settings)
    assert (entry["samples"], entry["tokens"]) == (6, token_count)
    assert entry["loss"] == pytest.approx(loss_sum / token_count, rel=1e-5)


def test_ranks_and_a_resume_change_no_loss(baton):
    assert "data.records: 40 train records" in train_on_chats(baton, "alone").stderr
    expected = baton.read_metric("alone", "loss")
    assert len(expected) == 4
    [validation_loss] = baton.read_metrics("alone", "validation")[-1]["task_loss"].values()

    train_on_chats(baton, "on3", "data.cache=cache3", ranks=3)
    assert baton.read_metric("on3", "loss") == pytest.approx(expected, rel=1e-9)
    validation = baton.read_metrics("on3", "validation")[-1]
    assert validation["task_loss"] == pytest.approx({"records": validation_loss}, rel=1e-9)

    run = shutil.copytree(baton.directory / "alone", baton.directory / "resumed")
    for path in run.rglob("*.h5"):
        if path.name != "step-2.h5":
            path.unlink()
    cache_files = baton.read_files("cache", "*.*")
    assert "after step 2" in train_on_chats(baton, "resumed").stderr
    assert baton.read_metric("resumed", "loss") == expected
    assert baton.read_files("cache", "*.*") == cache_files


def test_chats_mix_with_renamed_prompts_and_completions(baton):
    pairs = [{"Instruction": f"Gate {n}?", "output": f" {n % 2}"} for n in range(60)]
    (baton.directory / "pairs.jsonl").write_bytes(encode_lines(pairs))
    settings = [
        "data.records={chats: 1, pairs.jsonl: 1}",
        "data.fields={prompt: instruction, completion: output}",
    ]
    train_on_chats(baton, "mixed", *settings)
    [entry] = baton.run_json("eval", "mixed", "--predictions", "answers")
    assert entry["samples"] == 12
    assert entry["loss"] > 0
    # Only the pairs have answers.
    answers = (baton.directory / "answers/records_0k_baton.csv").read_bytes()
    assert answers.count(b", 0,") + answers.count(b", 1,") == 6
    assert b",,," not in answers


def test_a_model_without_a_chat_template_refuses_chats(baton):
    refusal = train_on_chats(baton, "refused", "data.chat_template=auto", code=2).stderr
    assert "has chats, but the model has no chat template" in refusal
    assert "a prompt and a completion" in refusal
