"""Turns wikitext and TeX into text on one core, with gramtable and with libraries."""

import argparse
import asyncio
import importlib
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import xberg

from benchmarks.turns import seconds_in_turns
from gramtable.output.wording import columns
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.arxiv.tex.converter import convert
from gramtable_pipeline.sources.containers.content import open_content
from gramtable_pipeline.sources.document import Document
from gramtable_pipeline.sources.wikipedia.mediawiki import is_dump, site_of, utf8_chunks
from gramtable_pipeline.sources.wikipedia.pages import pages_of, parse_page
from gramtable_pipeline.sources.wikipedia.wikitext.article import article_of

_MATHS = re.compile(
    r"\$\$.*?\$\$|\$[^$]{0,500}\$|\\\[.*?\\\]|\\\(.*?\\\)|\\begin\{((?:eq|align|mult|gather)\w*\*?)\}.*?\\end\{\1\}",
    re.DOTALL,
)
_MARKUP = re.compile(
    r"\{\{|\}\}|\[\[|\]\]|\{\||''|\bthumb\||\d+px|Category:|<ref|</\w+>|&\w+;|\\[A-Za-z]+|<(?:cit\.|ref)>"
)
_HOLE = re.compile(r"[a-z] +[,.;](?=\s)|\( *[,;]|\( *\)|[a-z]  +[a-z]")  # where something was dropped with no mark


def wikitext_peers() -> dict[str, Callable[[str], str]]:
    """wikiextractor drops templates unexpanded, which is its fastest way."""
    extractor = importlib.import_module("wikiextractor.extract").Extractor
    parse = importlib.import_module("mwparserfromhell").parse
    return {
        "wikiextractor": lambda text: "\n".join(
            extractor("1", "1", "", "Title", []).clean_text(text, expand_templates=False, html_safe=False)
        ),
        "mwparserfromhell": lambda text: str(parse(text).strip_code()),
    }


def tex_peers() -> dict[str, Callable[[str], str]]:
    def by_xberg(source: str) -> str:
        given = xberg.ExtractInput(kind="bytes", bytes=source.encode(), filename="paper.tex")
        return str(asyncio.run(xberg.extract(given, xberg.ExtractionConfig(use_cache=False))).results[0].content)

    converter = importlib.import_module("pylatexenc.latex2text").LatexNodes2Text(math_mode="verbatim")
    return {"pylatexenc": converter.latex_to_text, "xberg": by_xberg}


def compare(contenders: dict[str, Callable[[str], str]], sources: list[str], repeats: int) -> None:
    """Times by the processor's clock, and counts faults in each 10,000 words."""
    texts = {}

    def run(name: str) -> None:
        texts[name] = "\n".join(map(contenders[name], sources))

    seconds = seconds_in_turns([partial(run, name) for name in contenders], repeats, time.process_time)
    megabytes, rows = sum(len(source.encode()) for source in sources) / 1e6, []
    for name, own in zip(contenders, seconds, strict=True):
        words = len((text := _MATHS.sub("x", texts[name])).split())
        faults = (f"{1e4 * len(fault.findall(text)) / words:.1f}" for fault in (_MARKUP, _HOLE))
        rows.append((name, f"{megabytes / statistics.median(own):.1f}", f"{words:,}", *faults))
    print(f"{len(sources):,} documents, {megabytes:.1f} MB")
    print(columns([("", "MB/s", "words", "markup left", "unmarked holes"), *rows]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump", type=Path)
    parser.add_argument("--papers", type=Path, help="a folder of TeX sources, whose main files are read alone")
    parser.add_argument("--articles", type=int, default=5000, help="read at most this many")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    with open_content(arguments.dump, IngestConfig()) as content:
        if not is_dump(content.opening):
            raise SystemExit(f"{arguments.dump} is not a MediaWiki dump.")
        site = site_of(content.opening)
        records = (parse_page(page, site) for page in pages_of(content.name, utf8_chunks(content)))
        articles = list(islice((record.text for record in records if isinstance(record, Document)), arguments.articles))
    compare({"gramtable": lambda text: article_of(text, site).text, **wikitext_peers()}, articles, arguments.repeats)
    if arguments.papers:
        papers = [text for path in arguments.papers.rglob("*.tex") if "\\begin{document}" in (text := path.read_text())]
        compare(
            {"gramtable": lambda text: convert("main", {"main": text}.get)[1], **tex_peers()}, papers, arguments.repeats
        )


if __name__ == "__main__":
    main()
