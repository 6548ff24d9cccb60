"""Words, sentences and passages, without Spark."""

import random
import time
from itertools import pairwise

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from gramtable.pretrained.tokenizer import load_tokenizer
from gramtable_pipeline.passages.cutting import Cutter
from gramtable_pipeline.passages.languages import languages_of
from gramtable_pipeline.tokens.spelling import spellings_of
from gramtable_schemas.markdown import lead_after
from gramtable_schemas.markup import plain
from gramtable_schemas.passages import PASSAGE_TOKENS, Origin, PassageRecord, decode_passage, encode_passage
from gramtable_schemas.sentences import sentence_starts
from gramtable_schemas.words import WORD, Analyzer

BYTES = [bytes([byte]) for byte in range(256)]
ENGLISH = Analyzer(["en"], "the who")
HEADER = "| Hut | Bunks |\n|---|---|\n"
PROSE = "The tide turns twice a day. "


def tokens_of(text):
    return np.frombuffer(text.encode(), np.uint8).astype(int)


def cuts_of(text, **state):
    """Each byte is a token."""
    return [
        cut._replace(tokens=bytes(cut.tokens.tolist()).decode())
        for cut in Cutter(tokens_of(text), BYTES, tokens_of, **state)
    ]


@pytest.mark.parametrize(
    ("text", "stems"),
    [
        ("(HBAF) and hbaf's", "hbaf and hbaf s"),
        ("max_order=3.14; getUserId", "max order 3 14 getuserid"),
        ("Café CAFE\u0301 Straße ＧＰＵ", "cafe cafe strass gpu"),  # noqa: RUF001
        ("東京タワーは333m", "東 京 タ ワ ー は 333m"),
        ("हिन्दी भाषा", "हिन्दी भाषा"),
        ("translates translated translating translation", "translat translat translat translat"),
        ("city cities name named use used uses class classes", "citi citi name name use use use class class"),
        ("play played stop stopped add added is seed", "play play stop stop add add is seed"),
    ],
)
def test_words(text, stems):
    assert " ".join(map(ENGLISH.stem, WORD.findall(text))) == stems


@pytest.mark.parametrize(
    ("query", "right", "wrong"),
    [
        ("renew library card", "call `renewLibraryCard()`", "call `closeAccount()`"),
        ("renewlibrarycard", "renew_library_card", "renewal"),
        ("http server", "HTTPServer", "HTTPClient"),
        ("QX310", "fault QX-310.", "fault QX-320."),
        ("qx-310", "fault QX310.", "fault QX320, 310."),
        ("QX 310", "fault QX\u2011310.", "fault QX-320."),
        ("4.7.0", "in v4.7.0,", "in v5.7.0 and 4.0.7,"),
        ("v4.7", "in 4.7.2", "in 7.4.2"),
        ("db.t2.small", r"db\.t2\.small", "a small db, t2"),
        ("c++", r"in C\+\+.", "in C and C#."),
        ("F#", "in F#, too", "in F, too"),
        ("C", "in C.", "in C++."),
        ("notepad", "Notepad++", "pad"),
        ("150782", "150,782 crowns", "150, 782"),
        ("12", "12 of them", "1-2 of them"),
        ("Hausratversicherung", "Haus\xadrat\xadver\xadsi\xadche\xadrung", "Haus"),
        ("パス", "ﾊﾟｽは", "バスは"),
        ("ハ\u309aス", "パスは", "バスとハス"),
        ("京都", "京都に", "都の東京"),
        ("Kestrel cafe", "Kes&shy;trel caf&eacute;", "Kestrel"),
        ("мой", "мой", "мои"),
        ("Stacey", "Stacey’s", "Tracey's"),  # noqa: RUF001
    ],
)
def test_a_name_is_found_as_people_type_it(query, right, wrong):
    weights = ENGLISH.query(query)
    right, wrong = (sum(weights[key] for key in weights.keys() & ENGLISH.keys(text)) for text in (right, wrong))
    assert right > wrong


def test_a_stop_word_counts_for_little_unless_it_is_in_capitals():
    assert list(ENGLISH.query("The tide, the WHO").values()) == [0.5, 1, 1]


def test_words_are_stemmed_for_the_languages_of_the_corpus():
    german, chinese = "Die Häuser am Hafen wurden im Winter neu gebaut.", "黑豹队的防守在联赛中排名第六。"
    assert languages_of([german] * 20 + [PROSE * 9]) == ["de", "en"]
    assert languages_of([german] * 20 + [PROSE]) == ["de"]
    assert languages_of([chinese]) == ["en"]
    assert Analyzer(["de", "en"]).keys("Häuser running") == Analyzer(["de", "en"]).keys("Haus runs")


def test_a_stemmer_sees_accents_and_a_query_needs_none():
    portuguese = Analyzer(["pt"])
    assert all(
        portuguese.query(typed).keys() & portuguese.keys("informação") for typed in ("informações", "informacao")
    )


def test_markup_is_dropped_and_what_only_looks_like_it_is_kept():
    assert plain('**Get\\-Item**<a name="x"></a> [`a_b`](http://c) &amp; {#d}') == "Get-Item a_b & "
    assert plain("[Jay](https://example.org/Jay_(bird)) and _its nest_") == "Jay and its nest"
    assert plain(text := "List<String> a*b*c 2 * 3 * 4 a <b and c> __init__ R&D;") == text


@pytest.mark.parametrize(
    "sentences",
    [
        ['He said "Stop." ', "Then, e.g. on St. Kilda, J. R. left at 3.5 km. ", "Why? ", "1990 came"],
        ["東京は首都です。", "「大きい。」", "本当"],
        ["def f(x):\n    ", "return x\n\n", "- one\n", "- two"],
        ["This line of prose is long enough to have been wrapped by\nan editor, and goes on.\n", "Next"],
        ["The index is rebuilt every night by the script `reindex.sh`\r\nat two, as\n", "[this](x) says"],
        ["# This comment is long enough to have been wrapped by an\n# editor, and it is followed by a title\n", "# T"],
    ],
)
def test_sentences(sentences):
    text = "".join(sentences).encode()
    starts = [0, *(start for start, _ in sentence_starts(text)), len(text)]
    assert [text[start:stop].decode() for start, stop in pairwise(starts)] == sentences


@pytest.mark.parametrize("seed", range(8))
def test_passages_lose_nothing_and_are_cut_at_the_best_place(seed):
    choose, (word, space, stop) = random.Random(seed), [("Ab", " ", ". "), ("Ab", " ", " "), ("東", "", "")][seed % 3]
    text = "".join(space.join([word] * choose.randint(1, 40)) + stop for _ in range(choose.randint(1, 60)))
    cuts = cuts_of(text)
    assert "".join(cut.tokens for cut in cuts) == text
    for part, starts, _, _ in cuts:
        assert 0 == starts[0] <= starts[-1] < len(part.encode()) <= PASSAGE_TOKENS
        assert part.rstrip().endswith(stop.strip() or word)


def test_passages_keep_every_sentence_start(texts, monkeypatch):
    monkeypatch.setattr("gramtable_pipeline.passages.cutting._JOINED_TOKENS", 100)
    text, found, first = "\n".join(texts[:60]), [], 0
    expected = {start for start, _ in sentence_starts(text.encode())}
    for part, starts, _, _ in cuts_of(text, is_code=True):
        found += (first + starts).tolist()
        expected.add(first)
        first += len(part.encode())
    assert found == sorted(expected)


def random_page(choose):
    """Returns some blocks of Markdown. Each has its text, and a mark in each unit that must stay whole."""
    blocks, path = [], ()
    for number in range(choose.randint(1, 25)):
        kind, size = choose.choice(["heading", "prose", "table", "code"]), choose.randint(1, 9)
        if kind == "heading":
            path = (*path[: choose.randint(0, len(path))], f"H{number}")
            blocks.append((f"{'#' * len(path)} {path[-1]}<a name='h'></a>\n", [], path))
        elif kind == "prose":
            units = [f"Tide {number}x{n} turns twice a day." for n in range(3 * size)]
            blocks.append((" ".join(units) + "\n", units, path))
        elif kind == "table":
            units = [f"| Hut {number}x{n}. It is high. It is cold. | {n} |" for n in range(2 * size)]
            blocks.append((HEADER + "\n".join(units) + "\n", units, path))
        else:
            code = f"```py\n# Code {number}\n" + "Go. On()\n\n# More\n" * size + "```"
            blocks.append((code + "\n", [code], path))
    return blocks


@pytest.mark.parametrize("seed", range(40))
def test_each_unit_of_markdown_is_whole_under_its_headings_and_header_wherever_the_file_was_cut(seed):
    choose = random.Random(seed)
    blocks = random_page(choose)
    text = "\n".join(block for block, _, _ in blocks)
    edge = choose.choice([0, *(text.index(unit) for _, units, _ in blocks for unit in units[:2])])
    cuts = cuts_of(text[:edge]) + cuts_of(text[edge:], lead=lead_after(text[:edge]))
    assert "".join(cut.tokens for cut in cuts).replace(HEADER, "") == text.replace(HEADER, "")
    assert all(len(cut.tokens) <= PASSAGE_TOKENS for cut in cuts)
    for _, units, path in blocks:
        for unit in units:
            (holder,) = (cut for cut in cuts if unit in cut.tokens)
            assert holder.section == path
            assert not unit.startswith("|") or HEADER in holder.tokens.partition(unit)[0]


def test_a_cut_falls_at_a_paragraph_and_leaves_no_scrap():
    assert [len(cut.tokens) for cut in cuts_of(PROSE * 4 + "\n\n" + PROSE * 8)] == [114, 224]
    assert [len(cut.tokens) for cut in cuts_of(PROSE * 12)] == [168, 168]


def test_underlined_headings_crlf_and_what_is_no_heading():
    text = "Guide\n=====\n\nTides\n---\nHigh.\n\n#5 is low.\n\n    # indented\n\n---\n\n## C# ##\nSharp.\n"
    for own in (text, text.replace("\n", "\r\n")):
        assert [cut.section for cut in cuts_of(own)] == [("Guide", "Tides"), ("Guide", "C#")]
    assert [cut.section for cut in cuts_of("a = 1\n# Add one\na += 1\n", is_code=True)] == [()]


@pytest.mark.parametrize(
    "between", ["- ```sh\n  # run\n  ```\n", "> ```\n> a\n> ```\n", "<!--\n## Old\n-->\n", "Care\n~~~~\n\nWipe it.\n"]
)
def test_no_odd_block_hides_or_adds_a_heading(between):
    link = f"[Osprey](https://example.org/{'x' * 400})"
    cuts = cuts_of(f"---\n\n## Kestrel\n\n{between}\nThree years.\n\n## {link}\n\nSix years.\n")
    assert cuts[0].tokens.startswith("---\n\n## Kestrel")
    assert [cut.section[0] for cut in cuts if "years" in cut.tokens] == ["Kestrel", "Osprey"]


def test_what_is_too_long_to_stay_whole_is_cut_under_its_header():
    wide = "| " + " | ".join(f"Column{n}" for n in range(40)) + " |\n" + "|---" * 40 + "|\n"
    for header in (HEADER, wide):
        cuts = cuts_of(f"{header}| a | 1 |\n| b | {PROSE * 30} |\n")
        assert sum(cut.tokens.count(PROSE.strip()) for cut in cuts) == 30
        assert all(cut.tokens.startswith(header[:100]) and len(cut.tokens) <= PASSAGE_TOKENS for cut in cuts)


def test_a_passage_has_the_page_on_which_it_starts_and_a_sentence_runs_over_a_pages_end():
    runs_over = "This line is long enough to have been wrapped at the end of\n\f\nits page. "
    cuts = cuts_of(f"\n\f\nOne.\n\f\n\n\f\n{runs_over}Four.\n\f\nFive.", page=3)
    assert [(cut.tokens.strip(), cut.page) for cut in cuts] == [
        ("One.", 4),
        (runs_over.strip(), 6),
        ("Four.", 7),
        ("Five.", 8),
    ]
    assert [(cut.tokens, cut.page) for cut in cuts_of("One.\n\f# Two", page=1)] == [("One.\n\f", 1), ("# Two", 2)]
    assert [cut.page for cut in cuts_of("One.\fTwo.")] == [None]


@pytest.mark.parametrize(
    "unit", ["|", "|\n", "a|\n-|\n", "# a\n", "```\n", "`", "[", "*a", " ", "\n", "\f", "a-", "<a b=", "_a ", "<!--\n"]
)
def test_cutting_and_analysing_take_time_in_proportion_to_the_text(unit):
    def seconds(size):
        text, started = unit * (size // len(unit)), time.process_time()
        assert cuts_of(text, page=1)
        lead_after(text), plain(text), ENGLISH.query(text)
        return time.process_time() - started

    assert seconds(80_000) < 0.05 + 32 * seconds(10_000)  # 64 times as long if it were quadratic


@pytest.mark.parametrize("vocab_size", [600, 65_536, 1 << 24])
def test_a_passages_record(vocab_size):
    origin = Origin("a/é", "1", "\n" * 9000, ["A", "B"], 3, "https://example.org", "About", 7)
    passage = PassageRecord(np.array([0, -1, vocab_size - 1]), np.array([0, 2]), origin)
    np.testing.assert_equal(decode_passage(encode_passage(passage, vocab_size), vocab_size)[:3], passage[:3])


def test_tokens_spell_their_text(model_folder):
    text = "Naïve  東京 🙂\n\tx = 'y'"
    vocabulary = {piece: token for token, piece in enumerate(["▁", "a", "▁x", *(f"<0x{n:02X}>" for n in range(256))])}
    pieces = Tokenizer(models.BPE(vocabulary | {"x": 259}, [("▁", "x")], byte_fallback=True))
    pieces.pre_tokenizer = pre_tokenizers.Metaspace()
    pieces.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    for tokenizer in (load_tokenizer(str(model_folder)), pieces):
        spellings = spellings_of(tokenizer, tokenizer.get_vocab_size())
        assert b"".join(spellings[token] for token in tokenizer.encode(text).ids).decode().lstrip() == text
