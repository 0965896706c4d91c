"""Baton trains and tests on the data that the user named, and on no other."""

import gzip
import json
import lzma
import math
import os
import re
import shutil
import subprocess
import threading

import pyarrow
import pyarrow.parquet
import pytest

BASE = """
model: {arch: llama, layers: 1, width: 16, heads: 2, segment: 32, memory: {tokens: 1}}
data: {vocabulary: 300}
curriculum: {segments: 2, steps: 2, validate_samples: 20}
train: {batch: 2}
"""


@pytest.fixture(scope="module", autouse=True)
def write_base_config(baton):
    (baton.directory / "base.yaml").write_text(BASE)


def write_files(baton, files):
    for name, content in files.items():
        path = baton.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
        elif isinstance(content, list):
            path.write_text("".join(json.dumps(record) + "\n" for record in content))
        else:
            path.write_bytes(content.encode())


def make_prose(word, count=40):
    return "".join(f"The {word} passed buoy {n}.\nIt rang. " for n in range(count))


def make_records(numbers, padding=""):
    return [{"prompt": f"{padding}Gate {n}?", "completion": f" {n % 2}"} for n in numbers]


def train(baton, out, *settings, **options):
    return baton("train", "base.yaml", *settings, "--out", out, **options).stderr


def show_text(baton, *arguments):
    """A sample's text, without the segment borders."""
    output = baton("data", "show", *arguments).stdout
    return re.sub(r"\n--- segment.*\n", "", output).split("{{ }}", 1)[1].replace("{{", "")


def test_named_data_chooses_its_task_and_is_logged(baton):
    write_files(baton, {"gates.jsonl": make_records(range(50))})
    log = train(baton, "gates", "data.records=gates.jsonl")
    assert "data.records: 45 train records from " in log
    assert list(baton.read_metrics("gates", "validation")[0]["exact_match"]) == ["records"]
    assert "missing.txt" in train(baton, "none", "data.text=missing.txt", code=2)
    assert "data.tasks=records" in train(baton, "none", "data.records=x", "data.tasks=qa1", code=2)
    log = train(baton, "builtin")
    assert "10000 train questions of qa1 from the built-in" in log and "the built-in prose" in log
    assert "nothing would read it" in train(baton, "builtin", "data.text=gates.jsonl", code=2)
    [entry] = baton.run_json("eval", "builtin", "data.records=gates.jsonl")
    assert (entry["task"], entry["samples"]) == ("records", 5)


def test_tables_give_their_text_fields_with_eos_between(baton):
    documents = [{"id": n, "text": f"Café {n} said <|gen|>."} for n in range(200)]
    write_files(baton, {"docs.jsonl": documents, "shards/LICENSE.txt": make_prose("licence", 999)})
    write_files(baton, {f"shards/00{n}_00000.parquet": documents[n::3] for n in range(3)})
    for source in ["docs.jsonl", "shards"]:
        settings = [f"data.text={source}", "data.join_documents=true", "curriculum.mixed=false"]
        text = show_text(baton, "base.yaml", *settings)
        assert re.search(r"\.<\|endoftext\|>Café \d+ said <\|gen\|>\.<\|endoftext\|>", text)
    write_files(baton, {"shards/blank.parquet": [{"text": ""}], "shards/test_notes.txt": "Stray."})
    assert "kept for testing" in train(baton, "shards-run", "data.text=shards")
    train(baton, "docs", "data.text=docs.jsonl")
    piped = baton("eval", "docs", "--text", "/dev/stdin", stdin=json.dumps(documents[0]), code=2)
    assert "holds JSON Lines" in piped.stderr
    write_files(baton, {"two.jsonl": [{"text": "aa"}, {"text": None}, {"text": "bb"}]})
    write_files(baton, {"two.txt": "aa<|endoftext|>bb"})
    [table] = baton.run_json("eval", "docs", "--text", "two.jsonl")
    [control] = baton.run_json("eval", "docs", "data.special_tokens=control", "--text", "two.txt")
    [literal] = baton.run_json("eval", "docs", "--text", "two.txt")
    assert table["loss"] == control["loss"] and literal["tokens"] > control["tokens"] + 3
    assert "training data in" in baton("eval", "docs", "--text", "docs.jsonl").stdout


def test_compressed_files_and_patterns_give_the_plain_files_loss(baton):
    train(baton, "builtin")
    texts = [make_prose(word, 5) for word in ["barge", "ferry", "yawl"]]
    write_files(
        baton, {"plain.jsonl": [{"text": text} for text in texts], "packed/README.txt": "A"}
    )
    lines = [json.dumps({"Body": text, "id": 1}).encode() + b"\n" for text in texts]
    (baton.directory / "packed/0.json.gz").write_bytes(gzip.compress(lines[0]))
    (baton.directory / "packed/1.json.xz").write_bytes(lzma.compress(b"".join(lines[1:]) + b'{"Bo'))
    for path, flags in [("packed", []), ("**/[01].json.?z", ["--by-segment"])]:
        expected = baton.run_json("eval", "builtin", "--text", "plain.jsonl", *flags)
        arguments = ["eval", "builtin", "data.fields.text=body", "--text", path, "--json", *flags]
        result = baton(*arguments, ranks=2)
        assert [json.loads(line)["loss"] for line in result.stdout.splitlines()] == pytest.approx(
            [entry["loss"] for entry in expected], rel=1e-5
        )
        assert re.search(r"skipped 1 of 4 records.*1\.json\.xz:3:", result.stderr)
    error = baton("eval", "builtin", "--text", "packed", code=2).stderr
    assert "its fields are Body, id" in error and "data.fields" in error


def test_a_book_that_was_trained_on_is_never_tested(baton):
    books = {f"flat/{word}.txt": make_prose(word) for word in ["barge", "ferry", "yawl", "tug"]}
    write_files(baton, books)
    [test_book] = re.findall(
        r"kept for testing: (\w+)\.txt", train(baton, "moved", "data.text=flat")
    )
    (baton.directory / "flat/sub").mkdir()
    for name in books:
        shutil.move(baton.directory / name, baton.directory / "flat/sub")
    assert test_book in show_text(baton, "moved", "--length", "60")
    trained = next(name for name in books if test_book not in name)
    write_files(baton, {"other/train/a.txt": "New.", "other/test/renamed.txt": books[trained]})
    assert "also training data" in baton("eval", "moved", "data.text=other", code=2).stderr


def test_a_resume_ignores_line_ends(baton):
    write_files(baton, {"one.txt": make_prose("barge").replace("\n", "\r\n")})
    train(baton, "ends", "data.text=one.txt")
    write_files(baton, {"one.txt": make_prose("barge")})
    assert "resuming after step 2" in train(
        baton, "ends", "data.text=one.txt", "curriculum.steps=3"
    )


@pytest.mark.parametrize("difference", ["books/train/b.txt", "base.yaml"])
def test_ranks_compare_their_inputs(baton, difference):
    for host in ["host0", "host1"]:
        write_files(baton, {f"{host}/books/train/{name}.txt": make_prose(name) for name in "ab"})
        write_files(baton, {f"{host}/base.yaml": BASE})
    write_files(baton, {f"host1/{difference}": BASE + "seed: 2" if "yaml" in difference else ""})
    job = baton.build_command(
        "train", "base.yaml", "data.text=books", "--out", baton.directory / "differing"
    )
    command = [os.environ["BATON_MPIRUN"], "-np", "1", "--wdir", baton.directory / "host0", *job]
    command += [":", "-np", "1", "--wdir", baton.directory / "host1", *job]
    result = subprocess.run(command, env=baton.env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 2 and not (baton.directory / "differing").exists()
    subject = "the config" if "yaml" in difference else "the training data.*"
    assert re.search(f"{subject} differs between rank 0 on \\S+ and rank 1 on", result.stderr)


def test_test_records_count_once_and_exclude_training_records(baton):
    test = make_records(range(45, 60))
    files = {"train.jsonl": make_records(range(50)), "test.jsonl": test, "test-0.parquet": test}
    write_files(baton, {f"both/{name}": content for name, content in files.items()})
    unrelated_files = {
        "train-empty.jsonl": "\n",
        "test (1).jsonl": test,
        "unsupervised.jsonl": make_records(range(99)),
    }
    write_files(baton, {f"both/{name}": content for name, content in unrelated_files.items()})
    train(baton, "both-run", "data.records=both")
    result = baton("eval", "both-run", "--json")
    assert json.loads(result.stdout)["samples"] == 10
    assert "5 of 15 test records are also training data" in result.stderr
    for command in [
        ["eval", "both-run", "--held-out"],
        ["train", "base.yaml", "data.records=both", "--from", "both-run", "--out", "wider"],
    ]:
        assert "was trained on" in baton(*command, "data.held_out=0.5", code=2).stderr


def test_hidden_test_labels_select_the_validation_file(baton):
    def make_labelled(numbers, label=None):
        return [{"text": f"Note {n}", "label": label or float(n % 2)} for n in numbers]

    files = {
        "train.parquet": make_labelled(range(30)),
        "test.jsonl": make_labelled(range(40, 49), -1),
    }
    write_files(baton, {f"glue/{name}": content for name, content in files.items()})
    train(baton, "glue-run", "data.records=glue", "model.arch=bert")
    assert "is -1" in baton("eval", "glue-run", code=2).stderr
    write_files(baton, {"glue/validation.jsonl": make_labelled(range(30, 37))})
    result = baton("eval", "glue-run", "--predictions", "glue-answers", "--json")
    assert json.loads(result.stdout)["samples"] == 7 and "is -1" in result.stderr
    answers = (baton.directory / "glue-answers/records_0k_baton.csv").read_text()
    assert re.fullmatch(r",target,output,question\n(\d,[01],[01],\n){7}", answers)


@pytest.mark.parametrize(
    ("name", "count", "skipped"),
    [("empty-completion", 15, 15), ("null-completion", 10, 1), ("nan-in-other-field", 30, 0)],
)
def test_unusable_records_are_skipped_and_counted(baton, shared, name, count, skipped):
    log = train(baton, name, f"data.records={shared(f'cases/{name}.jsonl')}")
    assert f"{count - round(count / 10 + 0.01)} train records" in log
    assert (f"skipped {skipped} of {count + skipped} records" in log) == (skipped > 0)


def test_a_closing_eos_is_the_one_that_follows_a_completion(baton, shared):
    settings = f"data.records={shared('cases/ends-in-eos.jsonl')}"
    baton("train", shared("cases/records.yaml"), settings, "curriculum.steps=120", "--out", "eos")
    [entry] = baton.run_json("eval", "eos", "--predictions", "eos-answers")
    [rescored] = baton.run_json("score", "eos-answers")
    assert entry["exact_match"] == rescored["exact_match"] == 1
    targets = re.findall(
        r"^\d+,( \w+),", (baton.directory / "eos-answers/records_0k_baton.csv").read_text(), re.M
    )
    bits = entry["loss"] * entry["tokens"] / math.log(2)
    assert entry["bits_per_byte"] == pytest.approx(bits / len("".join(targets)))


def test_a_record_counts_at_one_length(baton):
    long_records = make_records(range(100, 103), padding="?!" * 200)
    files = {
        "train.jsonl": make_records(range(12)),
        "test.jsonl": make_records(range(20, 27)) + long_records,
    }
    write_files(baton, {f"bins/{name}": content for name, content in files.items()})
    log = train(baton, "bins-run", "data.records=bins", "curriculum.promote_at=1e-9")
    assert "records has 1 held-out sample" in log
    assert baton.read_metrics("bins-run", "validation")[0]["samples"] == 1
    entries = baton.run_json("eval", "bins-run", "--lengths", "0k,30,1k,16k")
    assert [entry["samples"] for entry in entries] == [10, 7, 3, 0]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_pipe_serves_as_a_file(baton, ranks):
    train(baton, "builtin")
    record = {"input": "Mary went to the garden.", "question": "Where is Mary?", "target": "garden"}
    pipe = baton.directory / f"pipe{ranks}"
    os.mkfifo(pipe)
    content = (json.dumps(record) + "\n").encode() * 3
    content = gzip.compress(content) if ranks == 1 else content
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    [entry] = baton.run_json("eval", "builtin", "--file", pipe, ranks=ranks)
    assert (entry["task"], entry["samples"]) == ("qa1", 3)
    assert "is a pipe" in train(baton, "piped", f"data.records={pipe}", code=2)


def test_escape_codes_in_labels_are_not_printed(baton):
    records = [{"text": f"Note {n}", "label": f"\x1b[2J\x9b{n % 2}"} for n in range(20)]
    write_files(
        baton,
        {"codes.jsonl": records, "other-codes.jsonl": [r | {"label": "\x1bx"} for r in records]},
    )
    train(baton, "codes", "data.records=codes.jsonl", "model.arch=bert")
    branch = ["data.records=other-codes.jsonl", "model.arch=bert", "--from", "codes"]
    printed = train(baton, "codes2", *branch) + baton("inspect", "codes").stdout
    printed += baton("ask", "codes", "--context", "base.yaml", "?").stdout
    assert "[2J" in printed and not re.search("[\x1b\x9b]", printed)
