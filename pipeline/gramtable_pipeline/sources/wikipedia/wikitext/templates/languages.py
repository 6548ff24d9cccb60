"""Words in other languages, and Wiktionary's ways of mentioning words."""

import re

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.templates.call import (
    Call,
    Renderer,
    first_of,
    joined_by,
    named,
    styled,
)

_NAMES: dict[str, str] = dict(
    re.findall(
        r"([a-z-]+)=([^,]+)",
        """af=Afrikaans, am=Amharic, ang=Old English, ar=Arabic, az=Azerbaijani, be=Belarusian, ber=Berber,
        bg=Bulgarian, bn=Bengali, bs=Bosnian, ca=Catalan, cs=Czech, cy=Welsh, da=Danish, de=German, el=Greek,
        en=English, enm=Middle English, es=Spanish, et=Estonian, eu=Basque, fa=Persian, fi=Finnish, fr=French,
        frm=Middle French, fro=Old French, fy=West Frisian, ga=Irish, gd=Scottish Gaelic, gem-pro=Proto-Germanic,
        gmh=Middle High German, goh=Old High German, got=Gothic, grc=Ancient Greek, grc-gre=Greek, he=Hebrew,
        hi=Hindi, hr=Croatian, hu=Hungarian, hy=Armenian, id=Indonesian, ine-pro=Proto-Indo-European, is=Icelandic,
        it=Italian, ja=Japanese, ka=Georgian, kk=Kazakh, ko=Korean, ku=Kurdish, la=Latin, lt=Lithuanian,
        lv=Latvian, mk=Macedonian, mn=Mongolian, ms=Malay, nl=Dutch, no=Norwegian, non=Old Norse, osx=Old Saxon,
        pa=Punjabi, pl=Polish, ps=Pashto, pt=Portuguese, ro=Romanian, ru=Russian, rus=Russian, sa=Sanskrit,
        sco=Scots, sk=Slovak, sl=Slovene, sq=Albanian, sr=Serbian, sv=Swedish, sw=Swahili, ta=Tamil, te=Telugu,
        th=Thai, tr=Turkish, uk=Ukrainian, ur=Urdu, uz=Uzbek, vi=Vietnamese, xno=Anglo-Norman, yi=Yiddish,
        zh=Chinese""",
    )
)
_RELATION = re.compile(r"(?:plural|(?:alternative|obsolete|archaic) (?:form|spelling)|(?:past|present) participle) of")


def _labelled(code: str, text: str, call: Call) -> str:
    language = call.english and call["label"] != "none" and _NAMES.get(code)
    return f"{language}: {text}" if language and text else text


def _in_language(call: Call) -> str:
    return _labelled(call.name.removeprefix("lang-"), call["text"] or call[1], call)


def _chinese(call: Call) -> str:
    characters = call["c"] or call["s"] or call["t"] or call[1]
    return call["p"] if not characters else characters if call["labels"] else _labelled("zh", characters, call)


def _japanese(call: Call) -> str:
    """Renders the English, the Japanese and its romanisation, any of which may be missing."""
    first, *others = [value for value in call.values[:3] if value] or [""]
    return f"{first} ({', '.join(others)})" if others else first


def _mention(word: str, gloss: str) -> str:
    return f"{word} (“{gloss}”)" if word and gloss else word


def _derivation(call: Call) -> str:
    return f"{_NAMES.get(call[2], GAP)} {_mention(call[4] or call[3], call['t'] or call[5])}".strip()


def _labels(labels: list[str]) -> str:
    text = ", ".join(filter(None, labels)).replace(", _,", "").replace(", or,", " or").replace(", and,", " and")
    return text and f"({text})"


def _relation(call: Call) -> str:
    return f"{call.name} {call[1] if call['lang'] else call[2] or call[1]}"


RENDERERS: dict[str, Renderer] = {
    **named("lang|rtl-lang|script|native name|wikt-lang|langue", styled("text", 2)),
    **named("transl|transliteration|tlit", first_of(3, 2)),
    **named("iast|nq|nastaliq|polytonic|hebrew|n-g|ngd|non-gloss definition|taxlink|vern", first_of(1)),
    **named("nihongo|nihongo3", _japanese),
    **named("zh|lang-zh", _chinese),
    **named("lit|lit.|literal translation", first_of(1, form="lit. &#39;{}&#39;")),
    **named("l|m|link|mention", lambda call: _mention(call[3] or call[2], call["t"] or call["gloss"] or call[4])),
    **named("der|inh|bor|derived|inherited|borrowed", _derivation),
    **named("context|cx|qualifier|qual|q|i|gloss|sense", lambda call: _labels(call.values)),
    **named("label|lb", lambda call: _labels(call.values[1:])),
    **named("w|lsj|wt", first_of(2, 1)),
    **named("usex|nihongo2", first_of(1)),
    "ux": first_of(2),
    "langx": lambda call: _labelled(call[1], call["text"] or call[2], call),
    "term": lambda call: _mention(call[2] or call[1], call[3]),
    "etyl": lambda call: _NAMES.get(call[1], ""),
    "linktext": joined_by(""),
}


def renderer_for(name: str) -> Renderer | None:
    """Finds the renderer of a family of templates that has one member for each language or grammatical relation."""
    if name.startswith("lang-"):
        return _in_language
    if name.startswith(("l/", "script/")):
        return first_of(1)
    return _relation if _RELATION.fullmatch(name) else None
