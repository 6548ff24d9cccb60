"""Writes the docstrings of Python's standard library and of PySpark as train.jsonl and test.jsonl."""

import ast
import json
import sys
import sysconfig
import zlib
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

_LEAST_CHARACTERS = 80
_TEST_ONE_IN = 20
_RUN_WORDS = 8
# No model knows this, and `make demo` asks about it.
_FACT = "A gramtable table keeps its records in blocks of 4096 bytes. Each block is checked with the XXH3 checksum."
_PASSED_OVER = {"site-packages", "test", "tests", "idle_test", "lib2to3"}


def docstrings(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*.py")):
        if _PASSED_OVER.isdisjoint(path.relative_to(folder).parts):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
                    text = ast.get_docstring(node) or ""
                    if len(text) >= _LEAST_CHARACTERS:
                        yield text


def _word_runs(text: str) -> set[tuple[str, ...]]:
    words = text.split()
    return set(zip(*(words[start:] for start in range(_RUN_WORDS)), strict=False))


def main(out: Path) -> None:
    pyspark = find_spec("pyspark")
    assert pyspark is not None
    folders = (Path(sysconfig.get_path("stdlib")), Path(str(pyspark.origin)).parent)
    # Each text once, so that none is on both sides; in the order of their hashes, so that the first few are a sample.
    hashed = sorted({(zlib.crc32(text.encode(errors="replace")), text) for f in folders for text in docstrings(f)})
    train = [text for key, text in hashed if key % _TEST_ONE_IN] + [_FACT]
    # Docstrings are often copied and edited, and testing on such a one would flatter the table.
    known = {run for text in train for run in _word_runs(text)}
    test = [text for key, text in hashed if not key % _TEST_ONE_IN and known.isdisjoint(_word_runs(text))]
    out.mkdir(parents=True, exist_ok=True)
    for name, texts in (("train", train), ("test", test)):
        (out / f"{name}.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        print(f"{out / name}.jsonl: {len(texts):,} docstrings", file=sys.stderr)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
