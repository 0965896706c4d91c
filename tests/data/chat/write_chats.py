"""Writes random chats and their ids from apply_chat_template: write_chats.py OUTPUT TEMPLATES

OUTPUT/cases.json has a case for each layout and tokenizer, and one for SmolLM2-135M-Instruct if
the hub has it. If TEMPLATES is not "", the cases are the *.jinja files in that directory instead.
"""

import json
import random
import re
import sys
from pathlib import Path

# The tokenizers need no PyTorch, whose import would double the run time.
sys.modules["torch"] = None

from huggingface_hub import hf_hub_download  # noqa: E402
from jinja2 import TemplateError  # noqa: E402
from layout_templates import LAYOUT_TEMPLATES  # noqa: E402
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers  # noqa: E402
from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: E402

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTROL_TOKENS = [
    *["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>"],
    *["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"],
]
MISTRAL_TOKENS = ["[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
FRAGMENTS = [
    *[" ", " ", "  ", "\n", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\x1f", "\u200b"],
    *["the", "user", "assistant", "Alice", "'s", "123", ".", "?!", "<", "]", "e\u0301", "\u0301"],
    *["\u65e5\u672c", "\U0001f642", "<think>", "</think>", "<think>\nso\n</think>\n\n"],
    *["<|im_end|>", "</s>"],
]
SPLIT_PATTERN = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
META = "\u2581"


def create_text(rng):
    return "".join(rng.choices(FRAGMENTS, k=rng.choice([0, 1, 2, 3, 3, 5, 8, 8, 12])))


def train_tokenizer(normalizer, pre_tokenizer, is_byte_level, control_tokens):
    """Its merges join newlines with each other, so a header's newline can merge with content."""
    rng = random.Random(0)
    text = "".join(create_text(rng) for _ in range(500)).replace("<", "")
    tokenizer = Tokenizer(models.BPE(byte_fallback=not is_byte_level))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=500,
        show_progress=False,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet() if is_byte_level else [],
        special_tokens=[] if is_byte_level else [f"<0x{byte:02X}>" for byte in range(256)],
    )
    tokenizer.train_from_iterator(re.findall(".*\n+", text), trainer)
    tokenizer = Tokenizer.from_str(
        json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []})
    )
    tokenizer.add_special_tokens(control_tokens)
    tokenizer.add_tokens(["<think>", "</think>"])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_control_tokens=[]
    )


def create_tokenizers():
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(SPLIT_PATTERN), "isolated")
    prepend = normalizers.Sequence([normalizers.Prepend(META), normalizers.Replace(" ", META)])
    all_tokens = CONTROL_TOKENS + MISTRAL_TOKENS
    pipelines = {
        "qwen": (normalizers.NFC(), pre_tokenizers.Sequence([split, bytes_only]), True, all_tokens),
        "gpt2": (None, pre_tokenizers.ByteLevel(add_prefix_space=False), True, CONTROL_TOKENS),
        "prepend": (prepend, None, False, all_tokens),
        "first": (None, pre_tokenizers.Metaspace(META, "first", False), False, CONTROL_TOKENS),
        "always": (None, pre_tokenizers.Metaspace(META, "always", False), False, all_tokens),
    }
    return {name: train_tokenizer(*pipeline) for name, pipeline in pipelines.items()}


def create_chat(rng):
    roles = ["system"] * rng.randrange(2) + ["user", "assistant"] * rng.randint(1, 3)
    is_regular = rng.random() < 0.7
    if not is_regular:
        roles.insert(rng.randint(1, len(roles)), rng.choice(["system", "user", "assistant"]))
    messages = [{"role": role, "content": create_text(rng)} for role in roles]
    if rng.random() < 0.1:
        messages[-2]["content"] = "<tool_response>1</tool_response>"
    return messages, is_regular and all(message["content"] for message in messages)


def create_case(tokenizer, template, seed, is_own_template, chat_count=16):
    # Baton's rule for the current date.
    dated_template = template.replace('strftime_now("%Y-%m-%d")', '"2024-07-26"')

    def encode(messages, **options):
        try:
            return tokenizer.apply_chat_template(
                messages, chat_template=dated_template, date_string="26 Jul 2024", **options
            )
        except TemplateError:
            return {}

    rng, chats, prompts = random.Random(seed), [], []
    for _ in range(chat_count):
        messages, is_regular = create_chat(rng)
        encoding = encode(messages, return_assistant_tokens_mask=is_own_template)
        # Some published templates repair an irregular chat, which Baton skips instead.
        chat = {"messages": messages, "may_be_rejected": not is_regular and not is_own_template}
        chat["control_ids"] = encoding.get("input_ids")
        chat["text_ids"] = encode(messages, sanitize_control_tokens=True).get("input_ids")
        if "assistant_masks" in encoding:
            chat["label_mask"] = encoding["assistant_masks"]
        chats.append(chat)
    for _ in range(chat_count // 4):
        document = create_text(rng) + "A text." * rng.choice([1, 20]) + create_text(rng)
        question = rng.choice(["", " \n"]) + rng.choice(["Why", "1", "("]) + create_text(rng)
        message = {"role": "user", "content": f"{document.strip()}\n\n{question.strip()}"}
        ids = encode([message], add_generation_prompt=True).get("input_ids")
        prompts.append({"document": document, "question": question, "ids": ids})
    return {"name": seed, "template": template, "chats": chats, "prompts": prompts}


def create_hub_cases():
    try:
        directory = Path(hf_hub_download(HUB_MODEL, "tokenizer.json")).parent
        hf_hub_download(HUB_MODEL, "tokenizer_config.json")
    except OSError as error:
        print(f"skipping {HUB_MODEL}: {error}", file=sys.stderr)
        return []
    tokenizer = AutoTokenizer.from_pretrained(directory)
    case = create_case(tokenizer, tokenizer.chat_template, HUB_MODEL, False, chat_count=200)
    return [case | {"tokenizer": str(directory)}]


def main(output_directory, template_directory):
    templates, cases = LAYOUT_TEMPLATES, []
    if template_directory:
        paths = sorted(Path(template_directory).glob("*.jinja"))
        templates = {path.name: path.read_text() for path in paths}
    else:
        cases = create_hub_cases()
    for tokenizer_name, tokenizer in create_tokenizers().items():
        path = Path(output_directory, f"{tokenizer_name}.json")
        tokenizer.backend_tokenizer.save(str(path))
        for name, template in templates.items():
            seed = f"{name} with {tokenizer_name}"
            case = create_case(tokenizer, template, seed, not template_directory)
            case["tokenizer"] = str(path)
            cases.append(case if template_directory else case | {"layout": name})
    Path(output_directory, "cases.json").write_text(json.dumps(cases))


if __name__ == "__main__":
    main(*sys.argv[1:])
