"""`baton ask` samples and streams, and chats are answered and scored as transformers does."""

import collections
import csv
import json
import math
import os
import signal
import statistics
import subprocess

import h5py
import pytest
import torch
import transformers
from conftest import TIMEOUT_SECONDS
from test_pretrained import TEXT, create_decoder, update_json

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
MODEL = ["chat", "precision=fp64"]
QUESTIONS = ["Who kept the baton?", " 12 laps?\n"]


class Reference:
    """The same random model in transformers."""

    def __init__(self, directory):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(directory).double()

    def encode_prompt(self, content, system=None):
        messages = [{"role": "system", "content": system}] if system else []
        messages.append({"role": "user", "content": content})
        return self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        ).input_ids

    def generate_answer(self, content, system=None):
        ids = self.encode_prompt(content, system)
        output = self.model.generate(ids, do_sample=False, max_new_tokens=24)[0, ids.size(1) :]
        return self.tokenizer.decode(output).removesuffix("<|im_end|>")


@pytest.fixture(scope="module", autouse=True)
def reference(baton):
    directory = baton.directory / "chat"
    create_decoder(directory, special_tokens=("<|im_start|>", "<|im_end|>"), eos_token_id=1)
    update_json(directory / "tokenizer_config.json", chat_template=CHATML)
    (baton.directory / "document.txt").write_text(f"\n {TEXT}\n")
    return Reference(directory)


def get_answers(baton, *arguments, **options):
    return [line["answer"] for line in baton.run_json("ask", *MODEL, *arguments, **options)]


def remove_invalid_characters(text):
    """Python and Baton replace a truncated character with different numbers of U+FFFD."""
    return text.replace("\ufffd", "")


def assert_same_answers(actual, expected):
    expected = [remove_invalid_characters(answer).strip() for answer in expected]
    assert [remove_invalid_characters(answer).strip() for answer in actual] == expected
    assert all(len(answer) > 3 for answer in expected)


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_greedy_answers_equal_those_of_transformers(baton, reference, system):
    options = [*QUESTIONS, "--max-tokens=24"]
    system_option = ["--system", system] if system else []
    expected = [reference.generate_answer(question.strip(), system) for question in QUESTIONS]
    assert_same_answers(get_answers(baton, *options, *system_option), expected)

    path = f"memory-{bool(system)}.h5"
    answers = get_answers(baton, *options, *system_option, "--context=document.txt", "--save", path)
    contents = [f"{TEXT.strip()}\n\n{question.strip()}" for question in QUESTIONS]
    assert_same_answers(answers, [reference.generate_answer(text, system) for text in contents])
    assert get_answers(baton, *options, "--memory", path) == answers
    with h5py.File(baton.directory / path) as file:
        saved_ids = json.loads(file["rest"][()].tobytes())
    assert reference.encode_prompt(contents[0], system)[0, : len(saved_ids)].tolist() == saved_ids


def test_saved_memory_keeps_its_format(baton):
    question = [" And then?", "--max-tokens=8"]
    save = ["--context=document.txt", "--save=plain.h5", "eval.prompt=plain"]
    answers = get_answers(baton, *question, *save)
    assert get_answers(baton, *question, "--memory=plain.h5") == answers
    refusal = baton("ask", *MODEL, *question, "--memory=plain.h5", "eval.prompt=chat", code=2)
    assert "without the chat format" in refusal.stderr


def test_samples_follow_the_distribution_of_transformers(baton, reference):
    sample_count, temperature, top_p = 1500, 0.7, 0.8
    with torch.no_grad():
        logits = reference.model(reference.encode_prompt("Hi")).logits[:, -1]
    logits = transformers.TopPLogitsWarper(top_p)(None, logits / temperature)
    expected = collections.Counter()
    for token, probability in enumerate(logits.softmax(1)[0].tolist()):
        text = reference.tokenizer.decode([token]).removesuffix("<|im_end|>")
        expected[remove_invalid_characters(text).strip()] += probability * sample_count
    expected = +expected
    options = ["--temperature", temperature, "--top-p", top_p, "--max-tokens=1", "--seed=1"]
    answers = get_answers(baton, *options, *["Hi"] * sample_count)
    actual = collections.Counter(remove_invalid_characters(text).strip() for text in answers)
    assert actual.keys() == expected.keys() and len(expected) > 5
    chi_square = sum((actual[text] - count) ** 2 / count for text, count in expected.items())
    assert chi_square < len(expected) + 4 * (2 * len(expected)) ** 0.5


def test_seed_reproduces_the_streamed_answer_on_any_rank_count(baton):
    options = ["model.segment=16", "model.memory.kind=xl", "--context=document.txt"]
    options += ["--temperature=5", "--max-tokens=200", *QUESTIONS]
    first = baton("ask", *MODEL, *options, "--json")
    answers = [json.loads(line)["answer"] for line in first.stdout.splitlines()]
    seed = int(first.stderr.split("--seed ")[1].split()[0])
    control_characters = {*range(32), *range(127, 160)} - {ord("\n"), ord("\t")}
    expected = "\n\n".join(answers).translate(dict.fromkeys(control_characters, " ")) + "\n"
    assert baton("ask", *MODEL, *options, "--seed", seed, ranks=3).stdout == expected
    assert get_answers(baton, *options, "--seed", seed + 1) != answers


def test_each_token_is_written_at_once_in_whole_characters(baton):
    reader, writer = os.pipe2(os.O_DIRECT)  # Each read returns the bytes of one write.
    options = ["Hi", "--temperature=5", "--seed=3", "--max-tokens=100"]
    command = baton.build_command("ask", *MODEL, *options)
    with subprocess.Popen(command, cwd=baton.directory, env=baton.env, stdout=writer):
        os.close(writer)
        writes = [data.decode() for data in iter(lambda: os.read(reader, 4096), b"")]
    os.close(reader)
    assert len(writes) > 30 and max(map(len, writes)) < 12


@pytest.mark.parametrize("stop", ["close", "interrupt"])
def test_closed_pipe_and_interrupt_end_generation(baton, stop):
    """The 5,000 answers would take many minutes."""
    command = baton.build_command("ask", *MODEL, "--max-tokens=100k", "--temperature=100")
    process = subprocess.Popen(
        [*command, "--seed=1", *["Hi"] * 5000],
        cwd=baton.directory,
        env=baton.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        assert process.stdout.read1()
        if stop == "close":
            process.stdout.close()
        else:
            process.send_signal(signal.SIGINT)
        expected_signal = signal.SIGPIPE if stop == "close" else signal.SIGINT
        assert process.wait(TIMEOUT_SECONDS) == -expected_signal
    finally:
        process.kill()


def test_model_without_memory_warns_about_a_long_prompt(baton):
    arguments = ["model.segment=32", "--context=document.txt", "Why?"]
    assert "saw only the last 24 of" in baton("ask", *MODEL, *arguments).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--top-p=0.9"], "add a --temperature"),
        (["--temperature=1", "--top-p=0"], "--top-p: expected a number"),
        (["--temperature=nan"], "--temperature: expected a number"),
        (["--max-tokens=0"], "--max-tokens: expected a whole number"),
        (["--save=unused.h5"], "--save needs a document"),
        (["eval.prompt=plain"], "only a chat model"),
        (["eval.prompt=plain", "--context=document.txt", "--system=Hi"], "--system needs"),
        ([" "], "a question is empty"),
    ],
)
def test_invalid_requests_are_refused(baton, arguments, message):
    assert message in baton("ask", *MODEL, "Why?", *arguments, code=2).stderr


def write_records(directory, records):
    directory.mkdir()
    (directory / "test.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (directory / "train.jsonl").write_text('{"prompt": "Unused", "completion": " text"}\n')


def test_chats_are_scored_on_the_turns_of_the_assistant(baton, reference):
    conversations = [["Who ran?", "The team", TEXT, "Yes", "Why?", "No"], ["Laps?", "12"]]
    chats, losses_by_position = [], collections.defaultdict(list)
    for turns in conversations:
        messages = [
            {"role": "assistant" if index % 2 else "user", "content": text}
            for index, text in enumerate(turns)
        ]
        chats.append({"messages": messages})
        template = reference.tokenizer.apply_chat_template
        ids = torch.tensor(template(messages).input_ids)
        for index in range(1, len(messages), 2):
            begin = len(template(messages[:index], add_generation_prompt=True).input_ids)
            for label in range(begin, len(template(messages[: index + 1]).input_ids) - 1):
                position = (label - 1) % 32  # Without a memory, the segments are independent.
                logits = reference.model(ids[None, label - 1 - position : label]).logits[0, -1]
                losses_by_position[position].append(-logits.log_softmax(0)[ids[label]].item())
    write_records(baton.directory / "chats", chats)
    settings = [*MODEL, "model.segment=32", "--lengths=0k"]
    [entry] = baton.run_json("eval", *settings, "data.records=chats")
    losses = [loss for values in losses_by_position.values() for loss in values]
    answer_bytes = sum(len(text) for turns in conversations for text in turns[1::2])
    assert (entry["tokens"], entry["exact_match"]) == (len(losses), None)
    assert entry["bits_per_byte"] == pytest.approx(sum(losses) / math.log(2) / answer_bytes, 1e-5)
    actual = {i: loss for i, loss in enumerate(entry["loss_by_position"]) if loss is not None}
    expected = {i: statistics.mean(values) for i, values in losses_by_position.items()}
    assert actual == pytest.approx(expected, rel=1e-5)

    write_records(baton.directory / "mixed", [*chats, {"prompt": "Who?", "completion": " Mary"}])
    [entry] = baton.run_json("eval", *settings, "data.records=mixed", "--predictions=answers")
    assert (entry["samples"], entry["exact_match_samples"]) == (3, 1)
    [predictions] = (baton.directory / "answers").iterdir()
    assert [row["target"] for row in csv.DictReader(predictions.open())] == ["Mary"]
