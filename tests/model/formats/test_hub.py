"""Downloads from a hub on loopback, and shares the cache with huggingface_hub."""

import hashlib
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub.utils import _shared_blobs

NAME = "owner/model"
COMMIT = "c0" * 20
OPTIONAL = ["tokenizer_config.json", "generation_config.json"]
LARGE = bytes(range(256)) * 4096


class HubHandler(BaseHTTPRequestHandler):
    """Like the hub, redirects large files to a store under another host name."""

    def do_GET(self):
        hub, file = self.server, self.path.rpartition("/")[2]
        hub.requests.append((self.command, self.path, self.headers["Authorization"]))
        content = hub.files.get(file)
        if failures := hub.failures.get((self.command, file)):
            return self.send_reply(*failures.pop(0), b"an error page")
        if self.path.startswith("/store/"):
            return self.send_reply(200, {"ETag": '"the-store-s-own"'}, hub.damage(content))
        if not self.path.startswith((f"/{NAME}/resolve/main/", f"/{NAME}/resolve/{COMMIT}/")):
            return self.send_reply(401, {})
        if content is None:
            return self.send_reply(404, hub.missing)
        headers = {"X-Repo-Commit": COMMIT}
        if file.endswith(".json"):
            digest = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
            return self.send_reply(200, headers | {"ETag": f'W/"{digest}"'}, content)
        headers["X-Linked-ETag"] = f'"{hashlib.sha256(content).hexdigest()}"'
        headers["X-Linked-Size"] = len(content)
        headers["Location"] = f"http://localhost:{hub.server_port}/store/{file}"
        return self.send_reply(302, headers, b"moved")

    do_HEAD = do_GET

    def send_reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(probe, monkeypatch):
    # The caller's HF_HUB_ETAG_TIMEOUT is meant for the real hub, not for this server.
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 60)
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.files = {"config.json": b"{}", "tokenizer.json": b"[]", "model.safetensors": LARGE}
        server.requests, server.damage, server.missing = [], lambda content: content, {}
        server.failures = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.find = lambda *arguments, **env: probe(*arguments, HF_ENDPOINT=server.url, **env)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def read_snapshot(result):
    assert result.returncode == 0, result.stderr
    return {path.name: path.read_bytes() for path in Path(result.stdout.strip()).iterdir()}


def get_error_message(result):
    assert result.returncode == 2
    return result.stderr


def test_downloads_only_the_requested_files(hub):
    expected = dict(hub.files)
    hub.files["pytorch_model.bin"] = b"other"
    assert read_snapshot(hub.find("description", NAME)).keys() == {"config.json", "tokenizer.json"}
    result = hub.find("all", NAME)
    assert read_snapshot(result) == expected
    assert result.stderr == f"model.safetensors {len(LARGE)}\n"


def test_a_cached_model_makes_no_request_even_for_files_it_lacks(hub):
    index = json.dumps({"weight_map": {"a": "one.bin", "b": "two.bin"}}).encode()
    hub.files = {"config.json": b"{}", "one.bin": LARGE, "two.bin": b"2"}
    hub.files["pytorch_model.bin.index.json"] = index
    assert read_snapshot(hub.find("all", NAME)) == hub.files
    hub.requests.clear()
    assert read_snapshot(hub.find("all", NAME)) == hub.files
    assert not hub.requests


def test_a_file_that_the_hub_reports_missing_is_cached_as_missing(hub, tmp_path):
    del hub.files["tokenizer.json"]
    cache = tmp_path / ".cache/huggingface/hub"
    huggingface_hub.hf_hub_download(
        NAME, "config.json", cache_dir=cache, endpoint=hub.url, token=False
    )
    hub.missing = {"X-Repo-Commit": COMMIT}
    read_snapshot(hub.find("description", NAME))
    hub.requests.clear()
    assert (
        read_snapshot(hub.find("description", NAME)).keys() == {"config.json"} and not hub.requests
    )


def test_an_empty_hub_response_writes_no_missing_file_marker(hub):
    read_snapshot(hub.find("description", NAME))
    files, hub.files = hub.files, {}
    assert "no weights" in get_error_message(hub.find("all", NAME))
    hub.files = files
    assert read_snapshot(hub.find("all", NAME)) == files


@pytest.mark.parametrize(
    ("variable", "cache"),
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_python_reads_batons_cache(hub, tmp_path, variable, cache):
    read_snapshot(hub.find("all", NAME, **{variable: str(tmp_path / "c")}))
    for file, content in hub.files.items():
        path = huggingface_hub.try_to_load_from_cache(NAME, file, tmp_path / "c" / cache)
        assert Path(path).read_bytes() == content


def test_baton_reads_pythons_cache(hub, tmp_path):
    del hub.files["model.safetensors"]
    hub.files |= dict.fromkeys(OPTIONAL, b"{ }")
    for file in hub.files:
        cache = tmp_path / ".cache/huggingface/hub"
        huggingface_hub.hf_hub_download(NAME, file, cache_dir=cache, endpoint=hub.url, token=False)
    hub.requests.clear()
    assert read_snapshot(hub.find("description", NAME)) == hub.files
    assert not hub.requests


def test_the_token_is_not_sent_to_a_redirect_target(hub):
    read_snapshot(hub.find("all", NAME, HF_TOKEN="made-up"))
    sent = {(path.startswith("/store/"), token) for _, path, token in hub.requests}
    assert sent == {(False, "Bearer made-up"), (True, None)}


@pytest.mark.parametrize("damaged", [LARGE[:-1], LARGE + b"x", LARGE[::-1]], ids=len)
def test_a_damaged_download_leaves_nothing(hub, tmp_path, damaged):
    hub.damage = lambda _: damaged
    assert "model.safetensors" in get_error_message(hub.find("all", NAME))
    assert len(list(tmp_path.rglob("blobs/*"))) == 2
    hub.damage = lambda content: content
    assert read_snapshot(hub.find("all", NAME)) == hub.files


def test_a_deleted_blob_is_fetched_again(hub):
    (Path(hub.find("all", NAME).stdout.strip()) / "model.safetensors").resolve().unlink()
    assert read_snapshot(hub.find("all", NAME)) == hub.files


def test_the_files_that_transformers_reads_are_downloaded(hub):
    rare = ["special_tokens_map.json", "added_tokens.json", "adapter_config.json"]
    rare.append("chat_template.jinja")
    hub.files |= dict.fromkeys(OPTIONAL + rare, b"{ }")
    assert read_snapshot(hub.find("all", NAME)) == hub.files


def read_tree(directory):
    return {
        path: path.readlink() if path.is_symlink() else path.read_bytes()
        for path in directory.rglob("*")
        if not path.is_dir()
    }


@pytest.mark.parametrize("offline", ["", "1"])
@pytest.mark.parametrize("shared_store", [False, True])
def test_fetch_removes_nothing_from_pythons_cache(hub, tmp_path, offline, shared_store):
    cache = tmp_path / ".cache/huggingface/hub"
    hub.files |= dict.fromkeys(OPTIONAL, b"{ }")
    for file in hub.files:
        huggingface_hub.hf_hub_download(NAME, file, cache_dir=cache, endpoint=hub.url, token=False)
    [blob] = cache.glob(f"*/blobs/{hashlib.sha256(LARGE).hexdigest()}")
    if shared_store:
        payload = _shared_blobs.shared_blob_path(cache, "ab" * 32)
        payload.parent.mkdir(parents=True)
        blob.rename(payload)
        blob.symlink_to(payload)
    before = read_tree(cache)
    assert read_snapshot(hub.find("fetch", NAME, HF_HUB_OFFLINE=offline)) == hub.files
    assert read_tree(cache) == before

    blob.write_bytes(LARGE[::-1])
    before = read_tree(cache)
    assert f"remove {blob}" in get_error_message(hub.find("fetch", NAME, HF_HUB_OFFLINE=offline))
    assert read_tree(cache) == before


def test_fetch_replaces_its_own_damaged_file_only_online(hub):
    weights = Path(hub.find("fetch", NAME).stdout.strip()) / "model.safetensors"
    weights.write_bytes(b"damaged")
    assert "without HF_HUB_OFFLINE" in get_error_message(
        hub.find("fetch", NAME, HF_HUB_OFFLINE="1")
    )
    assert weights.read_bytes() == b"damaged"
    assert read_snapshot(hub.find("fetch", NAME)) == hub.files


def test_pythons_partial_download_and_dangling_link_stay(hub, tmp_path):
    snapshot = Path(hub.find("description", NAME).stdout.strip())
    blob = snapshot.parents[1] / "blobs" / hashlib.sha256(LARGE).hexdigest()
    partial = blob.with_suffix(".incomplete")
    partial.write_bytes(b"written by Python")
    blob.symlink_to(tmp_path / "unmounted")
    assert "unmounted, which is missing" in get_error_message(hub.find("all", NAME))
    blob.unlink()
    assert read_snapshot(hub.find("all", NAME)) == hub.files
    assert partial.read_bytes() == b"written by Python"


def test_retries_after_429_and_5xx(hub):
    hub.failures["HEAD", "config.json"] = [(429, {"Retry-After": 2})]
    hub.failures["GET", "model.safetensors"] = [(503, {}), (500, {"Retry-After": 0})]
    start = time.monotonic()
    assert read_snapshot(hub.find("all", NAME)) == hub.files
    assert time.monotonic() - start >= 3


def test_retries_are_bounded(hub):
    hub.failures["HEAD", "config.json"] = [(502, {"Retry-After": 0})] * 9
    assert "HTTP 502 on each of 6 attempts" in get_error_message(hub.find("all", NAME))
    assert len(hub.requests) == 6
    hub.failures["HEAD", "config.json"] = [(429, {"Retry-After": 3600})]
    assert "3600 s would exceed the limit of 330 s" in get_error_message(hub.find("all", NAME))


def test_ranks_download_each_file_once(hub):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(hub.find, ["all"] * 4, [NAME] * 4))
    assert all(read_snapshot(result) == hub.files for result in results)
    assert hub.requests.count(("GET", "/store/model.safetensors", None)) == 1


def test_offline(hub):
    assert "HF_HUB_OFFLINE" in get_error_message(hub.find("all", NAME, HF_HUB_OFFLINE="True"))
    assert not hub.requests


def test_local_directories_and_usage_errors(hub, tmp_path):
    (tmp_path / "models/mine").mkdir(parents=True)
    (tmp_path / "file").touch()
    assert hub.find("all", "models/mine").stdout == "models/mine\n"
    for name in ["./mnie", "../mnie", str(tmp_path / "mnie"), "a/b/c", "models/mnie/", ""]:
        assert f"there is no directory '{name}'" in get_error_message(hub.find("all", name))
    assert "give the model's directory" in get_error_message(hub.find("all", "file"))
    assert not hub.requests
    message = get_error_message(hub.find("all", "models/mnie"))
    assert "no directory 'models/mnie'" in message and "no such model" in message
    assert not (tmp_path / ".cache").exists()
    assert "set HF_HOME" in get_error_message(hub.find("all", NAME, HF_HOME=str(tmp_path / "file")))
    del hub.files["model.safetensors"]
    assert "no weights" in get_error_message(hub.find("all", NAME))
