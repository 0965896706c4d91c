"""Files that a release stored still load completely and give the same results."""

import csv
import json
import shutil
from pathlib import Path

import h5py
import pytest
from conftest import Baton

STORED_RELEASE = Path(__file__).with_name("released") / "0.5.0"
STORED_MEMORIES = STORED_RELEASE.with_name("0.6.0")
STORED_DATA = STORED_MEMORIES / "data"
QUESTION = ["eval.max_answer=4", "Where is Mary?"]


def open_copy(source, tmp_path):
    """Returns a Baton that works in a writable copy, and the expected figures."""
    directory = shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copyfile)
    for path in [directory, *directory.rglob("*/")]:
        path.chmod(0o755)
    return Baton(directory), json.loads((directory / "expected.json").read_text())


def check_run(baton, run, expected, text, config):
    if "text_loss" in expected:
        [score] = baton.run_json("eval", run, "--text", text)
        assert score["loss"] == pytest.approx(expected["text_loss"], rel=1e-9)
    assert "resuming after step 2" in baton("train", *config, "--out", run).stderr
    assert baton.read_metric(run, "loss") == pytest.approx(expected["losses"], rel=1e-9)


def read_table(baton, name="table.csv"):
    with (baton.directory / "sweep" / name).open() as file:
        return list(csv.DictReader(file))


def check_sweep_trains_nothing(baton, *data_settings):
    """`data_settings` locate data that has moved since the checkpoints were written."""
    checkpoints, stored_rows = baton.read_files("sweep"), read_table(baton)

    def check_sweep_command():
        assert "starts on rank" not in baton("sweep", "sweep.yaml", "--out", "sweep").stderr
        assert baton.read_files("sweep") == checkpoints
        # The table has gained columns since.
        for row, stored_row in zip(read_table(baton), stored_rows, strict=True):
            assert stored_row.items() <= row.items()

    stored_files = baton.read_files("sweep", "*.json")
    check_sweep_command()
    baton("report", "sweep")
    # An evaluation can be added without that first command too.
    for name, content in stored_files.items():
        (baton.directory / "sweep" / name).write_bytes(content)
    options = ["--lengths", "4seg", "--samples", 1, "--blank-memory", "--name", "blank"]
    baton("eval", "sweep", *options, *data_settings)
    check_sweep_command()
    for row in read_table(baton, "trials.csv"):
        assert any(value for column, value in row.items() if column.startswith("blank: "))


@pytest.mark.parametrize("run", ["rmt", "armt", "xl", "bert", "lora"])
def test_reference_run_resumes(shared, tmp_path, run):
    baton, expected = open_copy(shared("released/0.5.0"), tmp_path)
    check_run(baton, run, expected[run], "text.txt", [f"{run}/config.yaml"])


def test_reference_memory_and_sweep_open(shared, tmp_path):
    baton, expected = open_copy(shared("released/0.5.0"), tmp_path)
    [reply] = baton.run_json("ask", "rmt", "--memory", "rmt-memory.h5", "Where is Mary?")
    assert reply["answer"] == expected["answer"]
    check_sweep_trains_nothing(baton)


@pytest.mark.parametrize("run", ["files", "lora"])
@pytest.mark.parametrize("config", ["base.yaml", "{}/config.yaml"])
def test_own_run_resumes_with_its_command_or_its_config(tmp_path, run, config):
    baton, expected = open_copy(STORED_RELEASE, tmp_path)
    config = [config.format(run), *expected[run]["settings"].split()]
    check_run(baton, run, expected[run], "plain.txt", config)
    # The checkpoints that this release wrote keep the run's values too.
    assert "finished after 6 steps" in baton("train", *config, "--out", run).stderr


def test_a_lora_run_with_complete_checkpoints_gets_a_backbone_file(tmp_path):
    baton, expected = open_copy(STORED_RELEASE, tmp_path)
    pretrained = (baton.directory / "backbone").rename(baton.directory / "moved")
    check_run(baton, "lora", expected["lora"], "plain.txt", ["lora/config.yaml"])
    with h5py.File(baton.directory / "lora/best.h5") as file:
        assert file.attrs["format_version"] == 2 and "tokens.weight" not in file["model"]
    # The digest doesn't depend on the source: that was fp32, and the old checkpoint is fp64.
    pretrained.rename(baton.directory / "backbone")
    (baton.directory / "lora/backbone.h5").unlink()
    assert "restored it from" in baton("train", "lora/config.yaml", "--out", "lora").stderr


def test_a_branch_keeps_the_split_of_its_parents_books(tmp_path):
    baton, expected = open_copy(STORED_RELEASE, tmp_path)
    settings = expected["files"]["settings"].split()
    baton("train", "base.yaml", *settings, "--out", "files")
    baton("train", "base.yaml", *settings, "seed=2", "--from", "files", "--out", "branch")
    assert "version: 1" in (baton.directory / "branch/config.yaml").read_text()


def test_own_memory_and_sweep_open(tmp_path):
    baton, expected = open_copy(STORED_RELEASE, tmp_path)
    [reply] = baton.run_json("ask", "files", "--memory", "memory.h5", "Where is Mary?")
    assert reply["answer"] == expected["answer"]
    check_sweep_trains_nothing(baton)


def test_a_trial_added_to_a_stored_sweep_has_its_defaults(tmp_path):
    baton, _ = open_copy(STORED_RELEASE, tmp_path)
    stored = set((baton.directory / "sweep/trials").iterdir())
    sweep = baton.directory / "sweep.yaml"
    sweep.write_text(sweep.read_text().replace("2e-3]]", "2e-3], [1e-3, 3e-3]]"))
    log = baton("sweep", "sweep.yaml", "--out", "sweep").stderr
    [added] = set((baton.directory / "sweep/trials").iterdir()) - stored
    assert "version: 1" in (added / "config.yaml").read_text()
    assert "2 trials will be evaluated again" in log and "shared/" not in log
    assert baton.read_metric(added, "loss")[0] == baton.read_metric(min(stored), "loss")[0]
    assert [row["seeds"] for row in read_table(baton)] == ["1"] * 3


@pytest.mark.parametrize(
    ("dataset", "key"), [("progress", "updates"), ("architecture", "tied_head")]
)
def test_a_missing_stored_key_is_damage(tmp_path, dataset, key):
    baton, _ = open_copy(STORED_RELEASE, tmp_path)
    path = baton.directory / "files/checkpoints/step-2.h5"
    with h5py.File(path, "r+") as file:
        file[dataset][0] = file[dataset][0].replace(key.encode(), key.upper().encode())
    assert key in baton("eval", path, "--text", "plain.txt", code=2).stderr


def check_model(baton, model, settings, expected, memory=None):
    [score] = baton.run_json("eval", model, *settings, "--text", "plain.txt")
    assert score["loss"] == pytest.approx(expected["text_loss"], rel=1e-9)
    if memory:
        [reply] = baton.run_json("ask", model, "--memory", memory, *settings, *QUESTION)
        assert reply["answer"] == expected["answer"]


@pytest.mark.parametrize("kind", ["xl", "camelot", "armt"])
def test_a_run_keeps_the_memory_that_it_was_started_with(tmp_path, kind):
    baton, expected = open_copy(STORED_MEMORIES, tmp_path)
    run, settings = expected[kind]["run"], expected[kind]["settings"].split()
    check_model(baton, run, [], expected[kind], None if kind == "camelot" else f"{kind}.h5")
    # The second command resumes from a checkpoint that this release wrote.
    for step_count in (2, 3):
        baton("train", "base.yaml", *settings, f"curriculum.steps={step_count}", "--out", run)
    assert baton.read_metric(run, "loss") == pytest.approx(expected[kind]["losses"], rel=1e-9)


@pytest.mark.parametrize("task", ["text", "records"])
def test_a_run_keeps_its_samples_and_its_joined_documents(tmp_path, task):
    baton, expected = open_copy(STORED_DATA, tmp_path)
    run, settings = expected[task]["run"], expected[task]["settings"]
    for step_count in (2, 3):
        baton("train", "base.yaml", settings, f"curriculum.steps={step_count}", "--out", run)
    assert baton.read_metric(run, "loss") == pytest.approx(expected[task]["losses"], rel=1e-9)


@pytest.mark.parametrize("name", ["data", "documents"])
def test_a_sweep_over_documents_and_records_trains_nothing(tmp_path, name):
    check_sweep_trains_nothing(
        open_copy(STORED_MEMORIES / name, tmp_path)[0], "data.text=documents"
    )


def test_a_sweep_over_memories_keeps_its_trials_and_evaluation_digests(tmp_path):
    baton, _ = open_copy(STORED_MEMORIES, tmp_path)
    check_sweep_trains_nothing(baton)
    sweep = baton.directory / "sweep"
    checkpoints = baton.read_files("sweep", "step-*.h5")
    baton("eval", "sweep", "--remove", "blank")
    evaluations = {
        sweep / path.relative_to(STORED_MEMORIES / "sweep")
        for path in STORED_MEMORIES.glob("sweep/**/eval/*.json")
    }
    for path in [*sweep.rglob("eval/*.json"), *sweep.rglob("result.json")]:
        path.unlink()
    assert "armt ignores model.memory.layers" in baton("sweep", "sweep.yaml", "--out", sweep).stderr
    assert baton.read_files("sweep", "step-*.h5") == checkpoints
    assert set(sweep.rglob("eval/*.json")) == evaluations


@pytest.mark.parametrize(
    ("kind", "override"), [("xl", "model.memory.sink=0"), ("camelot", "model.memory.lookup=key")]
)
def test_a_backbones_saved_memory_opens_with_the_suggested_setting(tmp_path, kind, override):
    baton, expected = open_copy(STORED_MEMORIES, tmp_path)
    name, backbone = f"backbone-{kind}", STORED_RELEASE / "backbone"
    settings = expected[name]["settings"].split()
    log = baton("ask", backbone, "--memory", f"{name}.h5", *settings, *QUESTION, code=2).stderr
    assert f"add {override}" in log
    check_model(baton, backbone, [*settings, override], expected[name], f"{name}.h5")


def test_an_export_keeps_its_memory(tmp_path):
    baton, expected = open_copy(STORED_MEMORIES, tmp_path)
    baton("import", "export", "--out", "imported.h5")
    check_model(baton, "imported.h5", [], expected["xl"])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.memory.sink=true", "weights of armt memory don't fit"),
        ("model.memory.layers=0", "weights of armt memory don't fit"),
        ("model.memory.lookup=key", "needs model.memory.kind=camelot"),
    ],
)
def test_a_trained_model_refuses_settings_that_it_cannot_use(tmp_path, setting, message):
    baton, expected = open_copy(STORED_MEMORIES, tmp_path)
    assert message in baton("eval", expected["armt"]["run"], setting, code=2).stderr
