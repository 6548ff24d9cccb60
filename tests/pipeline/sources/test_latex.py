import gzip
import pickle

import pytest

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.arxiv.papers import APPARATUS
from gramtable_pipeline.sources.document import Document, Malformed, Skipped
from gramtable_pipeline.sources.source import find_source
from tests.support.documents import pdf
from tests.support.reading import records_of, texts_of


def paper(body):
    return f"% A note.\n\\documentclass[12pt]{{article}}\n\\begin{{document}}\n{body}\n\\end{{document}}\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize("name", ["paper.tex", "paper", "paper.txt"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_paper_is_known_by_its_content(tmp_path, name, encoding):
    source = paper("The \\emph{café}\nopens.").replace("\n", "\r\n").encode(encoding)
    assert texts_of(write(tmp_path, {name: source})) == ["The café opens."]


@pytest.mark.parametrize("opening", ["# How to begin\n\n```\n", "\\documentclass is the first command:\n"])
def test_text_that_quotes_a_paper_is_kept_as_written(tmp_path, opening):
    text = opening + paper("Hello.")
    assert texts_of(write(tmp_path, {"guide.md": text})) == [text]


def test_a_folder_gives_one_document_for_each_paper(tmp_path):
    apparatus = ["refs.bib", "main.bbl", "own.sty", "main.log", "LICENSE", "Makefile", "fig/a.eps", "draft.tex"]
    files = {
        "one/main.tex": paper("\\title{First}\\input{parts/a} \\subfile{b} %\\input{draft}"),
        "one/parts/a.tex": "Alpha \\input{parts/c}",
        "one/parts/c.tex": "gamma.",
        "one/b.tex": paper("Beta."),
        "two/main.tex": "\\input{preamble}\\begin{document}Second.\\end{document}",
        "two/preamble.tex": "\\documentclass{article}\\input{macros}",
        **{f"one/{name}": "Not prose." for name in apparatus},
    }
    records = records_of(write(tmp_path, files))
    assert [record for record in records if isinstance(record, Document)] == [
        Document("one/main.tex", "First", "First\n\nAlpha gamma.\n\nBeta."),
        Document("two/main.tex", "", "Second."),
    ]
    assert records.count(Skipped(APPARATUS)) == len(records) - 2 == len(apparatus)


def test_corpus_files_beside_a_paper_are_left_to_their_readers(tmp_path):
    files = {
        "a.tex": paper("\\input{abstract.txt}\\begin{figure}\\addplot table {points.csv};\\end{figure}"),
        "abstract.txt": "Pulled in.",
        "points.csv": "x,y\n1,2\n",
        "b.jsonl": '{"text": "A record."}\n',
        "c.md": "A page.",
    }
    assert texts_of(write(tmp_path, files)) == ["Pulled in. \ufffc", "A record.", "A page."]


def test_a_main_file_alone_still_pulls_in_its_parts(tmp_path):
    write(tmp_path, {"main.tex": paper("\\input{part}"), "part.tex": "A \\emph{part}."})
    assert texts_of(tmp_path / "main.tex") == texts_of(tmp_path / "part.tex") == ["A part."]


def test_fragments_without_a_paper_are_read_once(tmp_path):
    assert texts_of(write(tmp_path, {"a.tex": "Inner.", "b.tex": "Outer. \\input{a}"})) == ["Outer. Inner."]


@pytest.mark.parametrize("name", ["../secret", "sub/../../secret.tex", "ABSOLUTE", "link", "door/secret", "x" * 999])
def test_an_input_stays_inside_its_paper(tmp_path, name):
    name = name.replace("ABSOLUTE", str(tmp_path / "secret.tex"))
    write(tmp_path, {"secret.tex": "Secret.", "paper/main.tex": paper(f"A \\input{{{name}}} B")})
    (tmp_path / "paper/link.tex").symlink_to(tmp_path / "secret.tex")
    (tmp_path / "paper/door").symlink_to(tmp_path)
    assert texts_of(tmp_path / "paper") == ["A \ufffc B"]


def test_a_cycle_of_inputs_is_one_malformed_record(tmp_path):
    write(tmp_path, {"a.tex": paper("\\input{b}"), "b.tex": paper("\\input{a}")})
    assert records_of(tmp_path) == [Malformed("the paper", "a.tex inputs itself")]


def test_an_unpacked_bulk_download(tmp_path):
    files = {"2301.00001.gz": gzip.compress(paper("One.").encode()), "2301.00002.gz": gzip.compress(b"%auto-ignore")}
    assert records_of(write(tmp_path, files)) == [Document("2301.00001", "", "One."), Skipped("withdrawn papers")]


def test_parts_can_be_sent_to_executors(tmp_path):
    parts = find_source(str(write(tmp_path, {"a.tex": paper("A."), "a.bib": "B"})), IngestConfig()).parts
    assert [len(list(part.read(IngestConfig()))) for part in pickle.loads(pickle.dumps(parts))] == [1, 1]


def test_a_paper_swallows_neither_code_nor_other_documents(tmp_path):
    files = {
        "main.tex": paper("A paper.%\\includegraphics[width=2cm]{art/plot-1.pdf}"),
        **dict.fromkeys(["main.pdf", "art/plot-1.pdf", "figures/unused.pdf"], pdf("Not prose.")),
        "README.md": "Read me.",
        "docs/manual.pdf": pdf("A manual."),
        "src/model.py": "fit()",
    }
    assert sorted(texts_of(write(tmp_path, files))) == ["A manual.", "A paper.", "Read me.", "fit()"]
