"""`baton report`, `baton data show`, and TensorBoard's events."""

import csv
import itertools
import json
import re
import shutil
import statistics
from collections import Counter, defaultdict
from xml.etree import ElementTree

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

MARKUP = "<img src=x onerror=alert(1)>&amp;"
SCORE = "exact match (%)"
LENGTH = "length (tokens or segments)"
SWEEP = {
    "extends": "tiny.yaml",
    "curriculum": {"segments": [1, 2], "steps": 3, "validate_every": 2, "validate_lengths": "3seg"},
    "sweep": {
        "vary": {"model.memory.tokens": [10, 2], "model.segment": [32, 48]},
        "seeds": [1, 2],
        "evaluate": {"lengths": "0k,200,3seg", "samples": 5},
    },
}


class Page:
    """The content of a report, which its scripts read from JSON elements."""

    def __init__(self, path):
        self.source = path.read_text()
        elements = re.findall('<script type="application/json">(.*?)</script>', self.source)
        self.main, *views = map(json.loads, elements)
        self.views = dict(zip(self.main["viewIds"][1:], views, strict=True))

    def contains(self, text):
        return text in json.dumps(self.main, ensure_ascii=False)

    def list_blocks(self, block_type, view_id=None):
        sections = (self.views[view_id] if view_id else self.main)["sections"]
        blocks = [block for section in sections for block in section["blocks"]]
        return [block for block in blocks if block["type"] == block_type]

    def read_figure(self, name, view_id=None):
        [figure] = [block for block in self.list_blocks("figure", view_id) if block["name"] == name]
        return [dict(zip(figure["headers"], row, strict=True)) for row in figure["rows"]]

    def read_table(self, title):
        """Returns the first table with `title`, as rows of texts by header."""
        table = next(block for block in self.list_blocks("table") if block["title"] == title)
        headers = [column["header"] for column in table["columns"]]
        texts = ([cell["text"] for cell in row["cells"]] for row in table["rows"])
        return [dict(zip(headers, row, strict=True)) for row in texts]


def render_report(baton, run, *options):
    return Page(baton.directory / baton("report", run, *options).stdout.strip())


def approximate(value):
    """Figures have six significant digits."""
    return pytest.approx(value, rel=1e-5)


def group_rows(rows, *headers):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[header] for header in headers)].append(row)
    return groups


@pytest.fixture(scope="module")
def sweep(baton):
    """Returns the result of each trial, with its manifest entry. Its scores are distinct."""
    (baton.directory / "sweep.yaml").write_text(json.dumps(SWEEP))
    baton("sweep", "sweep.yaml", "--out", "sweep")
    trials = json.loads((baton.directory / "sweep/sweep.json").read_text())["trials"]
    values = (37 * index % 101 / 100 for index in itertools.count())
    for trial in trials:
        path = baton.directory / "sweep" / trial["folder"] / "result.json"
        result = json.loads(path.read_text())
        for score in result["scores"]:
            score["value"] = next(values)
        path.write_text(json.dumps(result))
        trial |= result
    return trials


def list_scores(trials, row, **fields):
    """Returns the exact matches with `fields` of the trials of the setting in `row`."""
    labels = [
        f"{row[axis]:g}" if isinstance(row[axis], float) else row[axis]
        for axis in SWEEP["sweep"]["vary"]
    ]
    fields = {"metric": "exact_match", "group_value": ""} | fields
    scores = [score for trial in trials if trial["labels"] == labels for score in trial["scores"]]
    return [100 * score["value"] for score in scores if fields.items() <= score.items()]


def test_a_report_shows_the_evaluation_results(baton):
    baton.train("run", "curriculum.steps=20")
    baton("eval", "run", "--lengths", "0k", "--samples", 3, "--blank-memory")
    assert not render_report(baton, "run").contains("published RMT")
    [entry] = baton.run_json("eval", "run", "--tasks", "qa1", "--lengths", "300", "--samples", 30)
    baton("eval", "run", "--lengths", "300", "--samples", 2)
    page = render_report(baton, "run")
    assert page.contains("n = 30")
    qa1, _, published, _ = page.read_table("Accuracy")
    assert list(qa1) == ["task", "300", "4k", "32k", "128k", "1M", "10M"]
    assert list(qa1.values())[:2] == ["qa1", f"{100 * entry['exact_match']:.1f}"]
    assert list(published.values()) == ["qa1, published RMT", "", "100", "99", "94", "84", "66"]
    for text in ["With blank memory", "fact's position", "deciding", "Writing", "Reading"]:
        assert page.contains(text), text

    tiles = group_rows(page.read_figure("exact-match-by-length-and-depth"), "task")["qa1",]
    assert [(tile["depth of the fact"], tile["samples"], tile[SCORE]) for tile in tiles] == [
        (
            f"{20 * index}-{20 * index + 20}%",
            bucket["samples"],
            approximate(100 * bucket["exact_match"]),
        )
        for index, bucket in enumerate(entry["by_fact_position"])
        if bucket["samples"]
    ]
    assert [
        (row["step"], row["training loss (nats per token)"])
        for row in page.read_figure("training-loss")
    ] == [(line["step"], approximate(line["loss"])) for line in baton.read_metrics("run")]
    # The keys of a row are a part of a softmax.
    for row in group_rows(page.read_figure("attention-writing"), "mean of").values():
        assert 0 < sum(tile["attention"] for tile in row) < 1
        assert any(tile["in a fact"] for tile in row)
    assert "is no report" in baton("report", "run", "--out", "tiny.yaml", code=2).stderr

    shutil.rmtree(baton.directory / "run/checkpoints")
    (baton.directory / "run/best.h5").unlink()
    assert render_report(baton, "run").read_table("Accuracy")[0] == qa1


def test_a_study_plots_the_stored_scores_and_costs(baton, sweep):
    page = render_report(baton, "sweep", "--figures", "figures")
    points = page.read_figure("exact-match-by-length-each-task")
    assert len(points) == 4 * 2 * 3
    for point in points:
        scores = list_scores(sweep, point, task=point["task"], length=point["length"])
        assert len(scores) == point["seeds"] == 2
        assert point[SCORE] == approximate(statistics.mean(scores))
        assert point["95% interval from"] < point[SCORE] < point["95% interval to"]
        token_counts = {"0k": 0, "200": 200, "3seg": 3 * int(point["model.segment"])}
        assert point["length (tokens)"] == token_counts[point["length"]]
    # The panels are the tasks by the second axis, and the first has the colors, in numeric order.
    assert (
        len(group_rows(points, "panel"))
        == len(group_rows(points, "panel", "task", "model.segment"))
        == 4
    )
    assert [labels for (labels,) in group_rows(points, "model.memory.tokens")] == ["2", "10"]

    tiles = page.read_figure("exact-match-by-length-and-depth-qa1")
    assert {tile[LENGTH] for tile in tiles} == {"200", "3seg"}
    for tile in tiles:
        cell = {"length": tile[LENGTH], "group_value": tile["depth of the fact"]}
        assert tile[SCORE] == approximate(
            statistics.mean(list_scores(sweep, tile, task="qa1", **cell))
        )

    for variable in [
        "setting",
        "model-memory-tokens",
        "state-size",
        "tokens-trained",
        "training-time",
    ]:
        points = page.read_figure(f"exact-match-by-{variable}")
        assert [point[SCORE] for point in points] == [
            approximate(statistics.mean(list_scores(sweep, point))) for point in points
        ]
        assert len(points) == 4
    specifications = {block["name"]: block["specification"] for block in page.list_blocks("figure")}
    x = specifications["exact-match-by-model-memory-tokens"]["encoding"]["x"]
    assert x["axis"]["values"] == [2, 10]
    for point in page.read_figure("exact-match-by-state-size"):
        assert point["state size (values per sample)"] == 32 * int(point["model.memory.tokens"])

    for figure in page.list_blocks("figure"):
        with (baton.directory / f"figures/{figure['name']}.csv").open() as file:
            headers, *rows = csv.reader(file)
        assert headers == figure["headers"] and len(set(headers)) == len(headers)
        for row, values in zip(rows, figure["rows"], strict=True):
            assert [
                None if value is None else type(value)(text)
                for text, value in zip(row, values, strict=True)
            ] == values
    texts = set(
        ElementTree.parse(baton.directory / "figures/exact-match-by-length-each-task.svg")
        .getroot()
        .itertext()
    )
    # 3seg has two sizes, so the ticks are token counts.
    assert {SCORE, "length (tokens)", "model.memory.tokens", "model.segment = 48", "qa4"} <= texts


def test_a_study_plots_each_trials_metrics(baton, sweep):
    page = render_report(baton, "sweep")
    assert set(page.views) == {trial["folder"] for trial in sweep}
    for trial in sweep:
        steps = baton.read_metrics(f"sweep/{trial['folder']}")
        validations = baton.read_metrics(f"sweep/{trial['folder']}", "validation")
        token_counts = [0, *itertools.accumulate(line["tokens"] for line in steps)]
        key = (", ".join(trial["labels"]), int(trial["folder"].split("seed")[-1].split("-")[0]))
        for name, header, lines, get_value in [
            ("training-loss", "training loss (nats per token)", steps, lambda line: line["loss"]),
            (
                "validation-exact-match",
                f"validation {SCORE}",
                validations,
                lambda line: 100 * statistics.mean(line["exact_match"].values()),
            ),
            (
                "validation-at-3seg-exact-match",
                "exact match at 3seg (%)",
                validations,
                lambda line: 100 * statistics.mean(line["tracked_exact_match"].values()),
            ),
        ]:
            curve = group_rows(page.read_figure(f"{name}-by-tokens"), "setting", "seed")[key]
            assert [(point["tokens trained"], point[header]) for point in curve] == [
                (token_counts[line["step"]], approximate(get_value(line))) for line in lines
            ]
        curve = page.read_figure("training-loss", trial["folder"])
        assert [point["segments of the stage that ends"] for point in curve] == [
            None,
            None,
            1,
            None,
            None,
            2,
        ]


def write_large_sweep(baton, name, axes, points, step_count):
    """Gives each of `points` a copy of a trial's result, and a loss of 1 / step in two stages."""
    manifest = json.loads((baton.directory / "sweep/sweep.json").read_text())
    result = json.loads(
        (baton.directory / "sweep" / manifest["trials"][0]["folder"] / "result.json").read_text()
    )
    metrics = "".join(
        json.dumps(
            {
                "kind": "train",
                "step": step,
                "stage": 1 + (step > 103),
                "segments": 1,
                "loss": 1 / step,
                "tokens": 7,
                "seconds": 1,
            }
        )
        + "\n"
        for step in range(1, step_count + 1)
    )
    manifest |= {"axes": axes, "trials": []}
    # Lengths in segments would need each trial's config.
    result["scores"] = [score for score in result["scores"] if score["length"] != "3seg"]
    for index, point in enumerate(points):
        manifest["trials"].append(
            {"folder": f"trials/{index}-seed1-0", "labels": list(map(str, point)), "seed": 1}
        )
        directory = baton.directory / name / manifest["trials"][-1]["folder"]
        directory.mkdir(parents=True)
        (directory / "metrics.jsonl").write_text(metrics)
        state = {0: "gave up", 1: "failed", 2: ""}.get(index, "finished")
        unscored = {"evaluations": [], "scores": []} if state in ("failed", "") else {}
        (directory / "result.json").write_text(json.dumps(result | {"state": state} | unscored))
    (baton.directory / name / "sweep.json").write_text(json.dumps(manifest))


def test_a_large_grid_has_few_curves_in_a_panel_and_bounded_points(baton, sweep):
    write_large_sweep(baton, "grid", ["a", "b"], itertools.product(range(10), range(11)), 600)
    page = render_report(baton, "grid")
    points = page.read_figure("training-loss-by-step")
    curves = group_rows(points, "panel", "setting")
    assert len(curves) == 110 and max(Counter(panel for panel, _ in curves).values()) <= 6
    assert len(points) <= 12_000 + 2 * len(curves)
    assert {(point["setting"], point["outcome"]) for point in points if point["outcome"]} == {
        ("0, 0", "gave up"),
        ("0, 1", "failed"),
        ("0, 2", "unfinished"),
    }
    curve = curves[1, "0, 0"]
    steps = [0, *(point["step"] for point in curve)]
    assert 103 in steps and steps[-1] == 600
    assert [point["training loss (nats per token)"] for point in curve] == [
        approximate(statistics.mean(1 / step for step in range(first + 1, last + 1)))
        for first, last in itertools.pairwise(steps)
    ]


def test_a_random_search_has_a_scatter_plot_of_each_axis(baton, sweep):
    draws = [(0.001 * 1.3**index, index / 7, "ab"[index % 2]) for index in range(20)]
    write_large_sweep(baton, "random", ["lr", "decay", "task"], draws, 1)
    page = render_report(baton, "random")
    for axis in ["lr", "decay", "task"]:
        assert len(page.read_figure(f"exact-match-by-{axis}")) == 18
    assert len(group_rows(page.read_figure("training-loss-by-tokens"), "panel")) == 12
    assert page.contains("The best 12 of 20 settings")


def test_runs_are_compared_by_the_keys_in_which_they_differ(baton):
    runs = ["a/small", "b/small", "seed=2"]
    for run, setting in zip(runs, ["seed=1", "model.memory.tokens=3", "seed=2"], strict=True):
        baton.train(run, "curriculum={segments: 2, steps: 2}", "data.tasks=qa1", setting)
    entries = [baton.run_json("eval", run, "--lengths=100", "--samples=40")[0] for run in runs]
    baton("eval", runs[1], "--lengths=100", "--samples=2", "--blank-memory")
    assert baton("report", *runs, "eval.batch=2").stdout == "comparison.html\n"
    page = Page(baton.directory / "comparison.html")
    scores = [100 * entry["exact_match"] for entry in entries]
    assert [
        (row["run"], row["model.memory.tokens"], row["qa1@100"])
        for row in page.read_table("Scores")
    ] == [
        (f"a/small, {baton.directory.name}/seed=2", "2", f"{(scores[0] + scores[2]) / 2:.1f}"),
        ("b/small", "3", f"{scores[1]:.1f}"),
    ]
    assert page.read_table("Scores: blank memory")[0]["qa1@100"] == "-"
    for arguments, message in [
        ([runs[0], f"{runs[0]}/"], "is given twice"),
        ([runs[0], "missing"], "missing holds no run"),
    ]:
        assert message in baton("report", *arguments, code=2).stderr
    assert "only on the report of a single run" in baton("report", *runs, "--index=1").stderr


def test_sweeps_share_a_column_only_for_the_same_test(baton, sweep):
    for name, fields in [
        ("fewer", {"description": "3 held-out samples a cell, 2 at 200"}),
        ("tested", {"description": "5 test samples a cell", "conditions": ""}),
    ]:
        path = shutil.copytree(baton.directory / "sweep", baton.directory / name) / "sweep.json"
        manifest = json.loads(path.read_text())
        manifest["evaluations"][0] |= fields
        path.write_text(json.dumps(manifest))
    page = render_report(baton, "sweep", "fewer", "tested")
    for title, expected_names in [
        ("Scores: held-out training data", {"sweep", "fewer"}),
        ("Scores", {"tested"}),
    ]:
        assert {
            row["sweep"] for row in page.read_table(title) if row["mean@200"] != "-"
        } == expected_names
    assert len(page.views) == 3 * len(sweep)
    for row in page.read_table("Scores at 200"):
        if row["sweep"] == "tested":
            mean = (float(row["qa1@200"]) + float(row["qa4@200"])) / 2
            assert float(row["mean@200"]) == pytest.approx(mean, abs=0.11)
    assert "evaluates nothing" in baton("report", "sweep", "eval.batch=2").stderr


def test_free_form_metrics_and_groups_are_plotted(baton):
    records = [
        {
            "prompt": f"Record {n}:",
            "completion": " a red car" * (1 + n % 2),
            "genre": f"genre {n % 3}",
        }
        for n in range(120)
    ]
    (baton.directory / "cars.jsonl").write_text("\n".join(map(json.dumps, records)))
    baton.train(
        "cars",
        "data.tasks=records",
        "data.records=cars.jsonl",
        "curriculum={segments: 1, steps: 25}",
    )
    [entry] = baton.run_json("eval", "cars", "--group-by=genre")
    page = render_report(baton, "cars")
    assert 0 < entry["token_f1"] < 1
    scores = {row["metric"]: row["0k"] for row in page.read_table("Other metrics")}
    assert scores["ROUGE-L (%)"] == f"{100 * entry['rouge_l']:.1f}"
    assert [
        (point["genre"], point["token F1 (%)"]) for point in page.read_figure("token-f1-by-genre")
    ] == [
        (group["label"], approximate(100 * group["token_f1"])) for group in entry["groups"]["genre"]
    ]


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ("model.memory.kind=armt model.memory.key_width=4", "no map of reads"),
        ("model.memory.kind=xl", "the cache"),
        ("model.arch=bert", "Reading"),
    ],
)
def test_markup_stays_text_with_any_model(baton, settings, expected_text):
    records = [{"text": f"{n} {MARKUP} " * 6, "label": MARKUP} for n in range(30)]
    (baton.directory / "own.jsonl").write_text("\n".join(map(json.dumps, records)))
    run = MARKUP + expected_text
    data = [
        "data.tasks=records",
        "data.records=own.jsonl",
        "curriculum.segments=9",
        "model.segment=16",
    ]
    baton.train(run, *data, *settings.split())
    page = render_report(baton, run)
    assert page.main["title"] == run and "<img" not in page.source
    assert page.contains(f"The target is “{MARKUP}”") and page.contains(expected_text)


def test_tensorboard_has_each_step_once(baton):
    settings = ["curriculum.segments=2", "data.tasks=qa1,text", "checkpoint.every=1h"]
    with baton.start("board", *settings, "curriculum.steps=9999") as job:
        job.wait_for_step(7)
    baton.train("board", *settings, f"curriculum.steps={job.read_step() + 5}")
    events = EventAccumulator(str(job.run_directory), size_guidance={"tensors": 0}).Reload()

    def read_curve(tag):
        return [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]

    assert read_curve("train/loss") == [
        (line["step"], pytest.approx(line["loss"])) for line in baton.read_metrics("board")
    ]
    assert read_curve("validation_loss/text") == [
        (line["step"], pytest.approx(line["task_loss"]["text"]))
        for line in baton.read_metrics("board", "validation")
    ]


def test_data_show(baton):
    lines = baton(
        "data",
        "show",
        "tiny.yaml",
        "data.tasks=copy",
        "data.symbols=12",
        "--stage",
        2,
        "curriculum.mixed=false",
    ).stdout.splitlines()
    digits = lines[2][:12]
    assert lines[1:] == [
        "--- segment 1 of 2",
        f"{digits}<|gen|>{{{{{digits}{digits[:7]}",
        "--- segment 2 of 2",
        f"{digits[7:]}}}}}",
    ]
    long = baton("data", "show", "tiny.yaml", "--task", "qa4", "--length", "1M").stdout
    assert long.count("[[") == 3 and "segments left out" in long and len(long) < 2000
