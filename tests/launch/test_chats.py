"""Where a model's chat template comes from, and that checkpoints and exports keep it."""

import json
import shutil

import h5py
import pytest

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SHORT = ["curriculum={segments: 4, steps: 1, validate_samples: 1}", "train.batch=1"]
SIZES = "model={arch: llama, layers: 1, width: 16, heads: 2, segment: 64, memory: {kind: none}}"
CHATS = "data.records=chats.jsonl"


def read_stored_chat(path):
    with h5py.File(path) as file:
        return json.loads(bytes(file["chat"][()])) if "chat" in file else None


def assert_chat_prompts(baton, model, is_expected=True):
    """Only a chat model answers without a document."""
    baton("ask", model, "Hi", "--max-tokens=1", code=0 if is_expected else 2)


@pytest.fixture(scope="module")
def chat_run(baton):
    with (baton.directory / "chats.jsonl").open("w") as file:
        for number in range(40):
            turns = [("user", f"What follows {number}?"), ("assistant", f"It is {number + 1}.")]
            messages = [{"role": role, "content": content} for role, content in turns]
            print(json.dumps({"messages": messages}), file=file)
    template_path = baton.directory / "mine.jinja"
    template_path.write_text(TEMPLATE)
    baton("train", SIZES, *SHORT, CHATS, "data.chat_template=mine.jinja", "--out=chat")
    template_path.unlink()
    return "chat"


@pytest.fixture(scope="module")
def base_model(baton, chat_run):
    """A backbone with ChatML's control tokens, but without a template or Baton's settings."""
    baton("export", chat_run, "--out=export")
    directory = shutil.copytree(baton.directory / "export", baton.directory / "base")
    for name, key in [("config.json", "baton"), ("tokenizer_config.json", "chat_template")]:
        content = json.loads((directory / name).read_text())
        del content[key]
        (directory / name).write_text(json.dumps(content))
    return directory


def copy_with_template(base_model, name, template):
    directory = shutil.copytree(base_model, base_model.with_name(name))
    if template:
        (directory / "chat_template.jinja").write_bytes(template)
    return [f"model.pretrained={directory}", "model.segment=64", *SHORT]


def test_a_run_needs_its_template_file_only_once(baton, chat_run):
    settings = [SIZES, *SHORT, CHATS, "data.chat_template=mine.jinja", "curriculum.steps=2"]
    baton("train", *settings, "--from", chat_run, "--out=branch")
    baton("train", *settings, "curriculum.steps=3", "--out=branch")
    assert_chat_prompts(baton, "branch")
    assert "data.chat_template must be" in baton("train", *settings, "--out=new", code=2).stderr


def test_an_import_has_the_template_of_the_export(baton, base_model):
    baton("import", "export", "--out=imported.h5")
    chat = read_stored_chat(baton.directory / "imported.h5")
    assert chat["template"] == TEMPLATE and chat["is_chat_model"]


@pytest.mark.parametrize(
    ("name", "template", "cause"),
    [
        ("absent", None, "has no chat template"),
        ("edited", TEMPLATE.replace("content", "content | upper").encode(), "doesn't recognise"),
        ("damaged", b"{{ caf\xe9", "is unreadable"),
    ],
)
def test_an_unusable_template_affects_only_chats(baton, base_model, name, template, cause):
    settings = copy_with_template(base_model, name, template)
    message = baton("train", *settings, CHATS, f"--out={name}-chats", code=2).stderr
    assert cause in message and "prompt and a completion" in message
    assert "data.chat_template" in message
    baton("train", *settings, f"--out={name}-stories")


def test_ask_reports_a_template_that_it_cannot_use(baton, base_model):
    copy_with_template(base_model, "other", TEMPLATE.replace("content", "content | upper").encode())
    question = ["--context=chats.jsonl", "Hi", "--max-tokens=1", "model.segment=64"]
    assert "the prompt is not a chat" in baton("ask", "other", *question).stderr
    refusal = baton("ask", "base", *question, "data.chat_template=other", code=2).stderr
    assert "doesn't recognise" in refusal


def test_training_with_gen_ends_chat_prompts(baton, base_model):
    settings = copy_with_template(base_model, "instruct", TEMPLATE.encode())
    assert_chat_prompts(baton, "instruct")
    baton("train", *settings, "data.tasks=text", "--out=text")
    assert_chat_prompts(baton, "text")
    baton("train", *settings, "--out=stories")
    baton("export", "stories", "--out=stories-export")
    baton("import", "stories-export", "--out=stories.h5")
    assert_chat_prompts(baton, "stories.h5", is_expected=False)
    baton("ask", "stories.h5", "Hi", "--max-tokens=1", "eval.prompt=chat")


def test_a_branch_takes_a_missing_template_from_the_backbone_or_the_key(baton, base_model):
    settings = copy_with_template(base_model, "updated", None)
    baton("train", *settings, "--out=old")
    baton("train", *settings, CHATS, "data.chat_template=chatml", "--from=old", "--out=keyed")
    (baton.directory / "updated/chat_template.jinja").write_text(TEMPLATE)
    baton("train", *settings, CHATS, "--from=old", "--out=inherited")
    assert baton.read_metric("keyed", "loss") == baton.read_metric("inherited", "loss")
    assert_chat_prompts(baton, "inherited")
