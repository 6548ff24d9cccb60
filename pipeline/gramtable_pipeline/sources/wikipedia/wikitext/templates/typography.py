"""Templates that stand for a character, or that style, link or list their arguments."""

from gramtable_pipeline.sources.wikipedia.wikitext.marks import ANCHOR, ANCHOR_END, LINE_BREAK
from gramtable_pipeline.sources.wikipedia.wikitext.scripts import superscript
from gramtable_pipeline.sources.wikipedia.wikitext.templates.call import (
    Call,
    Renderer,
    first_of,
    joined_by,
    named,
    styled,
)

_SPELLINGS = {
    "&nbsp;": "nbsp|sp|space|spaces|thinsp|hair space|hsp",
    "&ndash;": "ndash|en dash|endash|--",
    " &ndash; ": "snd|snds|spnd|sndash|spaced ndash|spaced en dash|dash",
    "&mdash;": "mdash|em dash|emdash|mdashb",
    " · ": "·|dot|middot",
    " • ": "•|bull",
    "&#39;": "'|`",
    "&#39;s": "'s",
    '&#39;"': "' \"|'\"",
    '"&#39;': "\" '|\"'",
    '"': '-"|"-',
    "&#124;": "!|pipe",
    "&#61;": "=",
    "&#91;": "!(",
    "&#93;": ")!",
    "&#58;": "colon",
    "-": "nbhyph|hyphen",
    ",": ",",
    "…": "...",
    " / ": "\\",
    "&times;": "times",
    "&minus;": "minus",
    "°": "deg",
    "π": "pi",
    "⇌": "eqm",
    "CO2": "co2",
    "H2O": "h2o",
    "a.k.a.": "aka|a.k.a.",
    LINE_BREAK: "br|break",
    "\n\n": "pb|paragraph break",
    "\n|}\n": "end|s-end|!)|end table",
}
SYMBOLS = {name: symbol for symbol, names in _SPELLINGS.items() for name in names.split("|")}

_ACCIDENTALS = {"flat": "♭", "b": "♭", "sharp": "♯", "#": "♯", "natural": "♮"}


def _anchored(text: str) -> str:
    return text and ANCHOR + text + ANCHOR_END


def _interlanguage_link(call: Call) -> str:
    """Renders a link to another language's article. Its older form begins with the language's code."""
    return _anchored(call["lt"] or call[2 if len(call[1]) <= 3 and call[1].islower() else 1])


def _ship(prefix: str, name: str, parts: str) -> str:
    """Renders a ship's name. `parts` chooses what shows: 2 is the name alone."""
    return _anchored(name if parts == "2" or not name else f"{prefix} {name}")


def _sic(call: Call) -> str:
    """Renders a quoted misspelling. A first argument of ? only asks editors to check the spelling."""
    return "".join(call.values[call[1] == "?" :]) or "&#91;sic&#93;"


RENDERERS: dict[str, Renderer] = {
    **named("nowrap|nobr|nobreak|no wrap|small|smaller|midsize|big|large|larger|huge|nobold|noitalic", styled(1)),
    **named("em|strong|var|mvar|math|code|mono|kbd|samp|tt|u|underline|not a typo", styled(1)),
    **named("sub|center|centre", first_of(1)),
    **named("sc|smallcaps|small caps|smallcaps all|aut|nocaps|abbr|abbrlink|tooltip", styled(1)),
    **named("vanchor|visible anchor|keypress|key press|proper name|as written|unicode|unsupported", first_of(1)),
    **named("citation needed span|cn span|cns|clarify span", styled("text", 1)),
    **named("color|colour|font color|resize|font", styled("text", 3, 2, 1)),
    **named("flag|flagu|flagcountry|flag country", first_of("name", 1)),
    **named("quote|blockquote|cquote|bquote|quotation", first_of("text", "quote", 1, form="\n\n{}\n\n")),
    **named("plainlist|plain list|flatlist|columns-list|collist", first_of(2, 1, form="\n{}\n")),
    **named("ubl|unbulleted list|bulleted list|ordered list", joined_by(LINE_BREAK)),
    **named("ill|interlanguage link|interlanguage link multi|illm", _interlanguage_link),
    **named("uss|hms|hmas|hmcs|ss|rms|mv|sms", lambda call: _ship(call.name.upper(), call[1], call[3])),
    **named("angbr|angle bracket|vr", first_of(1, form="⟨{}⟩")),
    **named("isbn|issn|oclc", lambda call: call[1] and f"{call.name.upper()} {call[1]}"),
    **named("chem|nts", joined_by("")),
    "hlist": joined_by(" · "),
    "sortname": lambda call: _anchored(f"{call[1]} {call[2]}".strip()),
    "sup": lambda call: superscript(call[1]),
    "music": lambda call: _ACCIDENTALS.get(call[1], ""),
    "ship": lambda call: _ship(call[1], call[2], call[4]),
    **named("née|nee", lambda call: f"née {call[1]}".strip()),
    "sic": _sic,
    "lc:": lambda call: call[1].lower(),
}
