"""A tiny corpus with a file for each reader of the release, and with entities and terms, for the stages' pins."""

import gzip
import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import save_file

from gramtable_schemas.hashing import Hashing
from tests.support.documents import docx, pdf, warc_response
from tests.support.files import write_jsonl

SETTINGS = (
    *("mine.entities=fast", "ingest.held_out=6", "calibrate.max_tokens=512", "recall.enabled=true"),
    *("embed.max_vectors=200", "embed.precision=float32", "states.chunk_tokens=200", "recall.vectors=true"),
)
_NAMES = ["Bank of Ashby", "QXZ", "Ada J. Vane", "Royal Opera House", "Barnaby"]
_VERBS = ["rose", "fell", "was shut", "is near", "had won", "will move", "sank"]
_ARTICLE = """{{Infobox island|name=Vane}}
'''Vane''' ({{lang|fr|Île de Vane}}) lies {{convert|12|km|mi}} off the [[Bay of Ashby|bay of Ashby]].<ref>Chart 4</ref>
It was mapped on {{date|1815-12-10}}, in {{nowrap|two days}}, with <math>x^2</math> lines &amp; a {{unknown}} chain.
== Harbour ==
[[File:Vane.jpg|thumb|The harbour]]
* Ships enter the [[bay of Ashby]] at dawn.<!-- always? -->
{| class="wikitable"
| 1 || 2
|}
== References ==
* [http://example.org Charts]
[[Category:Islands]]"""
_PAPER = r"""\documentclass{article}\newcommand{\sys}[1]{Tide#1}\title{On \sys{Meter}}
\begin{document}\maketitle\begin{abstract}We gauge ``na\"ive'' tides.\end{abstract}
\section{Method} As in \cite{vane}, \sys{Meter} reads $h_i < 2$ at 40\% of the cost.\footnote{Or less.} % a comment
\begin{equation}h = g\end{equation} \input{results}
\begin{figure}\caption{A tide.}\end{figure}\end{document}"""
_FILES = {
    "notes.md": "---\ntitle: Notes\n---\n# Tides\r\n\r\nThe tide\ufffc turns <|end|> twice a day.\n\n",
    "log.csv": 'id;title;text\n1;Monday;"The tide rose;\nthen it fell."\n2;Tuesday;\n',
    "list.json": '{"data": [{"url": "a", "body": "The tide is out."}, {"url": "b", "body": "The tide is out."}]}',
    "arxiv.jsonl": json.dumps({"id": "1", "title": r"On \emph{tides}", "abstract": " Erd\\H{o}s saw\n$x$ tides."}),
    "wiki_00": '<doc id="7" url="?curid=7" title="Ely">\nEly\n\nEly () is a city.\nIt covers . R&amp;D grew.\n</doc>\n',
    "dump.xml": "<mediawiki>\n<page><title>Vane</title><ns>0</ns><id>1</id><revision><text>"
    + _ARTICLE.replace("&", "&amp;").replace("<", "&lt;")
    + "</text></revision></page>\n</mediawiki>",
    "page.xml": '<?xml version="1.0"?><feed>Not read.</feed>',
}


def write_samples(folder, texts):
    folder.mkdir()
    for name, content in _FILES.items():
        (folder / name).write_bytes(content.encode())
    (folder / "latin.txt.gz").write_bytes(gzip.compress("The café by the tide.".encode("cp1252"), mtime=0))
    pq.write_table(pa.table({"doc_id": [1, 2], "content": texts[:2]}), folder / "rows.parquet")
    with tarfile.open(folder / "paper.tar", "w") as archive:
        for name, content in (("main.tex", _PAPER), ("results.tex", r"\begin{itemize}\item It works.\end{itemize}")):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content.encode()))
    news = [
        f"{_NAMES[n % 5]} {_VERBS[n % 7]} {n}.\nThen {_NAMES[n % 3]} {_VERBS[n % 4]} with the tidal flux meter, and "
        f"we met {_NAMES[n // 3 % 5]} on day {n * n}"
        for n in range(15)
    ]
    write_jsonl(folder / "news.jsonl", news + texts[2:20])
    return folder


def write_newer_samples(folder):
    """Writes the formats that the release did not read. Among the others, they would change its tables."""
    page = "<title>Tides</title><nav>Home</nav><h1>Tides</h1><ul><li>They <b>turn</b>.</ul><pre> a\n b</pre>"
    records = [
        {"messages": [{"role": "user", "content": "When?"}, {"role": "assistant", "content": "At noon."}]},
        {"question": "Which key?", "answer": "AKIA" + "Q7" * 8},
        {"abstract": "In short.", "sections": [{"title": "Method", "text": "We gauge."}]},
    ]
    files = {
        "page.html": page.encode(),
        "crawl.warc": warc_response(page.encode()),
        "paper.pdf": pdf("The tide re-\nturns.", "Twice."),
        "guide.docx": docx("<w:p><w:r><w:t>One</w:t><w:br/><w:t>line.</w:t></w:r></w:p>" * 2),
        "fit.ipynb": b'{"cells": [{"source": ["# Fit\\n", "Tides."]}, {"source": "fit()"}]}',
        "records.jsonl": "\n".join(map(json.dumps, records)).encode(),
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def pack_arguments(samples, model_folder, out):
    """Writes a hashed matrix, and returns the command that packs it with a profile of the samples."""
    matrix, hashing = out.with_suffix(".safetensors"), out.with_suffix(".json")
    save_file({"emb.weight": np.arange(8000, dtype=np.float32).reshape(-1, 4)}, matrix)
    hashing.write_text(Hashing(multipliers=(3, 5, 7), orders=(2, 2, 3), sizes=(601, 607, 613)).to_json())
    options = {"tensor": "emb", "profile": samples, "model": model_folder, "hashing": hashing, "out": out}
    return ["pack", str(matrix), *(f"--{name}={value}" for name, value in options.items())]
