"""A checkout in which the manual's commands take a second: tiny configs, data and hub models."""

import hashlib
import json
import re
import shutil

import pyarrow
import pyarrow.parquet
import torch
import transformers
import yaml
from conftest import ROOT
from tokenizers import ByteLevelBPETokenizer

PROSE = "".join(f"The keeper opened lock {n}. It was late.\n" for n in range(300))
RECORD = {"input": "Mary went to the garden.", "question": "Where is Mary? ", "target": "garden"}
TINY_VALUES = {"steps": 1, "layers": 1, "width": 16, "mlp_width": 16, "vocabulary": 400}
TINY_VALUES |= {
    "heads": 2,
    "key_heads": 2,
    "batch": 2,
    "retellings": 1,
    "seeds": [1],
    "samples": 1,
    "lengths": "0k",
}
# Applied to commands and scripts.
TINY_TEXT = [
    (r"-np \d+|ppr:8", lambda match: re.sub(r"\d+", "2", match[0])),
    (r"--lengths (?!4k,32k\b)\S+", "--lengths 0k,600 --samples 1"),
    (r"16384", "16"),
    (r"(?<![\w}])/(data|scratch)/", r"./\1/"),
    (r"gpt2-train gpt2-recipe.*", "small-train"),
    (r"(?m)^LENGTHS = .*", 'LENGTHS = {"1k": 1_000}'),
]
CHAT_TEMPLATE = (
    r"{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\n' }}"
    r"{{ message['content'] + '<|im_end|>\n' }}{% endfor %}"
    r"{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
SLURM_STUB = """#!/usr/bin/env bash
# Drops Slurm's options, and runs the rest.
while [[ $1 == --* ]]; do [[ $1 == *=* || $1 == --kill* ]] || shift; shift; done
SLURM_JOB_ID=1 SLURM_NTASKS=1 BATON_LAUNCHER=env exec "$@"
"""
YARDSTICK_STUB = """#!/bin/sh
echo '{"tokens_per_s": 1, "peak_mib": 1}'
"""


def shrink_text(text):
    for pattern, replacement in TINY_TEXT:
        text = re.sub(pattern, replacement, text)
    return text


def shrink_values(node):
    if not isinstance(node, dict):
        return node
    if "vary" in node:
        node["vary"] = {
            axis: values[:2] if isinstance(values, list) else dict(list(values.items())[:2])
            for axis, values in node["vary"].items()
        }
    if isinstance(node.get("evaluate"), list):
        node["evaluate"] = list(map(shrink_values, node["evaluate"]))
    return {
        key: shrink_values(value) if isinstance(value, dict) else TINY_VALUES.get(key, value)
        for key, value in node.items()
    }


def shrink_config(text):
    config = shrink_values(yaml.safe_load(text))
    if "extends" not in config:
        config.setdefault("curriculum", {})["validate_samples"] = 1
        config.setdefault("data", {})["vocabulary"] = 400
    return yaml.safe_dump(config, sort_keys=False)


def write_file(path, content, executable=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    path.chmod(0o755 if executable else 0o644)


def write_stories(directory):
    for task in range(1, 11):
        for split, location in [("train", "garden"), ("test", "office")]:
            stories = (
                f"1 Al{n} is in the {location}.\n2 Where is Al{n}?\t{location}\t1\n"
                for n in range(20)
            )
            write_file(directory / f"qa{task}_x_{split}.txt", "".join(stories))


def write_compressed_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    with pyarrow.CompressedOutputStream(path, "zstd") as file:
        file.write("".join(json.dumps(record) + "\n" for record in records).encode())


def write_own_data(directory):
    for split in ["train", "test"]:
        documents = [{"content": f"{split} {n} {PROSE[:400]}"} for n in range(30)]
        write_compressed_records(directory / f"documents/{split}/part-0.jsonl.zst", documents)
    answer = {"role": "assistant", "content": "It was late."}
    chats = [{"messages": [{"role": "user", "content": f"Lock {n}?"}, answer]} for n in range(30)]
    write_compressed_records(directory / "chats.jsonl.zst", chats)
    pages = [{"text": f"Page {n}. {PROSE[:400]}"} for n in range(30)]
    write_compressed_records(directory / "fineweb/part-0.jsonl.zst", pages)
    for name in ["instructions/part-0.jsonl.zst", "summaries.jsonl.zst"]:
        pairs = [{"prompt": f"{name} {n}", "completion": " It was late."} for n in range(30)]
        write_compressed_records(directory / name, pairs)


def write_model(directory, config):
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [PROSE, "Al is in the garden office Where"] * 2,
        300,
        show_progress=False,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config)
    model.save_pretrained(directory)
    tokenizer.save(str(directory / "tokenizer.json"))
    return model


def add_to_hub_cache(cache, repository, directory):
    """Moves the directory's files into huggingface_hub's layout."""
    root, commit = cache / repository.replace("/", "--"), "c0" * 20
    write_file(root / "refs/main", commit)
    (root / "blobs").mkdir()
    for file in [path for path in directory.rglob("*") if path.is_file()]:
        link = root / "snapshots" / commit / file.relative_to(directory)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.rename(root / "blobs" / hashlib.sha256(file.read_bytes()).hexdigest()))
    shutil.rmtree(directory)


def write_hub_cache(cache, checkout):
    staging = cache / "staging"
    tokens = {"vocab_size": 300, "bos_token_id": 0, "eos_token_id": 0}
    gpt2 = write_model(staging, transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, **tokens))
    add_to_hub_cache(cache, "models/openai-community/gpt2", staging)
    weights = {f"memory_cell.model.{name}": value for name, value in gpt2.state_dict().items()}
    shutil.copytree(ROOT / "tests/golden/armt-window", checkout / "armt-run")
    (checkout / "rmt-run").mkdir()
    torch.save(
        weights | {"memory_cell.memory": torch.randn(2, 16)}, checkout / "rmt-run/pytorch_model.bin"
    )

    sizes = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    write_model(staging, transformers.LlamaConfig(**sizes, **tokens))
    add_to_hub_cache(cache, "models/HuggingFaceTB/SmolLM2-135M", staging)
    write_model(staging, transformers.LlamaConfig(**sizes, **tokens))
    write_file(staging / "chat_template.jinja", CHAT_TEMPLATE)
    add_to_hub_cache(cache, "models/HuggingFaceTB/SmolLM2-135M-Instruct", staging)

    for length in ["4k", "32k"]:
        write_file(staging / f"data/qa1/{length}.json", json.dumps([RECORD | {"length": length}]))
    add_to_hub_cache(cache, "datasets/RMT-team/babilong", staging)
    (staging / "data").mkdir(parents=True)
    for split in ["train", "test"]:
        table = pyarrow.table({"text": [split + PROSE]})
        pyarrow.parquet.write_table(table, staging / f"data/{split}-00000.parquet")
    add_to_hub_cache(cache, "datasets/emozilla/pg19", staging)


def create_checkout(checkout, hub_cache):
    for config in ROOT.glob("configs/**/*.yaml"):
        write_file(checkout / config.relative_to(ROOT), shrink_config(config.read_text()))
    for script in filter(
        lambda path: path.suffix in ["", ".sh", ".py", ".sbatch"] and path.is_file(),
        ROOT.glob("launch/*"),
    ):
        write_file(
            checkout / "launch" / script.name, shrink_text(script.read_text()), executable=True
        )
    with (checkout / "launch/lib.sh").open("a") as library:
        library.write("build_for_host() { environment=cpu; }\n")  # The tests' own build is on PATH.
    for name in ["sbatch", "srun"]:
        write_file(checkout / "bin" / name, SLURM_STUB, executable=True)
    write_file(checkout / ".cache/baton/envs/python/bin/python", YARDSTICK_STUB, executable=True)

    for name in ["babi", "tasks_1-20_v1-2"]:
        write_stories(checkout / "data" / name)
    write_own_data(checkout / "data")
    prediction = "target,output,question\ngarden,garden,Where is Mary?\n"
    files = {
        "book.txt": PROSE,
        "demonstrations.txt": "Review: A fine film. Sentiment: good\n",
        "qa1-8k.jsonl": json.dumps(RECORD),
        "data/qa2/4k.json": json.dumps([RECORD]),
        "gpt4/qa1_4k.csv": prediction,
        "more-predictions/qa1_8k.csv": prediction,
        "hosts": "localhost slots=2\n",
        "tests/yardstick/rmt_torch.py": "",
    }
    files |= {
        f"data/{name}/{split}/a.txt": split + PROSE
        for name in ["pg19", "books"]
        for split in ["train", "test"]
    }
    for name, content in files.items():
        write_file(checkout / name, content)
    write_hub_cache(hub_cache, checkout)
