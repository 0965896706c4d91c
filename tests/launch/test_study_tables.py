"""A sweep's ranking, costs, CSV files and TensorBoard hyperparameters."""

import csv
import json
import shutil

import h5py
import pytest
from scipy import stats
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

SWEEP = """
extends: tiny.yaml
curriculum: {segments: [1, 2], steps: 10}
train: {lr: 2e-2, batch: 12}
sweep:
  vary:
    tokens:
      =few: {model.memory.tokens: 1}
      many: {model.memory.tokens: 3}
    train.weight_decay: [0, 0.5]
  seeds: [1, 2, 7]
  evaluate: {lengths: [0k, 100], samples: 12}
"""
CELLS = [f"{task}@{length}" for task in ["qa1", "qa4"] for length in ["0k", "100"]]


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def read_final_scores(run_directory):
    events = EventAccumulator(str(run_directory / "final")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    hyperparameters = {
        name: getattr(value, value.WhichOneof("kind"))
        for name, value in metadata.parse_session_start_info_plugin_data(content).hparams.items()
    }
    scores = {
        tag.removeprefix("final/"): events.Tensors(tag)[0].tensor_proto.float_val[0]
        for tag in events.PluginTagToContent("scalars")
    }
    return hyperparameters, scores


@pytest.fixture(scope="module")
def rows(baton):
    (baton.directory / "study.yaml").write_text(SWEEP)
    return baton.run_json("sweep", "study.yaml", "--out", "study", ranks=2)


@pytest.fixture(scope="module")
def trials(baton, rows):
    return read_csv(baton.directory / "study/trials.csv")


def test_each_trial_has_a_row_with_its_seed_and_costs(baton, trials):
    assert [trial["seed"] for trial in trials] == ["1", "2", "7"] * 4
    assert [trial["tokens (axis)"] for trial in trials] == ["'=few"] * 6 + ["many"] * 6
    for trial in trials:
        run = f"study/{trial['trial']}"
        assert int(trial["tokens"]) == sum(baton.read_metric(run, "tokens"))
        seconds = sum(baton.read_metric(run, "seconds"))
        assert float(trial["seconds"]) == pytest.approx(seconds, rel=1e-5)
        with h5py.File(baton.directory / run / "best.h5") as file:
            sizes = []
            file["model"].visititems(lambda _, item, s=sizes: s.append(getattr(item, "size", 0)))
        assert int(trial["parameters"]) == int(trial["trainable parameters"]) == sum(sizes)
        assert int(trial["state size"]) == 32 * (3 if trial["tokens (axis)"] == "many" else 1)


def test_the_ranking_has_the_wider_of_the_student_and_wilson_intervals(baton, rows, trials):
    for index, row in enumerate(rows):
        scores = [
            sum(float(trial[cell]) for cell in CELLS) / 4 for trial in trials[3 * index :][:3]
        ]
        mean = sum(scores) / 3
        student = stats.t.interval(0.95, 2, mean, stats.sem(scores) + 1e-12)
        # Two tasks with 12 questions each; the second length repeats the questions.
        z, count = stats.norm.ppf(0.975), 24
        center = (mean + z**2 / (2 * count)) / (1 + z**2 / count)
        width = z / (1 + z**2 / count) * (mean * (1 - mean) / count + z**2 / (4 * count**2)) ** 0.5
        expected = [max(min(student[0], center - width), 0), max(student[1], center + width)]
        assert row["score"]["mean"] == pytest.approx(mean, abs=1e-5)
        assert row["score"]["interval"] == pytest.approx(expected, abs=1e-4)
    means = [round(row["score"]["mean"], 9) for row in rows]
    assert len(set(means)) > 1
    assert [row["rank"] for row in rows] == list(stats.rankdata([-m for m in means], "min"))
    table = read_csv(baton.directory / "study/table.csv")
    assert [int(line["rank"]) for line in table] == [row["rank"] for row in rows]


def test_fewer_bits_rank_higher_and_distinct_intervals_fix_the_rank(baton):
    sweep = "sweep: {vary: {train.lr: [1e-6, 3e-2]}, seeds: 1-4, evaluate: {samples: 4}}"
    (baton.directory / "text.yaml").write_text("extends: tiny.yaml\n" + sweep)
    settings = ["data.tasks=text", "curriculum={segments: 1, steps: 12}"]
    slow, fast = baton.run_json("sweep", "text.yaml", *settings, "--out", "text")
    assert fast["score"]["interval"][1] < slow["score"]["interval"][0]
    assert [slow["rank_interval"], fast["rank_interval"]] == [[2, 2], [1, 1]]


def test_tensorboard_has_hyperparameters_and_final_scores(baton, trials):
    baton("sweep", "study.yaml", "--out", "study")
    trial = trials[-1]
    directory = baton.directory / "study" / trial["trial"]
    hyperparameters, scores = read_final_scores(directory)
    assert hyperparameters == {"tokens": "many", "train.weight_decay": 0.5, "seed": 7}
    for column in [*CELLS, "score", "tokens", "state size"]:
        assert scores[column] == pytest.approx(float(trial[column]), rel=1e-5)
    assert len(list((directory / "final").iterdir())) == 1

    baton.train("single", "curriculum.steps=1")
    hyperparameters, scores = read_final_scores(baton.directory / "single")
    assert hyperparameters["train.lr"] == 3e-3 and hyperparameters["model.memory.tokens"] == 2
    assert scores["tokens"] == sum(baton.read_metric("single", "tokens"))


def test_costs_outlive_the_checkpoints_and_a_foreign_trials_csv_is_kept(baton, rows):
    shutil.copytree(baton.directory / "study", baton.directory / "pruned")
    for checkpoint in (baton.directory / "pruned").rglob("*.h5"):
        checkpoint.unlink()
    (baton.directory / "pruned/trials.csv").write_text("trial,remark\n")
    output = baton("sweep", "study.yaml", "--out", "pruned", "--json").stdout
    assert list(map(json.loads, output.splitlines())) == rows
    assert (baton.directory / "pruned/trials.csv.old1").read_text() == "trial,remark\n"
