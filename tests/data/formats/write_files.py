"""Usage: write_files.py DIRECTORY

Writes data files with Python's libraries for file_parts_test.cc. expected.json maps each file name
to the descriptions of its records, or to a part of its error message.
"""

import bz2
import gzip
import io
import json
import lzma
import random
import sys
import tarfile
import zipfile
from pathlib import Path

import pyarrow
import pyarrow.parquet

DIRECTORY = Path(sys.argv[1])
COMPRESSORS = {
    "gz": gzip.compress,
    "xz": lzma.compress,
    "bz2": bz2.compress,
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}
expected: dict[str, str | list[str]] = {}


def write_json(name: str, content: bytes, outcome: str | list[str]) -> None:
    (DIRECTORY / name).write_bytes(content)
    if isinstance(outcome, list):
        outcome = [f"{name}:{n}: record {n} {line}" for n, line in enumerate(outcome, 1)]
    expected[name] = outcome


def write_parquet(name: str, records: list[dict], lines: list[str], **options: object) -> None:
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), DIRECTORY / name, **options)
    expected[name] = [f"{name}: record {n} {line}".strip() for n, line in enumerate(lines, 1)]


def encode_lines(records: list[dict]) -> bytes:
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def flip_byte(data: bytes, offset: int) -> bytes:
    return data[:offset] + bytes([data[offset] ^ 0x55]) + data[offset + 1 :]


def write_compressed_files() -> None:
    rng = random.Random(0)
    # More than one read of 64 KiB when compressed, with a record that is larger than one.
    records = [{"text": rng.randbytes(size).hex() + "é"} for size in [300] * 40 + [70000, 9]]
    data = encode_lines(records)
    lines = [f"text={record['text']}" for record in records]
    for suffix, compress in COMPRESSORS.items():
        first, second = compress(data[:1000]), compress(data[1000:])
        write_json(f"members.{suffix}", first + compress(b"") + second, lines)
        write_json(f"empty.{suffix}", compress(b""), [])
        damaged = {
            "head": first[:11],
            "middle": first + second[:9000],
            "trailer": first + second[:-1],
            "second-header": first + second[:3],
            "second-magic": first + flip_byte(second, 0),
        }
        if suffix != "zst":  # pyarrow writes zstd without a checksum.
            damaged["checksum"] = flip_byte(
                first, {"gz": -6, "xz": -30, "bz2": 11}[suffix] % len(first)
            )
        for name, content in damaged.items():
            write_json(f"{name}.{suffix}", content, "truncated or corrupt")
    write_json("padded.gz", gzip.compress(data) + bytes(512), lines)
    # A skippable frame, then a frame with a window of 2 GiB and one raw block (RFC 8878).
    line = encode_lines([{"text": "a"}])
    header = bytes.fromhex("502a4d18 00000000 28b52ffd 00a8")
    write_json("window.zst", header + (len(line) * 8 + 1).to_bytes(3, "little") + line, ["text=a"])
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        tar.addfile(tarfile.TarInfo("a.txt"))
    write_json("a.tar.gz", archive.getvalue(), "is a tar archive")
    with zipfile.ZipFile(DIRECTORY / "a.zip", "w") as file:
        file.writestr("a.txt", "a")
    expected["a.zip"] = "is a zip archive"


def write_conversations() -> None:
    def make_chat(question: object, answer: object, **keys: object) -> list[dict]:
        return [
            {"role": "user", "content": question},
            {"role": "Assistant", "content": answer, **keys},
        ]

    def make_parts(*texts: str) -> list[dict]:
        return [{"type": "text", "text": text} for text in texts]

    turns = [("system", "s"), ("human", "q"), ("gpt", "a")]
    cases = {
        "plain": [
            (make_chat("q", ""), "user:q assistant:"),
            (make_chat("q", None), 'its message 2 has no "content" that is text'),
            (make_chat("q", "a", tool_calls=[]), "user:q assistant:a"),
            (
                make_chat("q", "", tool_calls=[{"name": "f"}]),
                "its message 2 has tool calls, which are not supported",
            ),
            *[
                (make_chat("q", f"{n}") * n, " ".join([f"user:q assistant:{n}"] * n))
                for n in range(1, 30)
            ],
        ],
        "sharegpt": [
            ([{"from": role, "value": text} for role, text in turns], "system:s user:q assistant:a")
        ],
        "parts": [
            (make_chat(make_parts("a", "b"), make_parts("c")), "user:ab assistant:c"),
            (
                make_chat([*make_parts("a"), {"type": "image"}], make_parts("c")),
                "its message 1 has content that is not text",
            ),
        ],
        "string": [(json.dumps(make_chat("q", "a")), "user:q assistant:a")],
        "other": [([{"speaker": "a"}], 'its message 1 has no "role" that is a string')],
    }
    for name, pairs in cases.items():
        records = [{"Messages": chat, "label": n} for n, (chat, _) in enumerate(pairs)]
        lines = [f"label={n} {line}" for n, (_, line) in enumerate(pairs)]
        if name != "other":
            records.insert(1, {"Messages": None, "label": -1})
            lines.insert(1, "label=-1")
        write_json(f"{name}.jsonl", encode_lines(records), lines)
        pages = {"data_page_size": 1, "write_batch_size": 3, "use_dictionary": False}
        write_parquet(f"{name}.parquet", records, lines, row_group_size=13, **pages)
        write_parquet(f"{name}-old.parquet", records, lines, use_compliant_nested_type=False)


write_compressed_files()
write_conversations()
(DIRECTORY / "expected.json").write_text(json.dumps(expected))
