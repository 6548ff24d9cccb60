import bz2
import gzip
import random
import tracemalloc
from itertools import accumulate, pairwise
from xml.sax.saxutils import escape

import pytest

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.content import open_content
from gramtable_pipeline.sources.document import Document, Malformed, Skipped
from gramtable_pipeline.sources.source import find_source
from gramtable_pipeline.sources.wikipedia import mediawiki
from gramtable_pipeline.sources.wikipedia.pages import pages_of
from gramtable_schemas.errors import Error
from tests.support.reading import records_of, texts_of

HEADER = """<mediawiki xmlns="http://www.mediawiki.org/xml/export-0.11/" xml:lang="fr">
<siteinfo><namespaces><namespace key="0" case="first-letter" /><namespace key="1">Discussion</namespace>
<namespace key="14" case="first-letter">Catégorie</namespace></namespaces></siteinfo>
"""
FOOTER = "</mediawiki>\n"
DUMP, INDEX = "frwiki-multistream2.xml-p1p99.bz2", "frwiki-multistream-index2.txt-p1p99.bz2"


def revision(text):
    return f'<revision><id>900</id><text xml:space="preserve">{escape(text)}</text></revision>'


def page(title, text, number=1, fields="<ns>0</ns>"):
    return f"  <page><title>{escape(title)}</title>{fields}<id>{number}</id>{revision(text)}</page>\n"


def saved(folder, *pages, encoding="utf-8", prolog=""):
    path = folder / "export"
    path.write_bytes((prolog + HEADER + "".join(pages) + FOOTER).encode(encoding))
    return path


def numbered(count):
    pages = [page(f"Île {n}", f"Île {n} a un <page>.[[Catégorie:Îles]]", n) for n in range(1, count + 1)]
    return pages, [Document(str(n), f"Île {n}", f"Île {n} a un <page>.") for n in range(1, count + 1)]


def multistream(folder, pages, per_stream=3):
    """As Wikimedia makes them. Gives the offset of each stream after the header's."""
    groups = ["".join(pages[n : n + per_stream]) for n in range(0, len(pages), per_stream)]
    streams = [bz2.compress(text.encode(), 1) for text in (HEADER, *groups, FOOTER)]
    offsets = list(accumulate(map(len, streams[:-1])))
    (folder / DUMP).write_bytes(b"".join(streams))
    entries = (f"{offsets[n // per_stream]}:{n + 1}:Île {n + 1}\n" for n in range(len(pages)))
    (folder / INDEX).write_bytes(bz2.compress("".join(entries).encode()))
    return offsets


def parts_of(path):
    return find_source(str(path), IngestConfig()).parts


def test_only_articles_are_documents(tmp_path):
    path = saved(
        tmp_path,
        page("Alien: Earth & Sky", "Un [[film]].[[Catégorie:Films]]", 7),
        page("Discussion:Alien", "Non.", fields="<ns>1</ns>"),
        page("Discussion:Old", "An old dump has no ns.", fields=""),
        page("Alien 2", "#REDIRECTION [[Alien]]", fields='<ns>0</ns><redirect title="Alien" />'),
        page("Alien 3", "#redirect[[Alien]]"),
        page("Q1", "{}").replace("<text", "<model>wikibase-item</model><text"),
        page("Blank", ""),
    )
    assert records_of(path) == [
        Document("7", "Alien: Earth & Sky", "Un film.", ("film",)),
        *[Skipped("pages that are not articles")] * 2,
        *[Skipped("redirects")] * 2,
        Skipped("pages that are not wikitext"),
        Skipped("empty"),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(limits, "PART_BYTES", 300)
    pages, documents = numbered(4)
    assert records_of(saved(tmp_path, *pages, encoding=encoding, prolog='<?xml version="1.0"?>\r\n')) == documents


def test_a_history_gives_its_last_revision_in_bounded_memory(tmp_path):
    path = saved(tmp_path, page("A", "Newest.").replace("<revision>", revision("Old. " * 2000) * 2000 + "<revision>"))
    tracemalloc.start()
    texts, peak = texts_of(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert texts == ["Newest."]
    assert peak < path.stat().st_size / 4


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("Bad.", "a & b", "XML is broken"),
        ("Bad.", "&bomb;", "undefined entity"),
        ("Bad.", "&secret;", "undefined entity"),
        ("</text>", "", "mismatched tag"),
        ("</page>", "", "XML is broken"),
        ("<page>", "", "XML is broken"),
        (revision("Bad."), "", "no revision"),
        pytest.param("Bad.", "long " * 200_000, "longer than the limit", id="long"),
        pytest.param("Bad.", "<a>" * 150_000, "more XML tags", id="deep"),
    ],
)
def test_a_broken_page_is_set_aside_alone(tmp_path, monkeypatch, old, new, reason):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 500_000)
    (tmp_path / "secret").write_text("Hidden.")
    prolog = f'<!DOCTYPE mediawiki [<!ENTITY bomb "boom"><!ENTITY secret SYSTEM "{tmp_path}/secret">]>'
    pages = page("A", "First."), page("B", "Bad.").replace(old, new), page("C", "Last.")
    first, bad, last = records_of(saved(tmp_path, *pages, prolog=prolog))
    assert (first.text, last.text) == ("First.", "Last.")
    assert isinstance(bad, Malformed)
    assert reason in bad.reason
    assert bad.position == ("a page with no title" if old == "<page>" else "page 'B'")


@pytest.mark.parametrize(
    "text",
    [
        "<html><body>About <mediawiki> dumps</body></html>",
        "<feed><page>One</page></feed>",
        "12:30:01 started\n12:31:07 stopped\n",
        "2020:11:03 rain\n2020:11:04 sun\n",
    ],
)
def test_lookalikes_are_left_to_other_readers(tmp_path, text):
    (tmp_path / "index.txt").write_text(text)
    with open_content(tmp_path / "index.txt", IngestConfig()) as content:
        assert not mediawiki.recognises(content)


def test_every_split_gives_the_same_pages(tmp_path, monkeypatch):
    rng = random.Random(0)
    for trial in range(60):
        pages, documents = numbered(rng.randint(1, 14))
        folder = tmp_path / str(trial)
        folder.mkdir()
        multistream(folder, pages, rng.randint(1, 4))
        xml = (HEADER + "".join(pages) + FOOTER).encode()
        cuts = [0, *sorted(rng.sample(range(1, len(xml)), 12)), len(xml)]
        (folder / "cut-anywhere").write_bytes(b"".join(bz2.compress(xml[a:b], 1) for a, b in pairwise(cuts)))
        (folder / "no-index").write_bytes((folder / DUMP).read_bytes())
        (folder / "plain").write_bytes(xml)
        monkeypatch.setattr(limits, "PART_BYTES", rng.randint(20, 400))
        for name in (DUMP, "cut-anywhere", "no-index", "plain"):
            assert len(parts_of(folder / name)) > 1
            assert records_of(folder / name) == documents, (trial, name)


def test_a_page_has_one_owner_wherever_the_cut_falls():
    pages, _ = numbered(2)
    xml = (HEADER + "".join(pages) + FOOTER).encode()
    for cut in range(len(xml)):
        found = [*pages_of("", [xml[:cut]], [xml[cut:]]), *pages_of("", [xml[cut:]], first=False)]
        assert [each.xml.decode() for each in found] == [each.strip() for each in pages]


@pytest.mark.parametrize("index", [b"300:1:A\n777:2:B\n99999999:3:C\n", b"BZh91AY&SY and no more", b""])
def test_a_wrong_index_loses_nothing(tmp_path, monkeypatch, index):
    pages, documents = numbered(12)
    multistream(tmp_path, pages)
    (tmp_path / INDEX).write_bytes(index)
    monkeypatch.setattr(limits, "PART_BYTES", 200)
    assert len(parts_of(tmp_path / DUMP)) > 1
    assert records_of(tmp_path / DUMP) == documents


def test_an_index_is_no_document_and_alone_stands_for_its_dump(tmp_path):
    pages, documents = numbered(5)
    multistream(tmp_path, pages)
    assert records_of(tmp_path) == [Skipped("indexes of dumps"), *documents]
    assert records_of(tmp_path / INDEX) == documents
    (tmp_path / DUMP).unlink()
    with pytest.raises(Error, match=f"{INDEX} is only the index"):
        records_of(tmp_path / INDEX)


@pytest.mark.parametrize("compress", [bz2.compress, gzip.compress])
def test_one_stream_is_one_part(tmp_path, monkeypatch, compress):
    pages, documents = numbered(9)
    path = saved(tmp_path, *pages)
    path.write_bytes(compress(path.read_bytes()))
    monkeypatch.setattr(limits, "PART_BYTES", 50)
    assert len(parts_of(path)) == 1
    assert records_of(path) == documents


@pytest.mark.parametrize("part_bytes", [90, 1 << 20])
def test_a_dump_cut_short_anywhere_is_refused(tmp_path, monkeypatch, part_bytes):
    pages, _ = numbered(9)
    offsets = multistream(tmp_path, pages)
    whole, path = (tmp_path / DUMP).read_bytes(), tmp_path / DUMP
    monkeypatch.setattr(limits, "PART_BYTES", part_bytes)
    cut_streams = [whole[: offset + more] for offset in offsets for more in (0, 3, 30)]
    for content in (*cut_streams, *(bz2.decompress(whole)[:-lost] for lost in (3, len(FOOTER), 60, 500))):
        path.write_bytes(content)
        with pytest.raises(Error, match=f"{DUMP} is cut short"):
            records_of(path)


def test_a_damaged_stream_header_is_not_passed_over(tmp_path, monkeypatch):
    pages, _ = numbered(600)
    offsets = multistream(tmp_path, pages, 100)
    content = bytearray((tmp_path / DUMP).read_bytes())
    content[offsets[-2]] ^= 1
    (tmp_path / DUMP).write_bytes(content)
    monkeypatch.setattr(limits, "PART_BYTES", 500)
    with pytest.raises(Error, match=f"{DUMP} is damaged"):
        records_of(tmp_path / DUMP)
