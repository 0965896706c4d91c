"""`--per-sample` and `--group-by`, compared with transformers, pyarrow and SciPy."""

import datetime
import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
import scipy.stats
import torch
import transformers
from test_pretrained import WORDS, compute_class_logits, create_classifier, create_decoder
from test_records import TEMPLATE, encode_lines, make_chat

FP64 = ["device=cpu", "precision=fp64"]
# A cache of all earlier tokens makes a model with segments of 8 tokens equal to transformers'.
SEGMENTED = [*FP64, "model.segment=8", "model.memory.kind=xl", "model.memory.cache=256"]
STORIES = ["eval", "run", *FP64, "--tasks=qa1", "--lengths=0k,200", "--samples=20"]


@pytest.fixture(scope="module", autouse=True)
def create_models(baton):
    create_decoder(baton.directory / "decoder", special_tokens=("<|im_start|>", "<|im_end|>"))
    settings = ["data.tasks=qa1", "model.memory.kind=armt", "train.batch=16", "checkpoint.every=1h"]
    baton.train("run", *settings, "curriculum={segments: 1, steps: 60, validate_every: 1k}")


def read_lines(baton, name="samples.jsonl"):
    return [json.loads(line) for line in (baton.directory / name).read_bytes().splitlines()]


def evaluate(baton, *arguments, **options):
    """Returns the entries and the samples."""
    entries = baton.run_json(*arguments, "--per-sample=samples.jsonl", **options)
    return entries, read_lines(baton)


def round_floats(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 7))


def compute_log_probability(baton, prompt_ids, target_ids):
    model = transformers.AutoModelForCausalLM.from_pretrained(baton.directory / "decoder").double()
    logits = model(torch.tensor([prompt_ids + target_ids])).logits[0, len(prompt_ids) - 1 : -1]
    return logits.log_softmax(1)[range(len(target_ids)), target_ids].sum().item()


def load_tokenizer(baton):
    return transformers.AutoTokenizer.from_pretrained(baton.directory / "decoder")


def write_test_split(baton, directory, name, content):
    (baton.directory / directory).mkdir()
    (baton.directory / directory / name).write_bytes(content)
    train = [{"prompt": f"Unrelated {n}", "completion": "x"} for n in range(3)]
    (baton.directory / directory / "train.jsonl").write_bytes(encode_lines(train))
    return f"data.records={directory}"


def make_fields(number):
    return {
        "id": 2**62 + number,
        "topic": ["sport", "café", None][number % 3],
        "meta": {"level": number % 2 * 10 + 2, "tags": ["a", str(number)], "weight": number / 4},
        "easy": number < 3,
    }


def make_pairs(count):
    return [
        {
            "prompt": f"Runner {n} ran" + " far" * n,
            "completion": " past the last team" * (1 + n % 2),
        }
        | make_fields(n)
        for n in range(count)
    ]


def test_a_file_row_has_transformers_log_probability_across_segments(baton):
    rows = [
        {"input": "The team ran" + " 12" * n, "question": " Who won?", "target": "the last runner"}
        | make_fields(n)
        | {"huge": 10**30}
        for n in [0, 1, 2, 3, 4, 4]
    ]
    (baton.directory / "rows.jsonl").write_bytes(encode_lines(rows))
    _, samples = evaluate(baton, "eval", "decoder", *SEGMENTED, "--file=rows.jsonl", ranks=2)
    tokenizer = load_tokenizer(baton)
    target_ids = tokenizer(" the last runner").input_ids
    for row, sample in zip(rows, samples, strict=True):
        prompt_ids = tokenizer(row.pop("input") + row.pop("question")).input_ids
        assert (sample["tokens"], sample["target_tokens"]) == (len(prompt_ids), len(target_ids))
        expected = compute_log_probability(baton, prompt_ids, target_ids)
        assert sample["target_log_probability"] == pytest.approx(expected, abs=1e-4)
        assert sample["target"] == row.pop("target")
        assert sample["fields"] == row
    assert any(sample["tokens"] % 8 + len(target_ids) > 9 for sample in samples)
    assert samples[5]["id"] == samples[4]["id"] + "-2"
    assert len({sample["id"] for sample in samples}) == 6
    # A random model's bytes are not UTF-8.
    assert any("\ufffd" in sample["output"] for sample in samples)


def test_a_chat_is_scored_on_its_last_answer(baton):
    chats = [{"messages": make_chat(n), "number": n} for n in range(4)]
    data = write_test_split(baton, "chats", "test.jsonl", encode_lines(chats))
    [entry], samples = evaluate(
        baton, "eval", "decoder", *SEGMENTED, data, "data.chat_template=chatml"
    )
    assert entry["exact_match"] is None and 0 <= entry["rouge_l"] <= 1
    tokenizer = load_tokenizer(baton)
    assert len(samples) == 4
    for sample in samples:
        chat = make_chat(sample["fields"]["number"])
        assert (sample["question"], sample["target"]) == (chat[-2]["content"], chat[-1]["content"])
        prompt = tokenizer.apply_chat_template(chat[:-1], chat_template=TEMPLATE, tokenize=False)
        prompt_ids = tokenizer(prompt + "<|im_start|>assistant\n").input_ids
        target_ids = tokenizer(sample["target"] + "<|im_end|>").input_ids
        expected = compute_log_probability(baton, prompt_ids, target_ids)
        assert sample["target_log_probability"] == pytest.approx(expected, abs=1e-4)


def test_a_classifier_has_its_class_log_probability(baton):
    create_classifier(baton.directory / "classifier")
    records = [{"text": f"{word} lap", "label": n % 2} for n, word in enumerate(WORDS)]
    data = write_test_split(baton, "labels", "test.jsonl", encode_lines(records))
    (baton.directory / "labels/train.jsonl").write_text('{"text": "team team", "label": 0}')
    [entry], samples = evaluate(baton, "eval", "classifier", *FP64, data, "--group-by=label")
    assert [(group["value"], group["samples"]) for group in entry["groups"]["label"]] == [
        (0, 4),
        (1, 4),
    ]
    logits = compute_class_logits(baton.directory / "classifier", [s["question"] for s in samples])
    expected = logits.log_softmax(1)[range(8), [sample["fields"]["label"] for sample in samples]]
    actual = [sample["target_log_probability"] for sample in samples]
    assert actual == pytest.approx(expected.tolist(), abs=1e-4)


def test_records_keep_their_ids_and_fields_in_any_format_order_and_model(baton):
    pairs = make_pairs(9)
    content = encode_lines(pairs[:4]) + b'{"unusable": 1}\n' + encode_lines(pairs[4:])
    data = write_test_split(baton, "lines", "test.jsonl.gz", gzip.compress(content))
    groups = ["--group-by=topic", "--group-by=meta.level"]
    [entry], samples = evaluate(baton, "eval", "run", *FP64, data, *groups, ranks=2)
    by_prompt = {sample["question"]: sample for sample in samples}
    for number, pair in enumerate(pairs):
        sample = by_prompt[pair["prompt"]]
        assert sample["fields"] == make_fields(number)
        # The loss comes from the forward pass of training, and includes EOS too.
        expected = -sample["loss"] * sample["target_tokens"]
        assert sample["target_log_probability"] == pytest.approx(expected, abs=1e-9)
    assert any(s["tokens"] % 32 + s["target_tokens"] > 33 for s in samples)
    assert [group["label"] for group in entry["groups"]["topic"]] == ["café", "sport", "(missing)"]
    for group, level in zip(entry["groups"]["meta.level"], [2, 12], strict=True):
        members = [sample for sample in samples if sample["fields"]["meta"]["level"] == level]
        assert (group["value"], group["samples"]) == (level, len(members))
        assert group["tokens"] == sum(sample["target_tokens"] for sample in members)

    data = write_test_split(baton, "table", "test.parquet", b"")
    table = pyarrow.Table.from_pylist(pairs[::-1])
    table = table.set_column(3, "topic", table["topic"].dictionary_encode())
    table = table.append_column("day", [[datetime.date(2020, 2, 29)] * 9])
    table = table.append_column("half", pyarrow.array([1.5] * 9, pyarrow.float16()))
    pyarrow.parquet.write_table(table, baton.directory / "table/test.parquet", row_group_size=4)
    _, samples = evaluate(baton, "eval", "decoder", data, "--samples=5")
    assert len(samples) == 5
    for sample in samples:
        expected = by_prompt[sample["question"]]
        assert sample["id"] == expected["id"]
        assert sample["fields"] == expected["fields"] | {"day": "2020-02-29", "half": 1.5}

    error = baton("eval", "run", data, "--group-by=level", code=2).stderr
    assert "--group-by level: no sample has that field" in error
    assert "day, easy, half, id, meta, meta.level, meta.tags, meta.weight, topic, correct" in error


def test_stories_have_stable_ids_and_the_scores_of_their_depth(baton):
    entries, samples = evaluate(baton, *STORIES, "--group-by=depth")
    assert len({sample["id"] for sample in samples}) == 40
    groups = entries[1]["groups"]["depth"]
    assert [group["label"] for group in groups] == [f"{n}-{n + 20}%" for n in range(0, 100, 20)]
    for index, group in enumerate(groups):
        correct = [s["correct"] for s in samples[20:] if int(s["fact_position"] * 5) == index]
        bucket = {"samples": len(correct), "exact_match": sum(correct) / len(correct)}
        assert entries[1]["by_fact_position"][index] == bucket
        assert {key: group[key] for key in bucket} == bucket
        interval = scipy.stats.binomtest(sum(correct), len(correct)).proportion_ci(method="wilson")
        assert group["exact_match_interval"] == pytest.approx(interval, abs=1e-9)
    assert 0 < sum(sample["correct"] for sample in samples) < 40
    assert all(sample["fact_segment"] == sample["fact_offset"] // 32 + 1 for sample in samples)

    # The log-probabilities change no other result.
    assert baton.run_json(*STORIES, "--group-by=depth") == entries
    grid = baton(*STORIES, "--group-by=depth").stdout.partition("qa1 by depth")[2].splitlines()
    assert grid[1].split() == ["depth", "0k", "n", "200", "n"]
    assert grid[6].split()[-4::3] == [
        f"{100 * groups[4]['exact_match']:.1f}",
        str(groups[4]["samples"]),
    ]

    # One sample on three ranks is a wavefront.
    _, [sample] = evaluate(baton, *STORIES[:5], "--lengths=200:1", ranks=3)
    assert round_floats(sample) == round_floats(samples[20])
    # Another tokenizer puts the stories in another order.
    _, others = evaluate(
        baton, "eval", "decoder", "eval.max_answer=1", "--lengths=0k:1000", "--tasks=qa1"
    )
    targets = {sample["id"]: sample["target"] for sample in others}
    assert all(targets[sample["id"]] == sample["target"] for sample in samples[:20])


@pytest.mark.parametrize("options", [[], ["--per-sample=unfinished.jsonl"]])
def test_a_resumed_evaluation_writes_every_sample(baton, options):
    _, expected = evaluate(baton, *STORIES)
    # The evaluation fails after its last sample.
    (baton.directory / "blocked/qa1_0k_baton.csv").mkdir(parents=True, exist_ok=True)
    baton(*STORIES, *options, "--predictions=blocked", code=2)
    assert not list(baton.directory.glob("unfinished*"))
    log = baton(*STORIES, "--per-sample=resumed.jsonl").stderr
    assert ("resuming after 40 questions" in log) == bool(options)
    assert read_lines(baton, "resumed.jsonl") == expected


def test_a_text_window_has_its_loss(baton):
    [entry], samples = evaluate(baton, "eval", "run", "--tasks=text", "--lengths=50:3")
    assert len({sample["id"] for sample in samples}) == 3
    total = sum(sample["target_log_probability"] for sample in samples)
    assert total == pytest.approx(-entry["loss"] * 150)
    assert {(sample["target"], sample["correct"]) for sample in samples} == {(None, None)}


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("tiny.yaml", "wasn't written by --per-sample"),
        ("run/best.h5", "can't end in .h5"),
        ("tiny.yaml/samples.jsonl", "tiny.yaml"),
    ],
)
def test_an_unusable_path_is_refused_before_the_work(baton, path, problem):
    assert problem in baton("eval", "run", "--lengths=900M", "--per-sample", path, code=2).stderr


def test_predictions_are_grouped_by_a_column(baton):
    rows = [
        f"a red car,{'a red car' if n % 2 else 'red bus'},Which?,{n // 2},{n % 2 or ''}"
        for n in range(70)
    ]
    (baton.directory / "cars.csv").write_text("\n".join(["target,output,question,pair,odd", *rows]))
    [entry] = baton.run_json("score", "cars.csv", "--group-by=odd", "--group-by=pair")
    assert [group["value"] for group in entry["groups"]["pair"]] == list(range(35))
    scores = [(g["value"], g["exact_match"], g["token_f1"]) for g in entry["groups"]["odd"]]
    assert scores == [(1, 1, 1), (None, 0, 0.5)]
    table = baton("score", "cars.csv", "--group-by=pair").stdout
    assert "not shown: 5 rarer values with 10 samples" in table
    assert "have odd, pair, correct" in baton("score", "cars.csv", "--group-by=x", code=2).stderr
