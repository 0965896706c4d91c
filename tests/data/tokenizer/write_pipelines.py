"""Writes small tokenizers with the pipelines of real models: write_pipelines.py BOOK DIRECTORY

DIRECTORY/texts.json has the test texts. Each subdirectory is a model directory, whose
expected.json has the results of `tokenizers` on tokenizer.json and those of AutoTokenizer.
"""

import json
import random
import sys
from pathlib import Path

# The tokenizers need no PyTorch, whose import would double the run time.
sys.modules["torch"] = None

from tokenizers import (  # noqa: E402
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import AutoTokenizer  # noqa: E402

SCRIPTS = """\
Příliš žluťoučký kůň; Tiếng Việt; İstanbul'da. HE'S he'll 1234567.
Съешь же ещё этих мягких французских булок, да выпей чаю.
Ξεσκεπάζω την ψυχοφθόρα βδελυγμία, ΟΔΟΣ.
ذَهَبَ الولد إلى المدرسة في عام ٢٠٢٤؟
שָׁלוֹם עולם, מה שלומך היום?
ऋषियों को सताने वाले दुष्ट राक्षसों के राजा। क़ ज़
เป็นมนุษย์สุดประเสริฐเลิศคุณค่า น้ำ
天地玄黄，宇宙洪荒。日月盈昃，辰宿列张。
いろはにほへと、チリヌルヲ。ｶﾞ が
다람쥐 헌 쳇바퀴에 타고파.
"""  # noqa: RUF001
FRAGMENTS = [
    *[" ", " ", " ", "  ", " " * 17, "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\u2028"],
    *["\u2581", "\u2581\u2581", "\x00", "\x1f", "\x7f", "\x85", "\u180e", "\u200b", "\ufeff"],
    *["the", "Alice", "of the", "of\u2581the", "'s", "'LL", "7", "...", "/", "<", "<0x41>"],
    *["<s>", "</s>", "<mask>", "<mas", "<bos>", "<unused12>", "<unused1", "<|endoftext|>"],
    *["e\u0301", "\u0323", "\u0338", "\u212b", "\u1100", "\u1161", "\u11a8", "\u65e5", "\u9f98"],
    *["\U0001f642", "\U0001f469\u200d\U0001f680", "\u2764\ufe0f", "\U0010ffff"],
]
QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
META = "\u2581"
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>", "<pad>", "<mask>", "<bos>", "<eos>", "<|endoftext|>"]


def create_texts(book: str) -> list[str]:
    rng = random.Random(0)
    mixes = ["".join(rng.choices(FRAGMENTS, k=count)) for count in [1, 2, 3, 5] * 40 + [3000]]
    return [book[:20000], Path(__file__).read_text(), SCRIPTS, "", "a" * 500 + " " * 500, *mixes]


def train_model(texts: list[str], is_byte_level: bool) -> tuple[dict, list]:
    """Trains on whole lines, so that some merges cross spaces. Rare characters get no token."""
    tokenizer = Tokenizer(models.BPE())
    if is_byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
        reserved = SPECIAL_TOKENS
    else:
        tokenizer.normalizer = normalizers.Replace(" ", META)
        options = {"limit_alphabet": 150}
        reserved = SPECIAL_TOKENS + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=reserved, show_progress=False, **options
    )
    # Without "<", no merge produces a reserved token.
    lines = "".join([*texts[:2], SCRIPTS * 6]).replace("<", "").splitlines(keepends=True)
    tokenizer.train_from_iterator(lines, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [tuple(merge) for merge in model["merges"]]


def create_tokenizers(texts: list[str]) -> dict[str, tuple[Tokenizer, str, dict]]:
    """Returns each pipeline's tokenizer, model_type and tokenizer_config.json."""
    characters, byte_level = train_model(texts, False), train_model(texts, True)

    def assemble(model, normalizer, pre_tokenizer, decoder, added=(), special=()) -> Tokenizer:
        tokenizer = Tokenizer(model)
        tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
        tokenizer.decoder = decoder
        tokenizer.add_special_tokens([*SPECIAL_TOKENS, *special])
        tokenizer.add_tokens(list(added))
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
        return tokenizer

    def create_sentencepiece(normalizer, pre_tokenizer, has_prefix, **tokens) -> Tokenizer:
        model = models.BPE(*characters, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
        steps = [decoders.Replace(META, " "), decoders.ByteFallback(), decoders.Fuse()]
        decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * has_prefix)
        return assemble(model, normalizer, pre_tokenizer, decoder, **tokens)

    def create_byte_level(normalizer, pattern, ignore_merges) -> Tokenizer:
        split = pre_tokenizers.Split(Regex(pattern), "isolated")
        last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        model = models.BPE(*byte_level, ignore_merges=ignore_merges)
        steps = pre_tokenizers.Sequence([split, last])
        return assemble(model, normalizer, steps, decoders.ByteLevel())

    replace = normalizers.Replace(" ", META)
    prepend = normalizers.Sequence([normalizers.Prepend(META), replace])
    llama = {"tokenizer_class": "LlamaTokenizer"}
    mask = AddedToken("<mask>", lstrip=True, special=True, normalized=True)
    extra = {"added": ["of the", AddedToken("Alice", normalized=False)], "special": [mask]}
    llama2 = create_sentencepiece(prepend, None, True)
    gemma_tokens = ["\n", "\n\n", META * 2, *(f"<unused{index}>" for index in range(2000))]
    gemma = create_sentencepiece(
        replace,
        pre_tokenizers.Split(" ", "merged_with_previous"),
        False,
        added=[AddedToken(text, normalized=False) for text in gemma_tokens],
    )
    nfc = create_sentencepiece(normalizers.NFC(), pre_tokenizers.Metaspace(META), True)
    qwen = create_byte_level(normalizers.NFC(), QWEN, False)
    tekken = create_byte_level(None, TEKKEN, True)
    pipelines = {
        "llama2": (llama2, "llama", llama | {"legacy": False}),
        "llama2_legacy": (llama2, "llama", llama | {"legacy": True}),
        "llama2_without_prefix": (llama2, "llama", llama | {"add_prefix_space": False}),
        "llama_byte_level": (tekken, "llama", llama),
        "mistral_prepend": (create_sentencepiece(prepend, None, True, **extra), "mistral", llama),
        "mistral_nfc": (nfc, "mistral", llama),
        "mistral_tekken": (tekken, "mistral", {"tokenizer_class": "PreTrainedTokenizerFast"}),
        "gemma3": (gemma, "gemma3_text", {"tokenizer_class": "GemmaTokenizer"}),
        "gemma3_rebuilt": (llama2, "gemma3_text", {}),
        "qwen2_rebuilt": (tekken, "qwen2", {"tokenizer_class": "LlamaTokenizerFast"}),
        "qwen3": (qwen, "qwen3", {"tokenizer_class": "Qwen2Tokenizer", "bos_token": None}),
        "gpt2_prefix": (qwen, "gpt2", {"add_prefix_space": True}),
    }
    for scheme in ["first", "always", "never"]:
        for split in [False, True]:
            metaspace = pre_tokenizers.Metaspace(META, scheme, split)
            tokenizer = create_sentencepiece(None, metaspace, scheme != "never", **extra)
            pipelines[f"mistral_{scheme}_{split}"] = (tokenizer, "mistral", llama)
    for has_prefix in [False, True]:
        step = pre_tokenizers.ByteLevel(add_prefix_space=has_prefix)
        decoder = decoders.Sequence(
            [decoders.ByteLevel()] + [decoders.Strip(" ", 1, 0)] * has_prefix
        )
        roberta = assemble(models.BPE(*byte_level), None, step, decoder, **extra)
        roberta.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
        options = {"add_prefix_space": not has_prefix}
        pipelines[f"roberta_{has_prefix}"] = (roberta, "roberta", options)
    return pipelines


def encode_texts(tokenizer: Tokenizer, texts: list[str]) -> dict:
    results = {"ids_of_empty_text": tokenizer.encode("").ids}
    for key, splits_special_tokens in [("parsed_ids", False), ("ids", True)]:
        tokenizer.encode_special_tokens = splits_special_tokens
        encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        results[key] = [encoding.ids for encoding in encodings]
    return results


def main(book_path: str, output_directory: str) -> None:
    texts = create_texts(Path(book_path).read_text())
    Path(output_directory, "texts.json").write_text(json.dumps(texts))
    for name, (tokenizer, model_type, options) in create_tokenizers(texts).items():
        directory = Path(output_directory, name)
        directory.mkdir()
        path = str(directory / "tokenizer.json")
        tokenizer.save(path)
        (directory / "config.json").write_text(json.dumps({"model_type": model_type}))
        (directory / "tokenizer_config.json").write_text(json.dumps(options))
        expected = {
            "file": encode_texts(Tokenizer.from_file(path), texts),
            "directory": encode_texts(
                AutoTokenizer.from_pretrained(directory).backend_tokenizer, texts
            ),
        }
        expected["decoded"] = tokenizer.decode_batch(expected["file"]["ids"][:3], False)
        (directory / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main(*sys.argv[1:])
