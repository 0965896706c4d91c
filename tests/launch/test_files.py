"""Released and exported files, predictions, and interrupted evaluations."""

import csv
import hashlib
import json
import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest
from conftest import Job

COMMIT = "c0" * 20


@pytest.fixture(scope="module")
def model(baton):
    """A model that answers with location names and has an accuracy between 0 and 1."""
    converging_settings = [
        "data.tasks=qa1",
        "curriculum.segments=1,2",
        "curriculum.steps=80",
        "train.batch=16",
    ]
    baton.train(
        "model", *converging_settings, "checkpoint.every=1h", "curriculum.validate_every=1k"
    )
    return "model"


def encode_parquet(records, **options):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), sink, **options)
    return sink.getvalue().to_pybytes()


def test_every_file_format_gives_the_same_answers(baton, shared, model):
    encoders = {
        "lines.jsonl": lambda records: "\n".join(map(json.dumps, records)).encode(),
        "array.json": lambda records: json.dumps(records).encode(),
        "windows.json": lambda records: (
            json.dumps(records, indent=2, ensure_ascii=False)
            .replace("\n", "\r\n")
            .encode("utf-8-sig")
        ),
        "plain.parquet": encode_parquet,
        "other.parquet": lambda records: encode_parquet(
            [{"n": 1} | dict(reversed(record.items())) for record in records],
            compression="zstd",
            row_group_size=1,
            use_dictionary=False,
        ),
    }
    results = []
    for name, encode in encoders.items():
        directory = baton.directory / name
        directory.mkdir()
        for path in shared("data/babilong").iterdir():
            records = list(map(json.loads, path.read_text().splitlines()))
            (directory / path.name).with_suffix(directory.suffix).write_bytes(encode(records))
        entries = baton.run_json("eval", model, "--file", directory, "--predictions", f"{name}.out")
        results.append((entries, baton.read_files(f"{name}.out", "*.csv")))
    assert sum(entry["samples"] for entry in results[0][0]) == 12
    assert all(other == results[0] for other in results)

    chosen = baton.run_json("eval", model, "--file", directory, "--tasks", "qa3")
    assert chosen == [entry for entry in entries if entry["task"] == "qa3"]
    assert (
        "can't change"
        in baton("eval", model, "--file", directory, "data.rename=all", code=2).stderr
    )
    (baton.directory / "cut.parquet").write_bytes(encode_parquet(records)[:-9])
    assert "damaged Parquet" in baton("eval", model, "--file", "cut.parquet", code=2).stderr


def test_exported_files_and_predictions_score_as_the_table_does(baton, model):
    def drop_fact_fields(entries):
        return [
            {key: value for key, value in entry.items() if "fact" not in key} for entry in entries
        ]

    options = ["--lengths", "0k", "--samples", 60]
    [entry] = table = baton.run_json("eval", model, *options, "--predictions", "said", ranks=2)
    baton("data", "export", model, *options, "--out", "exported")
    assert baton.run_json("eval", model, "--file", "exported") == drop_fact_fields(table)
    assert baton.run_json("score", "said") == [drop_fact_fields(table)[0] | {"setting": "baton"}]
    assert (
        "exists already"
        in baton("data", "export", model, *options, "--out", "exported", code=2).stderr
    )

    with (baton.directory / "said/qa1_0k_baton.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["", "target", "output", "question"]
    assert 0 < entry["exact_match"] == sum(row["target"] == row["output"] for row in rows) / 60
    # Wilson's limits are where the score test just rejects.
    for limit in entry["exact_match_interval"]:
        assert abs(entry["exact_match"] - limit) == pytest.approx(
            1.959964 * math.sqrt(limit * (1 - limit) / 60)
        )


@pytest.mark.parametrize("separator", ",;\t")
def test_another_models_predictions_as_a_spreadsheet_saves_them(baton, separator):
    rows = [
        ["Answers", "", ""],
        [],
        ["Question", "OUTPUT", " Target"],
        ["Where is Mary? ", " garden", "garden"],
    ]
    rows += [
        ["Where is John?", 'In the "office", I think.\nOr the garden', "office"],
        ["", "", ""],
        ["Where is John?", "", "office"],
    ]
    with (baton.directory / "external_4k.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(rows)
    [entry] = baton.run_json("score", "external_4k.csv")
    assert [entry[key] for key in ["task", "length", "exact_match", "babilong_score"]] == [
        "qa1",
        "4k",
        1 / 3,
        2 / 3,
    ]


def test_a_files_name_gives_any_task_and_length(baton):
    (baton.directory / "quadratic_30.csv").write_text(
        f"target,output,question\n{'a' * 60},{'b' * 30 + 'a' * 30},"
    )
    [entry] = baton.run_json("score", "quadratic_30.csv")
    assert [entry[key] for key in ["task", "length", "exact_match", "babilong_score"]] == [
        "quadratic",
        "30",
        1,
        None,
    ]


def test_a_killed_evaluation_resumes(baton, model):
    table = ["eval", model, "precision=fp64", "eval.batch=4", "--lengths", "0k,2k", "--samples", 40]
    entries = baton.run_json(*table)
    with Job(baton.build_command(*table, "--json"), baton.directory / model, baton.env) as job:
        assert job.wait_until(lambda: '"0k"' in job.read_log())
    result = baton(*table, "--json", ranks=2)
    assert (
        "resuming after" in result.stderr
        and list(map(json.loads, result.stdout.splitlines())) == entries
    )
    assert not list(job.run_directory.glob("eval/*.part"))


@pytest.mark.parametrize("cache", [False, True])
def test_losses_by_position_and_with_a_blank_memory(baton, model, cache):
    if cache:
        model = "cached"
        baton.train(model, "model.memory.cache=4", "curriculum={segments: 2, steps: 1}")

    def evaluate_text(text, *options):
        (baton.directory / "text.txt").write_text(text)
        return baton.run_json(
            "eval", model, "precision=fp64", "model.segment=4", "--text", "text.txt", *options
        )[0]

    # Each digit is a token.
    text = "314159265"
    total, by_position = evaluate_text(text), evaluate_text(text, "--by-position")
    assert sum(by_position["loss_by_position"]) / 4 == pytest.approx(total["loss"], rel=1e-12)
    assert total["bits_per_byte"] == pytest.approx(total["loss"] / math.log(2))
    first, second = (
        evaluate_text(text[:5], "--by-position"),
        evaluate_text(text[4:], "--by-position"),
    )
    independent_losses = [
        (a + b) / 2
        for a, b in zip(first["loss_by_position"], second["loss_by_position"], strict=True)
    ]
    assert evaluate_text(text, "--by-position", "--blank-memory")[
        "loss_by_position"
    ] == pytest.approx(independent_losses, rel=1e-12)
    assert by_position["loss_by_position"] != pytest.approx(independent_losses, rel=1e-6)


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files` as any data set, and disconnects after `server.limit` bytes."""

    def do_GET(self):
        files = self.server.files
        listing = {"sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        is_listing = self.path.startswith("/api/datasets/")
        content = json.dumps(listing).encode() if is_listing else files[self.path.split("/", 6)[6]]
        begin = int(self.headers.get("Range", "bytes=0-")[6:-1]) * self.server.ranges
        self.send_response(206 if begin else 200)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", len(content) - begin)
        self.end_headers()
        if self.command == "GET":
            body = content[begin : None if is_listing else self.server.limit]
            self.server.sent += 0 if is_listing else len(body)
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(baton, tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.limit, server.sent, server.ranges = None, 0, True
        environment = {key: value for key, value in baton.env.items() if not key.startswith("HF_")}
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(
            baton,
            "env",
            environment
            | {"HF_HOME": str(tmp_path), "HF_ENDPOINT": address, "no_proxy": "127.0.0.1"},
        )
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("ranges", [True, False])
def test_fetch_resumes_verifies_and_then_works_offline(baton, model, hub, tmp_path, ranges):
    content = json.dumps(
        [{"input": "Mary left. " * 99, "question": "Where is Mary?", "target": "office"}]
    ).encode()
    hub.files = dict.fromkeys(
        ["README.md", "data/qa1/4k.json", "data/qa10/4k.json", "data/qa1/1M.json"], content
    )
    fetch = ["fetch", "babilong", "--tasks", "qa1", "--lengths", "4k"]
    hub.limit, hub.ranges = 500, ranges
    assert "Try again" in baton(*fetch, code=2).stderr
    hub.limit = None
    directory = Path(baton(*fetch).stdout.strip())
    assert hub.sent == len(content) + (0 if ranges else 500)
    cached = huggingface_hub.try_to_load_from_cache(
        "RMT-team/babilong", "data/qa1/4k.json", tmp_path / "hub", repo_type="dataset"
    )
    assert list(directory.rglob("*.*")) == [Path(cached)]
    Path(cached).write_bytes(content[::-1])
    baton(*fetch)
    assert Path(cached).read_bytes() == content
    assert "no such file of qa1 at 2k" in baton(*fetch[:-1], "4k,2k", code=2).stderr
    hub.files = {}
    baton.env["HF_HUB_OFFLINE"] = "1"
    assert "no data/qa1/1M.json" in baton(*fetch[:-1], "4k,1M", code=2).stderr
    [entry] = baton.run_json("eval", model, "--file", baton(*fetch).stdout.strip())
    assert (entry["task"], entry["length"], entry["samples"]) == ("qa1", "4k", 1)


def test_pg19_in_parquet_is_noise(baton, hub):
    def make_books(word):
        return encode_parquet(
            [{"title": "t", "text": f"The {word} rose {n} times. " * 50} for n in range(9)]
        )

    hub.files = {
        f"data/{split}-00000-of-00001.parquet": make_books(word)
        for split, word in [("train", "sun"), ("test", "moon"), ("validation", "tide")]
    }
    noise = "data.noise=" + baton("fetch", "pg19").stdout.strip()
    for options, word in [(["--stage", 3], "sun"), (["--length", 500], "moon")]:
        output = baton(
            "data", "show", "tiny.yaml", noise, "curriculum.mixed=false", *options
        ).stdout
        assert [w for w in ["sun", "moon", "tide"] if w in output] == [word]
    hub.files = {"../up": b""}
    assert "named '../up'" in baton("fetch", "datasets/a/b", code=2).stderr
