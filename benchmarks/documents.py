"""Reads office files on one core, with gramtable and with xberg alone. The files are made from a corpus's text."""

import argparse
import asyncio
import os
import random
import resource
import statistics
import tempfile
import textwrap
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from email.message import EmailMessage
from functools import partial
from html import escape
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import docx
import openpyxl
import pptx
import xberg

import tests.support.documents as made
from benchmarks.common import texts_in
from benchmarks.parts import print_table
from benchmarks.turns import seconds_in_turns
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.documents import confined
from gramtable_pipeline.sources.source import documents_in

_PARAGRAPHS, _LARGE = 40, 25  # in a usual file; and the usual files in a large one


def _word(texts: list[str]) -> Any:
    document = docx.Document()
    for text in texts:
        document.add_paragraph(text)
    return made.saved(document)


def _sheet(texts: list[str]) -> Any:
    book = openpyxl.Workbook()
    for number, line in enumerate(line for text in texts for line in textwrap.wrap(text, 60)):
        book.active.append([number, line, len(line) / 4])
    return made.saved(book)


def _slides(texts: list[str]) -> Any:
    deck = pptx.Presentation()
    for start in range(0, len(texts), 4):
        deck.slides.add_slide(deck.slide_layouts[1]).placeholders[1].text = "\n".join(texts[start : start + 4])
    return made.saved(deck)


def _pdf(texts: list[str]) -> Any:
    lines = [line for text in texts for line in [*textwrap.wrap(text.replace("(", "").replace(")", ""), 80), ""]]
    return made.pdf(*("\n".join(lines[start : start + 45]) for start in range(0, len(lines), 45)))


def _mail(texts: list[str]) -> bytes:
    message = EmailMessage()
    message["Subject"], message["From"] = texts[0][:40], "office@example.org"
    message.set_content("\n\n".join(texts))
    return bytes(message)


def _tagged(texts: list[str], tag: str = "p") -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


_WRITERS: dict[str, Callable[[list[str]], Any]] = {
    "docx": _word,
    "xlsx": _sheet,
    "pptx": _slides,
    "pdf": _pdf,
    "eml": _mail,
    "odt": lambda texts: made.opendocument(_tagged(texts, "text:p")),
    "epub": lambda texts: made.epub("A book", _tagged(texts)),
    "html": lambda texts: f"<html><body>{_tagged(texts)}</body></html>".encode(),
    "rtf": lambda texts: ("{\\rtf1\\ansi " + "\\par ".join(texts) + "}").encode(),
}


def _ours(source: Path) -> int:
    return sum(len(document.text) for document in documents_in([str(source)], IngestConfig()))


async def _library(folder: Path) -> None:
    settings = xberg.ExtractionConfig(output_format="markdown", disable_ocr=True, use_cache=False)
    for path in sorted(folder.rglob("*.*")):
        await xberg.extract(xberg.ExtractInput(kind="uri", uri=str(path)), settings)


def _cost(small: Path, path: Path) -> tuple[float, float]:
    """Returns the seconds and the converter's peak MiB, in a process that has read only a small file."""
    _ours(small)
    started, is_read = time.perf_counter(), _ours(path)
    seconds = time.perf_counter() - started
    confined.stop()
    assert is_read
    return seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--files", type=int, default=1008)
    arguments, choose = parser.parse_args(), random.Random(0)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # as a Spark task has one core
    lines = (line for text in texts_in(arguments.corpus) for line in text.split("\n"))
    texts = [line for line in lines if len(line) > 80 and line.isascii() and not set(line) & set("{}\\")]
    with tempfile.TemporaryDirectory() as scratch:
        rows, sums = [], [0.0, 0.0]
        for suffix, write in _WRITERS.items():
            (folder := Path(scratch, suffix)).mkdir()
            for number in range(arguments.files // len(_WRITERS)):
                (folder / f"{number}.{suffix}").write_bytes(write(choose.choices(texts, k=_PARAGRAPHS)))
            contenders: list[Callable[[], object]] = [
                partial(_ours, folder),
                partial(lambda own: asyncio.run(_library(own)), folder),
            ]
            ours, theirs = map(statistics.median, seconds_in_turns(contenders, 3))
            costs, sums = [], [sums[0] + ours, sums[1] + theirs]
            for times in (_LARGE, 10 * _LARGE):
                (path := Path(scratch, f"large.{suffix}")).write_bytes(
                    write(choose.choices(texts, k=times * _PARAGRAPHS))
                )
                with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                    costs.append(fresh.submit(_cost, folder / f"0.{suffix}", path).result())
            growth = [f"{large / small:.1f}" for small, large in zip(*costs, strict=True)]
            rows.append([suffix, f"{ours:.2f} s", f"{theirs:.2f} s", f"{theirs / ours:.2f}", *growth])
    heading = ["", "gramtable", "xberg alone", "Speed", "Time at ten times the size", "Memory"]
    print_table(heading, *rows, ["All", *(f"{own:.2f} s" for own in sums), f"{sums[1] / sums[0]:.2f}", "", ""])


if __name__ == "__main__":
    main()
