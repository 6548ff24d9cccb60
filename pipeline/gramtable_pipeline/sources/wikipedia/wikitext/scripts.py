"""Raised and lowered text. Without its tags, ten to the sixth would read 106."""

import re

from gramtable_pipeline.sources.wikipedia.wikitext.marks import NOTE

MINUS = "\N{MINUS SIGN}"

_RAISED = str.maketrans(f"0123456789+-{MINUS}\N{EN DASH}", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻")
_LOWERED = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_EXPONENT = re.compile(f"[0-9+{MINUS}\N{EN DASH}-]*")
_ENDING = re.compile(r"st|nd|rd|th|[eè]?re?|[eè]?me|e|o|\W+")


def superscript(text: str) -> str:
    text = text.replace("&minus;", MINUS).strip()
    if _EXPONENT.fullmatch(text):
        return text.translate(_RAISED)
    if text.startswith(("[", "&#91;")):
        return NOTE
    return text if _ENDING.fullmatch(text) else f"^{text}"


def subscript(text: str) -> str:
    return text if "&" in text else text.translate(_LOWERED)
