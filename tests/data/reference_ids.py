"""Writes the ids that Python's `tokenizers` gives: reference_ids.py TOKENIZER DIRECTORY FILE...

The ids of the nth file go to DIRECTORY/n.ids as native 32-bit integers. Special tokens in a file
are ordinary text, unless the option --parse-special-tokens comes last.
"""

import array
import codecs
import sys
from pathlib import Path

from tokenizers import Tokenizer


def main(tokenizer_path: str, directory: str, *files: str) -> None:
    codecs.register_error("each_byte", lambda error: ("\ufffd", error.start + 1))
    tokenizer = Tokenizer.from_file(tokenizer_path)
    tokenizer.encode_special_tokens = files[-1] != "--parse-special-tokens"
    for index, file in enumerate(files if tokenizer.encode_special_tokens else files[:-1]):
        text = Path(file).read_bytes().decode(errors="each_byte")
        (encoding,) = tokenizer.encode_batch_fast([text], add_special_tokens=False)
        Path(directory, f"{index}.ids").write_bytes(array.array("i", encoding.ids).tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
