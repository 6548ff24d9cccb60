import random
import re
from functools import partial

import pytest

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.article import article_of
from gramtable_pipeline.sources.wikipedia.wikitext.site import Site, site_with
from tests.support.growth import grows_linearly

GERMAN = site_with({"Datei": 6, "Kategorie": 14, "Hilfe": 12}, "de")


def text_of(wikitext, site=None):
    """With @ for each hole."""
    return article_of(wikitext, site or Site()).text.replace(GAP, "@")


@pytest.mark.parametrize(
    ("template", "shown"),
    [
        ("{{formatnum:27}}", "27"),
        ("{{nombre|300|sacs}}", "300 sacs"),
        ("{{unité|3|m|2}}, {{unité|3|à|5|km}}", "3 m², 3 à 5 km"),
        ("{{ FORMATNUM: 1234567.5 }}", "1,234,567.5"),
        ("{{convert|12|km|mi}}", "12 km"),
        ("{{Convert|1500|km2|sqmi|0|abbr=on}}", "1,500 km²"),
        ("{{cvt|5|to|9|C|F}}", "5 to 9 °C"),
        ("{{convert|6|ft|2|in|m}}", "6 ft 2 in"),
        ("{{convert|3|e6acre|km2}}", "3 million acres"),
        ("{{convert|40|m|0}}", "40 m"),
        ("{{val|6.02|e=23|u=mol}}", "6.02\N{MULTIPLICATION SIGN}10²³ mol"),
        ("{{frac|2|1|4}} or 2{{frac|4}}", "2 1/4 or 2 1/4"),
        ("{{US$|2 billion}}", "US$2 billion"),
        ("{{lang|fr|''[[mer|la mer]]''}}", "la mer"),
        ("{{lang-es|el río|links=no}}", "Spanish: el río"),
        ("{{nihongo|Kyoto|京都|Kyōto}}", "Kyoto (京都, Kyōto)"),
        ("{{birth date and age|1950|03|07}}", "March 7, 1950"),
        ("{{start date|1950|3|7|df=yes}}", "7 March 1950"),
        ("{{as of|2019|5|lc=y}}", "as of May 2019"),
        ("{{circa|1400}}", "c. 1400"),
        ("{{nowrap|1=a = b}}", "a = b"),
        ("{{nowrap|{{small|1=x=y}} too}}", "x=y too"),
        ('{{nowrap|<span class="a">so</span>}}', "so"),
        ("{{Template:Nowrap|[[a|b]]}}", "b"),
        ("1{{ndash}}2{{nbsp}}m", "1\N{EN DASH}2 m"),
        ("''Jaws''{{'s}}", "Jaws's"),
        ("{{USS|Otter|DE-210}}", "USS Otter"),
        ("{{Unheard of|a=[[b]]|{{c}}}}", "@"),
        ("{{convert|many}}", "@"),
        ("{{#if:a|b|c}}", "@"),
        ("{{{1|default}}}", "@"),
    ],
)
def test_templates_become_their_text_or_a_hole(template, shown):
    assert text_of(f"It is {template} here.") == f"It is {shown} here."


@pytest.mark.parametrize(
    "note",
    [
        '<ref name="a/b">{{cite web|title=Daily Bugle}}</ref>',
        "<REF name=a />",
        "<ref>one</ref> <ref>two }} ]]</ref >",
        "{{sfn|Ames|1990|p=4}}{{rp|7}}",
        "{{efn|An aside.<ref>x</ref>}}",
        "{{#tag:ref|An aside.|group=n}}",
        " {{Citation needed|date=May 2020}}",
        "[https://example.org/1]",
        "<!-- {{ <ref> -->",
    ],
)
def test_footnotes_leave_no_trace(note):
    assert text_of(f"The quay{note} was long{note}, and wet.{note}") == "The quay was long, and wet."


@pytest.mark.parametrize(
    ("wikitext", "text"),
    [
        ("It sank.<ref>x</ref>Nobody<ref name=a/>drowned.", "It sank. Nobody drowned."),
        ("東京<ref>x</ref>都", "東京都"),
        ("up{{x}}down", "up@down"),
        ("one<br/>two<div>three</div>", "one\ntwo\n\nthree"),
        ("10<sup>6</sup> of H<sub>2</sub>O, x<sup>n</sup>, 4<sup>th</sup>", "10⁶ of H2O, x^n, 4th"),
        ("Let <math>x</math> be <math>\\frac{{a}}{b}</math> now.", "Let x be @ now."),
        ("The sum\n:<math>a+b</math>\nis even.", "The sum @\n\nis even."),
        ("The keep [[File:K.png|9px]] stands.", "The keep @ stands."),
        ("Ely ({{IPAc-en|i}}) is a city.", "Ely @ is a city."),
        ("Ada ({{IPA|a}}; {{respell|AY}}; born 1815) wrote.", "Ada (@ born 1815) wrote."),
        ("Ely (a city; {{audio|e.ogg}}) is flat (<ref>x</ref>).", "Ely (a city @) is flat."),
        ("Ada ({{efn|x}}; born 1815) and Bo (<!-- ? -->) met.", "Ada (born 1815) and Bo @ met."),
        ("It is flat. {{coord|1|2}}", "It is flat."),
    ],
)
def test_holes_join_no_words_and_leave_no_debris(wikitext, text):
    assert text_of(wikitext) == text


@pytest.mark.parametrize(
    ("wikitext", "text"),
    [
        ("'''''Both''''' and ''Time'''s end", "Both and Time's end"),
        ("''{{lang|fr|''a''}}'' b", "a b"),
        ("A&nbsp;&amp; B&#233; AT&T &copy=1 &lt;b&gt; so&shy;ft", "A & Bé AT&T &copy=1 <b> soft"),
        (
            "Type <nowiki>[[a]] ''b'' {{c}}</nowiki> in List<int> if a < b.",
            "Type [[a]] ''b'' {{c}} in List<int> if a < b.",
        ),
        ("__NOTOC__See [http://example.org the [old] site].", "See the [old] site."),
        ("<poem>\nA line\n:another\n</poem>", "A line\nanother"),
        ("He said:{{quote|text=No.|author=X}}", "He said:\n\nNo."),
        ("A wrapped\n<!-- aside -->\nline.\n\n* one\n** two\nEnd.", "A wrapped line.\n\none\ntwo\n\nEnd."),
        ("-{zh-cn:计算机;zh-tw:電腦}-", "计算机"),
    ],
)
def test_formatting(wikitext, text):
    assert text_of(wikitext) == text


@pytest.mark.parametrize(
    "block",
    [
        "{{Infobox dam\n| name = [[Weir]]\n| map = {{map|{{x}}}}\n}}",
        "[[Image:W.jpg|thumb|200px|The [[east]] end, by [http://example.org Ames]]]",
        '{| class="wikitable"\n|-\n| a\nmore\n{|\n| b\n|}\nstill\n|}',
        ":{|\n! a\n|}",
        "{|\n| a\n{{end}}",
        "{{table start}}\n|-\n| a || b\n|}",
        "<table><tr><td>a<table><tr><td>b</td></tr></table>c</td></tr></table>",
        "<gallery>\nFile:A.jpg|A caption\n</gallery>",
        "<syntaxhighlight lang=c>\nint a[[2]];\n</syntaxhighlight>",
        "* {{cite book|title=Weirs}} A review.\n* [http://example.org Weirs] of Kent",
        "* French: {{t|fr|barrage}}\n* {{GBR}} (UK)",
        "[[Category:Weirs|A]]\n[[fr:Barrage]]\n{{DEFAULTSORT:Weir}}",
        "----",
    ],
)
def test_blocks_that_are_not_prose_go(block):
    assert text_of(f"{block}\nBefore.\n\n{block}\n\nAfter.\n{block}") == "Before.\n\nAfter."


def test_headings_stay_only_over_text():
    page = """Lead.
== Course ==
=== Map ===
{{map}}
=== Mouth === <!-- c -->
It is wide.
== Sources ==
It rises in a bog.
== Notes and references ==
=== Books ===
* Ames, A. (1990). ''Rivers''.
== Towns ==
* Ely"""
    assert text_of(page).split("\n\n") == [
        *("Lead.", "Course", "Mouth", "It is wide."),
        *("Sources", "It rises in a bog.", "Towns", "Ely"),
    ]


def test_anchors_are_those_of_articles_as_they_stand_in_the_text():
    article = article_of(
        "{{Infobox|[[Hidden]]}}[[File:A.jpg|[[Caption]]]]Two [[bus]]es left [[Ely, Kent|''Old''&nbsp;Ely]] for "
        "[[Alien: Earth]], [[wikt:go|going]] by [[:Category:Roads|road]] and [[:fr:Mer|sea]], [[#Top|above]] "
        "{{nowrap|[[Bath (city)|]]}}.<ref>[[Cited]]</ref>\n{|\n| [[Cell]]\n|}",
        Site(),
    )
    assert article.text == "Two buses left Old Ely for Alien: Earth, going by road and sea, above Bath."
    assert article.anchors == ("buses", "Old Ely", "Alien: Earth", "Bath")


def test_another_language_has_its_own_namespaces_and_gets_no_english():
    page = "[[datei:A|mini]][[Bild:B.JPG|9px]][[File:C]]Es sind {{formatnum:1234}} ({{lang-ru|да}}).[[Kategorie:D]]"
    assert text_of(page, GERMAN) == "Es sind 1234 (да)."


@pytest.mark.parametrize(
    "slip", ["{{cite web|url=x", "<ref>Bugle, p. 4", "[[File:A.jpg|thumb|A", "<gallery>\nA.jpg", "}}", "]]", "<!--a-->"]
)
def test_a_slip_costs_at_most_its_paragraph(slip):
    assert text_of(f"First. {slip}\n\nThen [[a|the]] {{{{nowrap|rest}}}}.<ref>x</ref>") == "First.\n\nThen the rest."


def test_nesting_past_the_limit_is_a_hole():
    def nested(depth):
        return text_of("So " + "{{nowrap|" * depth + "[[deep]]" + "}}" * depth + " it is.")

    assert nested(limits.MARKUP_DEPTH) == "So deep it is."
    assert nested(limits.MARKUP_DEPTH + 1) == "So @ it is."


PIECES = [
    *("{{", "}}", "{{a|", "{{nowrap|", "{{convert|1|", "{{lang|", "{{val|", "{{date|", "[[", "]]", "[[a|", "[[File:"),
    *("[//a ", "[", "]", "<ref>", "</ref>", "<ref ", "<!--", "-->", "<b ", "<sup>", "</sup>", "<poem>", "<math>"),
    *("\n{|", "\n|}", "\n==", "\n*", "\n", "'''", "''", "(", ")", ", ", " ", "|", "=", "-{", "&#", "__", "a", "1"),
    *("{{x}}", "<ref/>", "&#1;", "\x01"),
]


def test_hostile_pages_take_linear_time():
    def read(pieces, times):
        assert text_of("It begins well. " + "".join(piece * times for piece in pieces)).startswith("It begins well")

    for pieces in (*zip(PIECES), ("{{nowrap|a", "}}"), ("[[a|b", "]]")):
        assert grows_linearly(partial(read, pieces), 20_000), pieces


def test_any_jumble_gives_text_without_marks_that_holds_its_anchors():
    rng = random.Random(0)
    for _ in range(3000):
        page = "".join(rng.choices(PIECES, k=rng.randrange(20)))
        text, anchors = article_of(page, Site())
        assert not re.search("[\0-\x08]", text), page
        assert all(anchor in text and GAP not in anchor for anchor in anchors), page


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("It is{{nowrap| very far }}away, in {{lang|fr|la }}ville.", "It is very far away, in la ville."),
        ("It is {{small| so }} small, un{{em|1= tidy }}.", "It is so small, untidy."),
        ("See [http://example.org] for more. [http://example.org] It ends.", "See @ for more. It ends."),
        ("Ada ({{née}} Byron, {{aka}} A) {{sic|?|mesured}} {{CO2}}.", "Ada (née Byron, a.k.a. A) mesured CO2."),
    ],
)
def test_words_are_neither_joined_nor_lost(written, read):
    assert text_of(written) == read
