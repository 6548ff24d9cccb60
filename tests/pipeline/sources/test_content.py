import bz2
import gzip
import io
import lzma
import marshal
import random

import pytest
import zstandard

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.containers.charsets import BAD_BYTE
from gramtable_pipeline.sources.containers.content import bounded_lines, open_content
from gramtable_schemas.errors import Error
from tests.support.reading import notices_of, records_of, texts_of

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": zstandard.ZstdCompressor(write_checksum=True).compress,
}
DATA = bytes(random.Random(0).choices(b"abcdefgh \n", k=300_000))
WESTERN = "A “naïve” café — 5 €.\nThe end is touché"

each_compression = pytest.mark.parametrize("suffix", COMPRESSORS)


@pytest.fixture
def read(tmp_path):
    def through_file(data, name="file", as_text=False, encoding="", **bounds):
        (tmp_path / name).write_bytes(data)
        with open_content(tmp_path / name, IngestConfig(encoding=encoding), **bounds) as content:
            return content.charset and content.text().read() if as_text else content.stream.read()

    return through_file


@each_compression
def test_compression_is_told_by_content(read, suffix):
    assert read(COMPRESSORS[suffix](DATA), "misnamed.gz") == DATA


@each_compression
def test_several_streams_with_empty_ones_and_padding(read, suffix):
    streams = [COMPRESSORS[suffix](piece) for piece in (b"", DATA[:5], DATA[5:], b"")]
    assert read(b"".join(streams)) == read(b"\0\0\0\0".join(streams) + b"\0" * 8) == DATA


def test_skippable_zstd_frames(read):
    skippable = b"\x50\x2a\x4d\x18\x04\0\0\0abcd"
    assert read((skippable + COMPRESSORS["zst"](DATA)) * 2) == DATA * 2


@each_compression
def test_a_range_of_whole_streams(read, suffix):
    first, second = COMPRESSORS[suffix](b"first"), COMPRESSORS[suffix](b"second")
    assert read(first + second + first, start=len(first), stop=len(first + second)) == b"second"


@each_compression
def test_a_file_cut_anywhere_but_between_streams_is_refused(read, suffix):
    stream = COMPRESSORS[suffix](DATA[:100])
    for size in set(range(2 * len(stream))) - {len(stream)}:
        with pytest.raises(Error, match=rf"file\.{suffix} is cut short"):
            read((stream * 2)[:size], f"file.{suffix}")


@each_compression
@pytest.mark.parametrize("place", [0, 5000])
def test_damage_in_a_later_stream_is_refused(read, suffix, place):
    stream = COMPRESSORS[suffix](DATA[:50_000])
    damaged = bytearray(stream)
    damaged[place] ^= 0x10
    with pytest.raises(Error, match="file is damaged"):
        read(stream + damaged)


@each_compression
def test_expansion_is_limited(read, suffix, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_ALLOWANCE", 100_000)
    assert read(COMPRESSORS[suffix](DATA)) == DATA
    with pytest.raises(Error, match="over 500 times"):
        read(COMPRESSORS[suffix](b"a" * 4_000_000))


def test_layers_of_compression_are_limited(read):
    twice = gzip.compress(bz2.compress(b"inner"))
    assert read(twice) == b"inner"
    with pytest.raises(Error, match="limit"):
        read(gzip.compress(gzip.compress(twice)))


def test_a_plain_file_with_a_compressed_name(read):
    assert read(b"BZh9 is how such files start.", "unpacked.bz2") == b"BZh9 is how such files start."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_charsets(read, encoding):
    data = WESTERN.replace("\n", "\r\n").encode(encoding)
    assert read(data, as_text=True) == WESTERN


@pytest.mark.parametrize(("encoding", "plain"), [("utf-8", 3), ("utf-8", 65_535), ("utf-8", 100_000), ("cp1252", 3)])
def test_the_first_accent_may_come_anywhere(read, encoding, plain):
    text = "a" * plain + "é"
    assert read(text.encode(encoding), as_text=True) == text


@pytest.mark.parametrize(
    ("start", "text"),
    [("", "Perché la città è così bella? Però è già lì."), ("", "Price is £5 for Müller"), ("a\n" * 40_000, WESTERN)],
    ids=range(3),
)
def test_text_whose_encoding_is_unclear_is_never_garbled(tmp_path, start, text):
    (path := tmp_path / "a.csv").write_bytes(f'text\n{start}"{text}"\n'.encode("cp1252"))
    assert "ingest.encoding" in records_of(path)[-1].reason
    assert texts_of(path, encoding="cp1252")[-1] == text


def test_a_stray_byte_in_utf8_is_marked(read):
    assert read("été ".encode() + b"\xff!", as_text=True) == f"été {BAD_BYTE}!"


@pytest.mark.parametrize(
    ("text", "encoding", "taken"),
    [
        ("Привет, башня круглая.", "cp1251", "Windows-1251"),
        ("塔は丸いです。とても高いです。", "shift_jis", "CP932"),
        ("Příliš žluťoučký kůň úpěl ďábelské ódy.", "cp1250", "Windows-1250"),
        (WESTERN, "cp1252", "Windows-1252"),
    ],
)
def test_a_detected_encoding_is_told_with_the_setting(tmp_path, text, encoding, taken):
    path = tmp_path / "a.csv"
    path.write_bytes(f'text\n"{text}"\n'.encode(encoding))
    assert texts_of(path)[-1] == texts_of(path, encoding=encoding)[-1] == text
    [notice] = notices_of(path)
    assert f"a.csv is not UTF-8, and was read as {taken}. If that is wrong, set ingest.encoding" in notice.warning
    assert notices_of(path, encoding=encoding) == []


@pytest.mark.parametrize(("encoding", "told"), [("utf-8", 0), ("utf-8-sig", 0), ("utf-16", 0), ("utf-16-le", 1)])
def test_only_a_guess_is_told(tmp_path, encoding, told):
    (tmp_path / "a.txt").write_bytes(WESTERN.encode(encoding))
    assert len(notices_of(tmp_path)) == told


def test_utf16_with_no_mark_and_no_spaces_can_be_named(read):
    assert read("、塔、丸、".encode("utf-16-le"), as_text=True, encoding="UTF16") == "、塔、丸、"


def test_a_log_with_colours_is_text(read):
    assert read(b"\x1b[31mred\x1b[0m", as_text=True) == "\x1b[31mred\x1b[0m"


BINARY = [
    random.Random(0).randbytes(4000),
    bytes(100),
    bytes(range(32)) * 2 + DATA,
    marshal.dumps(compile("a", "", "exec")),
]


@pytest.mark.parametrize("data", BINARY, ids=len)
def test_binary_is_not_text(read, data):
    assert read(data, as_text=True) is None


def test_a_long_line_is_passed_over(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 5)
    assert list(bounded_lines(io.StringIO(f"a\n{'b' * 100_000}\nbbbbb\nc"))) == ["a\n", None, None, "c"]
