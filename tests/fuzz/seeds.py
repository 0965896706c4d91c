"""Writes a small valid input for each parser into DIRECTORY/PARSER/."""

import bz2
import gzip
import io
import json
import lzma
import sys
import zipfile
from pathlib import Path

import h5py
import safetensors.torch
import tokenizers
import torch

ROOT = Path(__file__).resolve().parents[2]


def make_pickle():
    archive = io.BytesIO()
    numbers = torch.ones(16)
    torch.save(
        {"state_dict": {"a": numbers.view(4, 4).T, "b": torch.nn.Parameter(numbers)}}, archive
    )
    return zipfile.ZipFile(archive).read("archive/data.pkl")


def train_tokenizer(implementation, **options):
    implementation.train_from_iterator(
        ["ab ab café, 12"], min_frequency=1, show_progress=False, **options
    )
    return implementation.to_str()


def read_progress():
    with h5py.File(ROOT / "tests/launch/format-1.h5") as file:
        return file["progress"][0]


def make_model_directories():
    bpe = train_tokenizer(tokenizers.ByteLevelBPETokenizer(), special_tokens=["<s>"])
    added = {"added_tokens_decoder": {"300": {"content": "[PAD]", "special": True}}}
    config = {"model_type": "gpt2", "eos_token_id": 0}
    exported = {"model_type": "baton", "baton": {"settings": {"model.segment": "8"}}}
    directories = [
        [bpe, added | {"tokenizer_class": "GPT2Tokenizer", "add_bos_token": True}, config, config],
        [bpe, {"eos_token": "<s>"}, exported, {}, {"eos_token": {"content": "<s>"}}, {"<x>": 300}],
        [
            train_tokenizer(tokenizers.BertWordPieceTokenizer()),
            {"do_lower_case": False},
            {"model_type": "bert"},
        ],
    ]
    return ["\0".join([first, *map(json.dumps, rest)]) for first, *rest in directories]


def make_split_tokenizer():
    content = json.loads(train_tokenizer(tokenizers.ByteLevelBPETokenizer()))
    pattern = {"Regex": r"(?i:'s|'t)|[\p{L}&&[^\p{Han}]]+|\d{1,3}|\s+(?!\S)"}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    steps = [split, content["pre_tokenizer"] | {"use_regex": False}]
    content["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return json.dumps(content, ensure_ascii=False)


def make_seeds():
    record = {"input": "Mary left.", "question": "Where is Mary? ", "target": "garden"}
    chat = [{"from": "human", "value": [{"type": "text", "text": "Hi"}]}]
    lines = [{"text": "a\n", "label": 1.0}, {"messages": chat}, {"messages": json.dumps(chat)}]
    json_lines = "\n".join(map(json.dumps, lines * 2)).encode()
    rope = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 64}
    rope |= {"low_freq_factor": 1, "high_freq_factor": 4}
    sizes = {
        "hidden_size": 8,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "eos_token_id": [1],
    }
    return {
        "architecture": [
            json.dumps(
                sizes
                | {"model_type": name, "rope_scaling": rope, "n_embd": 24, "id2label": {0: "a"}}
            )
            for name in ["gpt2", "llama", "gpt_neox", "bert"]
        ],
        "config": [path.read_text() for path in ROOT.glob("configs/*.yaml")]
        + ["x-a: &a {layers: 2}\nmodel: {<<: *a, memory: {layers: '0,2-3'}}\ndata.tasks: {qa1: 2}"],
        "csv": [',target,output,question\n0,garden,"the ""garden"".",Where is Mary?\n'],
        "sweep": [path.read_text() for path in ROOT.glob("configs/sweeps/*.yaml")]
        + ["sweep: {search: random, draws: 2, vary: {train.lr: {log_uniform: [1e-4, 1]}}}"],
        "index": [json.dumps({"weight_map": {"a": "1.safetensors"}})],
        "metrics": ['{"kind":"validation","step":1,"loss":null,"exact_match":{"qa1":0.5}}\n'],
        "model_directory": make_model_directories(),
        "parts": [json_lines, json.dumps(lines, indent=1)]
        + [module.compress(json_lines) * 2 for module in [bz2, gzip, lzma]],
        "pickle": [make_pickle()],
        "progress": [read_progress(), "0123456789abcdef" * 2],
        "records": [json.dumps([record] * 2), json.dumps(record | {"score": float("nan")})],
        "safetensors": [safetensors.torch.save({"a": torch.ones(2, 3), "b": torch.ones(2).half()})],
        "stories": ["1 Mary left.\n2 Where is Mary? \tgarden\t1\n"],
        "text": ["Mr. A's café — “shut.”  Then\r\n\r\n12 <|gen|> left!", "雨。“走！”好 it. is"],
        "tokenizer": [
            train_tokenizer(tokenizers.ByteLevelBPETokenizer(), special_tokens=["<|gen|>"]),
            train_tokenizer(tokenizers.BertWordPieceTokenizer()),
            make_split_tokenizer(),
        ],
    }


for parser, inputs in make_seeds().items():
    directory = Path(sys.argv[1], parser)
    directory.mkdir(parents=True, exist_ok=True)
    for index, content in enumerate(inputs):
        (directory / f"seed-{index}").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
