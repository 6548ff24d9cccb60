"""Numbers, measurements and money. A measurement is given as written, without its conversion."""

import re

from gramtable_pipeline.sources.wikipedia.wikitext.marks import NOTE
from gramtable_pipeline.sources.wikipedia.wikitext.scripts import MINUS, superscript
from gramtable_pipeline.sources.wikipedia.wikitext.templates.call import Call, Renderer, first_of, named

_DASH, _TIMES = "\N{EN DASH}", "\N{MULTIPLICATION SIGN}"
_NUMBER = re.compile(rf"(?:[-+{MINUS}]|&minus;)?\.?[0-9][0-9,./+e-]*")
_UNGROUPED = re.compile(r"(-?)([1-9][0-9]{3,30})(\.[0-9]*)?")
_RANGES = {
    **dict.fromkeys(("-", _DASH, "&ndash;"), _DASH),
    **dict.fromkeys(("to", "to(-)"), " to "),
    **dict.fromkeys(("and", "and(-)", "&"), " and "),
    **dict.fromkeys(("x", "*", _TIMES), f" {_TIMES} "),
    **dict.fromkeys(("+/-", "±"), " ± "),
    **{word: f" {word} " for word in ("or", "by", "+")},
    ",": ", ",
}
_RANGE_WORDS = ("à", "et", "ou", "a", "y")
_UNITS = {
    "C": "°C",
    "F": "°F",
    "C-change": "°C",
    "F-change": "°F",
    "kmh": "km/h",
    "kph": "km/h",
    "um": "μm",
    "USgal": "US gal",
    "usgal": "US gal",
    "impgal": "imp gal",
    "oilbbl": "bbl",
    "MT": "t",
    "smi": "mi",
    "PD/km2": "per km²",
    "PD/sqkm": "per km²",
    "PD/sqmi": "per sq mi",
    "/km2": "per km²",
    "/sqmi": "per sq mi",
    "sqkm": "km²",
}
_UNIT_WORDS = {"acre": "acre", "LT": "long ton", "ST": "short ton", "carat": "carat", "tonne": "tonne"}
_SCALES = {"e3": "thousand", "e6": "million", "e9": "billion", "e12": "trillion"}
_SCALES |= {"k": "thousand", "M": "million", "G": "billion", "T": "trillion"}
_SCALED = re.compile(r"(e[369]|e12|[kMGT](?=oilbbl|cuft|USgal))(.+)")
_POWER = re.compile(r"(?:(?<=m)|(?<=ft)|(?<=mi)|(?<=in)|(?<=/s))[23]\b")
_AREA_OR_VOLUME = re.compile(r"^(sq|cu)(?=mi|ft|in|yd|m\b|nmi)")
_CURRENCIES = {"us$": "US$", "usd": "US$", "a$": "A$", "aud": "A$", "cad": "CA$", "nz$": "NZ$", "hk$": "HK$"}
_CURRENCIES |= {"gbp": "£", "£": "£", "eur": "€", "euro": "€", "€": "€", "jpy": "¥", "¥": "¥", "inr": "₹", "cny": "CN¥"}


def _grouped(number: str, call: Call) -> str:
    parts = call.english and _UNGROUPED.fullmatch(number)
    return f"{parts[1]}{int(parts[2]):,}{parts[3] or ''}" if parts else number


def _unit(code: str, plural: bool) -> str:
    if scaled := _SCALED.fullmatch(code):
        return f"{_SCALES[scaled[1]]} {_simple_unit(scaled[2], plural)}"
    return _simple_unit(code, plural)


def _simple_unit(code: str, plural: bool) -> str:
    if code in _UNIT_WORDS:
        return _UNIT_WORDS[code] + "s" * plural
    return _UNITS.get(code) or _AREA_OR_VOLUME.sub(r"\1 ", _POWER.sub(lambda power: superscript(power[0]), code))


def _measurement(call: Call) -> str:
    """Numbers alternate with ranges or units, as in 5|to|9|km|mi or 6|ft|2|in|m. The rest is about converting."""
    text = ""
    for number, word in zip(call.values[::2], call.values[1::2], strict=False):
        if not _NUMBER.fullmatch(number) or not word:
            break
        unit = _RANGES.get(word) or f" {_unit(word, number != '1' and call['adj'] != 'on')} "
        text += _grouped(number, call).replace("+", " ") + unit
    return text.strip()


def _value(call: Call) -> str:
    """Renders a number with its unit. An uncertainty may follow the number."""
    number = call[1] + (call[2] if call[2].startswith("(") else f" ± {call[2]}" if call[2] and not call[3] else "")
    unit, per = call["u"] or call["ul"], call["up"] or call["upl"]
    text = call["p"] + number + (call["e"] and _power_of_ten(call["e"])) + call["s"]
    return f"{text} {_unit(unit, True)}{per and '/' + per}".strip()


def _quantity(call: Call) -> str:
    """Renders a number and its units, each of which an exponent may follow, as in 3|m|2|s|-1."""
    text = _grouped(call[1], call) + (call["e"] and _power_of_ten(call["e"]))
    for place, value in enumerate(call.values[1:]):
        is_exponent = place % 2 and call.values[place] not in _RANGE_WORDS and re.fullmatch(rf"[-{MINUS}]?\d", value)
        text += superscript(value) if is_exponent else value and f" {value}"
    return text


def _power_of_ten(exponent: str) -> str:
    return f"{_TIMES}10{superscript(exponent)}"


def _fraction(call: Call) -> str:
    if call[3]:
        return f"{call[1]} {call[2]}/{call[3]}"
    fraction = f"{call[1]}/{call[2]}" if call[2] else f"1/{call[1]}"
    return call[1] and NOTE + fraction  # the mark parts it from a whole number before the template


def _height(call: Call) -> str:
    return " ".join(f"{call[unit]} {unit}" for unit in ("m", "cm", "ft", "in") if call[unit])


RENDERERS: dict[str, Renderer] = {
    **named("convert|cvt", _measurement),
    **named("formatnum:|formatnum|number|num", lambda call: _grouped(call[1], call)),
    **named("frac|fraction|sfrac", _fraction),
    **named("e|x10^", lambda call: call[1] and _power_of_ten(call[1])),
    **named("|".join(_CURRENCIES), lambda call: _CURRENCIES[call.name] + _grouped(call[1], call)),
    **named("railgauge|track gauge", first_of(1)),
    **named("unité|nombre|nb|unidad", _quantity),
    "10^": lambda call: call[1] and f"10{superscript(call[1])}",
    "val": _value,
    "height": _height,
}
