"""Dates. What depends on the day of reading, such as an age, is left out."""

from gramtable_pipeline.sources.wikipedia.wikitext.templates.call import Call, Renderer, first_of, named

_MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_MONTHS = {str(number): name for number, name in enumerate(_MONTH_NAMES, 1)}
_DASH = "\N{EN DASH}"


def _written(year: str, month: str, day: str, day_first: bool) -> str:
    month, day = _MONTHS.get(month.lstrip("0"), month), day.lstrip("0")
    if not month or not day:
        return f"{month} {year}".strip()
    return f"{day} {month} {year}" if day_first else f"{month} {day}, {year}"


def _date(call: Call) -> str:
    if not call.english:
        return ""
    return _written(call[1], call[2], call[3], call["df"].lower().startswith("y"))


def _reformatted(call: Call) -> str:
    """Renders a date in one argument, or else in three: the year first in English, the day first in French."""
    if not call.english:
        return " ".join(call.values[:3])
    parts = call.values[:3] if call[1].isdecimal() and call[3] else call[1].split("-")
    if len(parts) != 3 or len(parts[0]) != 4:
        return call[1]
    return _written(parts[0], parts[1], parts[2], call.name == "date" and call[2].lower() != "mdy")


def _as_of(call: Call) -> str:
    if call["alt"] or not call[1]:
        return call["alt"]
    words = "" if call["bare"] else "Since" if call["since"] else "As of"
    date = _written(call[1], call[2], call[3], call["df"].lower() != "us")
    return " ".join(filter(None, (words.lower() if call["lc"] else words, call["pre"], date))) + call["post"]


def _old_style(call: Call) -> str:
    return call[3] and f"{call[1]} &#91;O.S. {call[3]}&#93; {call[2]}"


def _abbreviated(abbreviation: str) -> Renderer:
    return lambda call: f"{abbreviation} {_DASH.join(filter(None, call.values[:2]))}".strip()


RENDERERS: dict[str, Renderer] = {
    **named("birth date|birth date and age|bda|dob|death date|death date and age|dda|film date", _date),
    **named("start date|start date and age|end date|birthdate|deathdate", _date),
    **named("birth year and age|death year and age|birth-date|death-date|start-date|end-date", first_of(1)),
    **named("date|dts|format date", _reformatted),
    **named("as of|asof", _as_of),
    **named("circa|c.|ca|ca.", _abbreviated("c.")),
    **named("floruit|fl.|fl", _abbreviated("fl.")),
    **named("reign|r.", _abbreviated("r.")),
    **named("bc|bce|ce", lambda call: f"{call[1]} {call.name.upper()}".strip()),
    "oldstyledate": _old_style,
}
