"""Every memory through resuming and `baton ask`."""

import csv
import json
import shutil

import h5py
import numpy
import pytest

MEMORIES = [
    "rmt",
    "rmt model.memory.cache=40",
    "gated_rmt",
    "armt",
    "xl",
    "memory_transformer",
    "none",
    "camelot model.memory.slots=50 model.memory.threshold=0.7",
    "rmt model.arch=bert",
]
STORY = "Mary went to the garden. " + "It rained, and then it stopped. " * 9 + "John is out."
QUESTIONS = ["Where is Mary?", "x=3, so where is John?"]
PIPELINE_SETTINGS = [
    "device=cpu",
    "dist.pipeline=2",
    "model.memory.key_width=4",
    "curriculum.segments=3",
]


@pytest.fixture(scope="module", params=MEMORIES)
def run(baton, request):
    name = request.param.replace(" ", "-").replace("=", "-")
    baton.train(name, *PIPELINE_SETTINGS, *f"model.memory.kind={request.param}".split(), ranks=2)
    return baton.directory / name


def test_resuming_is_exact(baton, run):
    resumed_run = shutil.copytree(
        run, f"{run}-again", ignore=shutil.ignore_patterns("*-6.h5", "*-1.h5", "best.h5")
    )
    assert (
        "resuming after step 4"
        in baton("train", run / "config.yaml", "--out", resumed_run, ranks=2).stderr
    )
    last = "checkpoints/step-6.h5"
    assert (baton.directory / resumed_run / last).read_bytes() == (run / last).read_bytes()


def test_asking_gives_evals_answers_also_from_a_saved_memory(baton, run):
    # Large random weights, so that an answer depends on all that was read.
    model, saved, random = f"{run}.h5", f"{run}-memory.h5", numpy.random.default_rng(0)
    with h5py.File(shutil.copy(run / "best.h5", model), "r+") as file:
        for weight in file["model"].values():
            weight[:] = random.normal(0, 0.5, weight.shape)
        # And answers consist of letters, which a CSV file keeps as they are.
        vocabulary = json.loads(file["tokenizer"][0])["model"]["vocab"]
        alphabetic_ids = [
            id for token, id in vocabulary.items() if token.isascii() and token.isalpha()
        ]
        table = file["model/tokens.weight"]
        encoder = "model/classifier.weight" in file
        table[:] = (
            table[:] * numpy.where(numpy.isin(range(len(table)), alphabetic_ids), 1, 0.1)[:, None]
        )
    fp64_arguments = [model, "precision=fp64", "eval.max_answer=4"]
    questions = [*QUESTIONS, *(f"Who is number {n}?" for n in "abcdefgh")]
    ask = ["ask", *fp64_arguments, "--context", "-", *questions]
    if encoder:
        assert "can't be saved" in baton(*ask, "--save", saved, stdin=STORY, code=2).stderr
        answers = baton.run_json(*ask, stdin=STORY)
    else:
        answers = baton.run_json(*ask, "--save", saved, stdin=STORY)
        assert baton.run_json("ask", *fp64_arguments, "--memory", saved, *questions) == answers

    records = [{"input": STORY, "question": question, "target": "a"} for question in questions]
    (baton.directory / "questions.json").write_text(json.dumps(records))
    baton(
        "eval",
        *fp64_arguments,
        "--file",
        "questions.json",
        "--tasks",
        "qa1",
        "--predictions",
        run / "predictions",
    )
    with (run / "predictions/qa1_any_baton.csv").open() as file:
        assert [row["output"] for row in csv.DictReader(file)] == [a["answer"] for a in answers]


def test_a_saved_memory_belongs_to_its_model(baton):
    baton.train("one", "curriculum.segments=1,2")
    (baton.directory / "story.txt").write_text(STORY)
    save = ["ask", "one", "--context", "story.txt", "--save", "story.h5"]
    assert baton(*save).stdout == ""
    assert "exists already" in baton(*save, code=2).stderr
    ask = ["--memory", "story.h5", *QUESTIONS]
    assert len(baton("ask", "one", *ask, "eval.max_answer=2").stdout.splitlines()) == 2
    assert "another model" in baton("ask", "one/checkpoints/stage-1.h5", *ask, code=2).stderr
    assert "is empty" in baton("ask", "one", "--context", "-", "Why?", code=2).stderr


def test_a_memory_that_overflows_is_named(baton):
    baton.train("wild", "model.memory.kind=armt", "curriculum.segments=1")
    with h5py.File(baton.directory / "wild/best.h5", "r+") as file:
        file["model/memory.layers.0.value.weight"][0] = 1e38
    (baton.directory / "long.txt").write_text(STORY * 3)
    assert "4 answers count as wrong" in baton("eval", "wild", "--samples=2", "--lengths=1k").stderr
    assert "finite" in baton("eval", "wild", "--text", "long.txt", code=2).stderr
    assert "finite" in baton("ask", "wild", "--context=long.txt", "--save=wild.h5", code=2).stderr
    assert not (baton.directory / "wild.h5").exists()
