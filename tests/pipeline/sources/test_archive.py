import gzip
import random
import tarfile

import pytest

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv import held
from gramtable_pipeline.sources.arxiv.papers import APPARATUS
from gramtable_pipeline.sources.document import Document, Malformed, Skipped
from gramtable_schemas.errors import Error
from tests.support.documents import pdf, zipped
from tests.support.documents import tarred as tar
from tests.support.reading import records_of, texts_of

NOISE = random.Random(0).randbytes(100_000)


def paper(body):
    return f"\\documentclass{{article}}\\begin{{document}}{body}\\end{{document}}".encode()


def tgz(files):
    return gzip.compress(tar(files))


@pytest.fixture
def saved(tmp_path):
    def save(data, name="archive.bin"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return save


def test_the_bulk_download(saved):
    files = {"./intro.tex": b"part.", "data.csv": b"x,y\n1,2\n", "a.png": NOISE, "ms.tex": paper("A \\input{intro}")}
    bulk = {
        "2301/2301.00001.gz": tgz(files),
        "2301/2301.00002.gz": gzip.compress(paper("Single.")),
        "2301/2301.00003.pdf": pdf("Typeset."),
        "2301/2301.00005.gz": gzip.compress(b"%!PS\n\\abc"),
        "2301/2301.00004.gz": gzip.compress(b"%auto-ignore\n"),
        "9901/hep-th9901001.gz": gzip.compress(b"\\input harvmac\nPlain {\\it TeX}.\\bye"),
        "9901/hep-th9901002.gz": tgz({"paper": paper("\\input{end}"), "end": b"No suffix."}),
    }
    assert records_of(saved(tar(bulk))) == [
        Skipped(APPARATUS),
        Document("2301.00001", "", "A part."),
        Skipped(APPARATUS),
        Document("2301.00002", "", "Single."),
        Document("archive.bin/2301/2301.00003.pdf", "2301.00003.pdf", "Typeset.", page=1),
        Skipped("papers without TeX source"),
        Skipped("withdrawn papers"),
        Document("hep-th/9901001", "", "\ufffc Plain TeX."),
        Document("hep-th/9901002", "", "No suffix."),
        Skipped(APPARATUS),
    ]


WHOLE = tgz({"main.tex": paper("Lost."), "a.png": NOISE})
DAMAGED = {
    "cut": WHOLE[:-2000],
    "checksum": WHOLE[:-8] + bytes(8),
    "no magic": b"\0\0" + WHOLE[2:],
    "cut tar": gzip.compress(gzip.decompress(WHOLE)[:3000]),
    "endless macro": tgz({"main.tex": paper("\\def\\a{\\a}\\a")}),
}


@pytest.mark.parametrize("damaged", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_paper_costs_only_itself(saved, damaged):
    bulk = {"2301/2301.00001.gz": damaged, "2301/2301.00002.gz": gzip.compress(paper("Sound."))}
    bad, good = records_of(saved(tar(bulk)))
    assert isinstance(bad, Malformed)
    assert bad.position.startswith("2301/2301.00001.gz")
    assert good.text == "Sound."


@pytest.mark.parametrize("pack", [tar, tgz, zipped])
def test_one_paper_among_other_files(saved, pack):
    files = {
        "p/figure.eps": b"%!PS\n" + b"0 0 moveto\n" * 9000,
        "p/LICENSE": b"Terms.",
        "p/part.tex": b"\\sys.",
        "p/own.sty": b"\\def\\sys{Tide}",
        "p/main.tex": paper("\\usepackage{own}\\input{part} \\input{../secret.txt} \\input{/secret.txt}"),
        "p/._main.tex": b"\0\5\26\7",
        "secret.txt": b"Apart.",
    }
    assert texts_of(saved(pack(files))) == ["Tide. \ufffc", "Apart."]


@pytest.mark.parametrize("outer", [tar, tgz, zipped])
@pytest.mark.parametrize("inner", [tgz, zipped])
def test_members_go_to_their_readers(saved, outer, inner):
    lines = b'{"text": "One."}\n{"text": \n{"text": "Two."}\n'
    records = records_of(saved(outer({"in": inner({"d/a.jsonl.gz": gzip.compress(lines), "b.txt": b"Three."})})))
    assert [record.text for record in records if isinstance(record, Document)] == ["One.", "Two.", "Three."]
    assert [record.position for record in records if isinstance(record, Malformed)] == ["in, d/a.jsonl.gz, line 2"]


@pytest.mark.parametrize("layout", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_names_and_joined_tars(saved, layout):
    name = "é" * 120 + ".txt"
    records = records_of(saved(tar({name: b"One."}, layout) + tar({name: b"Two."}, layout)))
    assert [(record.id, record.text) for record in records] == [
        (f"archive.bin/{name}", text) for text in ("One.", "Two.")
    ]


def test_papers_stay_whole_when_memory_runs_short(saved, monkeypatch):
    monkeypatch.setattr(held, "HELD_BYTES", 15_000)
    files = {}
    for number in range(20):
        files |= {f"all/{number}/a.tex": b"%d." % number, f"all/{number}/main.tex": paper("Paper \\input{a}")}
        files[f"all/{number}/refs.bib"] = b"@book{}"
    assert sorted(texts_of(saved(tar(files)))) == sorted(f"Paper {number}." for number in range(20))


@pytest.mark.parametrize("length", [300, 512, 2000, 512 + -(-len(WHOLE) // 512) * 512])
def test_a_cut_tar_is_refused(saved, length):
    with pytest.raises(Error, match=r"cut\.tar is cut short"):
        records_of(saved(tar({"2301/2301.00001.gz": WHOLE, "2301/2301.00002.gz": WHOLE})[:length], "cut.tar"))


@pytest.mark.parametrize("pack", [tgz, zipped])
@pytest.mark.parametrize("lost", [4, 20_000])
def test_a_cut_compressed_archive_is_refused(saved, pack, lost):
    with pytest.raises(Error, match=r"archive\.bin is cut short"):
        records_of(saved(pack({"2301/2301.00001.gz": WHOLE})[:-lost]))


@pytest.mark.parametrize(("pack", "offset"), [(tar, 1030), (zipped, 38)])
def test_damage_is_refused(saved, pack, offset):
    data = bytearray(pack({"a.txt": b"The first of two.", "b.txt": b"The second."}))
    data[offset] ^= 0xFF
    with pytest.raises(Error, match=r"archive\.bin is .*damaged"):
        records_of(saved(data))


@pytest.mark.parametrize("mark", ["[Content_Types].xml", "mimetype"])
def test_other_packages_are_skipped(saved, mark):
    [record] = records_of(saved(zipped({mark: b"<Types/>", "xl/sharedStrings.xml": b"<t>Text</t>"})))
    assert isinstance(record, Skipped)


@pytest.mark.parametrize(
    "pack",
    [
        lambda data: zipped({"a.txt": data}),
        lambda data: tgz({"a.png": data}),
        lambda data: tar({"2301/2301.00001.gz": tgz({"main.tex": data})}),
    ],
)
def test_a_bomb_is_refused(saved, monkeypatch, pack):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 1 << 20)
    monkeypatch.setattr(limits, "EXPANSION_RATIO", 50)
    with pytest.raises(Error, match="times its size"):
        records_of(saved(pack(b"a" * (8 << 20))))


def test_deep_nesting_is_refused(saved):
    data = b"Text."
    for _ in range(limits.ARCHIVE_DEPTH + 1):
        data = tar({"in": data})
    with pytest.raises(Error, match="nests archives"):
        records_of(saved(data))


@pytest.mark.parametrize("pack", [tgz, zipped])
def test_a_checkout_with_a_paper_reads_as_it_would_on_disk(saved, pack):
    files = {
        "r/plot.pdf": pdf("An axis.") + NOISE,
        "r/manual.pdf": pdf("A manual.") + NOISE,
        "r/package.json": b'{"name": "r"}',
        "r/README.md": b"Read me.",
        "r/build/out.txt": b"Built.",
        "r/main.tex": paper("A paper.\\begin{figure}\\includegraphics{plot}\\end{figure}"),
    }
    texts = texts_of(saved(pack(files)), exclude=("build/",))
    assert sorted(text.strip(" \ufffc") for text in texts) == ["A manual.", "A paper.", "Read me."]
