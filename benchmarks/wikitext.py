"""Turns a dump's articles from wikitext into text on one core, with gramtable and with wikiextractor."""

import argparse
import importlib
import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

from benchmarks.turns import seconds_in_turns
from gramtable_pipeline.cli.output.wording import columns
from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.content import open_content
from gramtable_pipeline.sources.dumps.elements import is_dump, parse_page, site_of
from gramtable_pipeline.sources.dumps.pages import pages_of
from gramtable_pipeline.sources.readers.mediawiki import utf8_chunks
from gramtable_pipeline.sources.records import Document
from gramtable_pipeline.sources.wikitext.article import article_of


def peer() -> Callable[[str], str]:
    """It is under the AGPL, so no extra installs it. It drops templates unexpanded, which is its fastest way."""
    try:
        extractor = importlib.import_module("wikiextractor.extract").Extractor
    except ImportError:
        raise SystemExit("The peer is not installed: pip install wikiextractor") from None
    return lambda text: "\n".join(extractor("1", "1", "", "Title", []).clean_text(text, expand_templates=False))


def compare(contenders: dict[str, Callable[[str], str]], articles: list[str], repeats: int) -> None:
    """By processor time."""
    kept = {}

    def convert(name: str) -> None:
        kept[name] = sum(map(len, map(contenders[name], articles)))

    seconds = seconds_in_turns([partial(convert, name) for name in contenders], repeats, time.process_time)
    megabytes = sum(len(article.encode()) for article in articles) / 1e6
    speeds = {name: megabytes / statistics.median(own) for name, own in zip(contenders, seconds, strict=True)}
    baseline = next(iter(speeds.values()))
    rows = [(name, f"{speed:.1f}", f"{speed / baseline:.2f}x", f"{kept[name]:,}") for name, speed in speeds.items()]
    print(f"{len(articles):,} articles, {megabytes:.1f} MB of wikitext")
    print(columns([("", "MB/s", "speed", "characters kept"), *rows]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dump", type=Path)
    parser.add_argument("--articles", type=int, default=5000, help="read at most this many")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    with open_content(arguments.dump, IngestConfig()) as content:
        if not is_dump(content.opening):
            raise SystemExit(f"{arguments.dump} is not a MediaWiki dump.")
        site = site_of(content.opening)
        records = (parse_page(page, site) for page in pages_of(content.name, utf8_chunks(content)))
        articles = list(islice((record.text for record in records if isinstance(record, Document)), arguments.articles))
    contenders = {"wikiextractor": peer(), "gramtable": lambda text: article_of(text, site).text}
    compare(contenders, articles, arguments.repeats)


if __name__ == "__main__":
    main()
