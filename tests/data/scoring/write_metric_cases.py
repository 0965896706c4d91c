"""Writes pairs of texts with their token F1 and ROUGE-L, for text_metrics_test.cc.

Usage: write_metric_cases.py BOOK OUTPUT_FILE
"""

import importlib.metadata
import json
import random
import runpy
import sys
import unicodedata
from pathlib import Path

from rouge_score import rouge_scorer

# lm-eval's copy of SQuAD 1.1's script. Importing it as a module would load the whole harness.
SQUAD = runpy.run_path(
    str(importlib.metadata.distribution("lm_eval").locate_file("lm_eval/tasks/qasper/metrics.py"))
)
FRAGMENTS = (
    *("a", "an", "the", "A", "An", "THE", "theme", "cat", "Cat", "dog", "42", "x_y", "ΑΣ"),
    *"7éÉßİI\u212aΣςσǅª²½中🙂",
    *" \t\n\r\x0b\x1c\x1f\x00\x85\xa0\u2003\u2028\u200b\u3000\ufeff\u0301",
    *".,'-_’“”—…·:^",
    *" " * 12,
)


def compute_token_f1(target, output):
    # SQuAD 2.0 differs from 1.1 only in scoring two empty answers as 1.
    if not SQUAD["normalize_answer"](target) and not SQUAD["normalize_answer"](output):
        return 1
    return SQUAD["f1_abstractive"]([output], [target])


def generate_pairs(book):
    rng = random.Random(1)
    for _ in range(3000):
        fragments = rng.choices(FRAGMENTS, k=rng.randrange(16))
        edited = [rng.choice(FRAGMENTS) if rng.random() < 0.2 else part for part in fragments]
        yield "".join(fragments), "".join(edited)
    for _ in range(100):
        begin = rng.randrange(len(book) - 1000)
        yield book[begin : begin + rng.randrange(600)], book[begin + 100 : begin + 400]
    # Each character's case, and its effect on a word boundary and on a final sigma. Later Unicode
    # versions than Python's gave U+0295 and U+1171E other categories.
    characters = [
        character
        for character in map(chr, range(0x20000))
        if unicodedata.category(character) not in ("Lo", "Cn", "Co", "Cs")
        and character not in "\u0295\U0001171e"
    ]
    for begin in range(0, len(characters), 16):
        text = " ".join(
            f"b{c}b {c}the aΣ{c} aΣ{c}b {c}Σ a{c}Σ" for c in characters[begin : begin + 16]
        )
        yield text, SQUAD["normalize_answer"](text)


def main():
    scorer = rouge_scorer.RougeScorer(["rougeL"])
    cases = [
        (
            target,
            output,
            compute_token_f1(target, output),
            scorer.score(target, output)["rougeL"].fmeasure,
        )
        for target, output in generate_pairs(Path(sys.argv[1]).read_text(encoding="utf-8"))
    ]
    Path(sys.argv[2]).write_text(json.dumps(cases))


if __name__ == "__main__":
    main()
