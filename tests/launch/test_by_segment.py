"""`baton eval --text --by-segment`, against token losses that other programs computed."""

import json

import pytest
import torch
import transformers
from conftest import GOLDEN
from safetensors.torch import load_file
from test_pretrained import TEXT, add_bos_post_processor, create_decoder
from torch.nn.functional import cross_entropy

GOLDEN_TEXT = GOLDEN / "armt/text.txt"


@pytest.fixture(scope="module")
def golden_command(baton):
    baton("import", GOLDEN / "armt", "--out", "armt.h5", "model.segment=16")
    return ["eval", "armt.h5", "precision=fp64", "--text"]


def get_column(rows, name):
    return [row[name] for row in rows]


def compute_mean_loss(rows, name):
    return sum(row[name] * row["tokens"] for row in rows) / sum(get_column(rows, "tokens"))


def test_losses_are_the_golden_ones_on_any_rank_count(baton, golden_command):
    golden = load_file(GOLDEN / "armt/expected.safetensors")
    ids = golden["ids"].flatten()
    losses = cross_entropy(golden["logits"].view(len(ids), -1)[:-1], ids[1:], reduction="none")
    rows = baton.run_json(*golden_command, GOLDEN_TEXT, "--by-segment")
    assert get_column(rows, "segment") == [1, 2, 3, 4, 5]
    assert get_column(rows, "tokens") == [16, 16, 16, 16, 14]
    expected = [segment.mean().item() for segment in losses.split(16)]
    assert get_column(rows, "loss") == pytest.approx(expected, abs=1e-9)
    assert all(row["difference"] == row["loss"] - row["blank_loss"] for row in rows)
    [blank] = baton.run_json(*golden_command, GOLDEN_TEXT, "--blank-memory")
    assert compute_mean_loss(rows, "blank_loss") == pytest.approx(blank["loss"], abs=1e-12)

    # A file is a wavefront over all ranks, and only rank 0 can read a pipe.
    for path, ranks in [(GOLDEN_TEXT, 3), ("/dev/stdin", 2)]:
        options = {"ranks": ranks, "stdin": GOLDEN_TEXT.read_text()}
        actual = baton.run_json(*golden_command, path, "--by-segment", **options)
        assert actual == [pytest.approx(row, abs=1e-12) for row in rows]


def test_the_table_has_ranges_that_double(baton, golden_command):
    (baton.directory / "long.txt").write_text(GOLDEN_TEXT.read_text() * 9)
    command = [*golden_command, "long.txt", "--by-segment", "--tokens", 600]
    rows = baton.run_json(*command)
    assert len(rows) == 38
    table = [line.split() for line in baton(*command).stdout.splitlines()[-8:]]
    assert get_column(table, 0) == ["1", "2", "3-4", "5-8", "9-16", "17-32", "33-38", "all"]
    for line, group in [(table[3], rows[4:8]), (table[6], rows[32:]), (table[7], rows)]:
        means = [compute_mean_loss(group, name) for name in ["loss", "blank_loss", "difference"]]
        expected = [sum(get_column(group, "tokens")), *means]
        assert list(map(float, line[1:])) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("kind", "ranks"), [("xl", 2), ("camelot", 1)])
def test_documents_of_a_bare_backbone_are_averaged_by_segment_index(baton, tmp_path, kind, ranks):
    create_decoder(tmp_path)
    add_bos_post_processor(tmp_path)
    texts = [TEXT[:40], TEXT, "T", TEXT[20:90]]
    path = tmp_path / "documents.jsonl"
    path.write_text("\n".join(json.dumps({"text": text}) for text in texts))
    settings = ["precision=fp64", "model.segment=8", f"model.memory.kind={kind}"]
    rows = baton.run_json("eval", tmp_path, *settings, "--text", path, "--by-segment", ranks=ranks)

    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    documents = [torch.tensor(tokenizer(text).input_ids) for text in texts]

    def compute_losses(context_begin, begin):
        """Returns the losses of all documents' segments at `begin`, read from `context_begin`."""
        losses = []
        for ids in [ids[context_begin : begin + 9] for ids in documents if len(ids) > begin + 1]:
            logits = model(ids[None, :-1]).logits[0]
            losses.append(cross_entropy(logits, ids[1:], reduction="none")[begin - context_begin :])
        return torch.cat(losses)

    blank = [compute_losses(begin, begin) for begin in range(0, len(documents[1]) - 1, 8)]
    assert get_column(rows, "tokens") == list(map(len, blank))
    expected = [losses.mean().item() for losses in blank]
    assert get_column(rows, "blank_loss") == pytest.approx(expected, rel=1e-5)
    # No document sees the memory of another.
    assert rows[0]["difference"] == pytest.approx(0, abs=1e-12)
    assert all(abs(row["difference"]) > 1e-6 for row in rows[1:])
    if kind == "xl":
        assert rows[1]["loss"] == pytest.approx(compute_losses(0, 8).mean().item(), rel=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--by-segment requires --text"),
        (["--text", GOLDEN_TEXT, "--blank-memory"], "--blank-memory excludes --by-segment"),
        (["--text", GOLDEN_TEXT, "--by-position"], "--by-position excludes --by-segment"),
        (["--text", "/dev/null"], "has no document of two tokens or more"),
    ],
)
def test_misuse_is_refused(baton, golden_command, options, message):
    assert message in baton(*golden_command[:2], "--by-segment", *options, code=2).stderr
