"""What differs from one wiki to another."""

from collections.abc import Mapping
from typing import NamedTuple

ARTICLE, FILE, CATEGORY = 0, 6, 14

_SUBJECTS = {
    "user": 2,
    "project": 4,
    "wikipedia": 4,
    "file": FILE,
    "image": FILE,
    "mediawiki": 8,
    "template": 10,
    "help": 12,
    "category": CATEGORY,
}
# These work on every wiki, whatever its language.
_CANONICAL = {"media": -2, "special": -1, "talk": 1, "wp": 4} | _SUBJECTS
_CANONICAL |= {f"{name} talk": number + 1 for name, number in _SUBJECTS.items()}


class Site(NamedTuple):
    namespaces: Mapping[str, int] = _CANONICAL
    english: bool = True  # the words and number formats that templates add are English

    def namespace_of(self, title: str) -> int:
        prefix, colon, _ = title.partition(":")
        return self.namespaces.get(normal_name(prefix), ARTICLE) if colon else ARTICLE


def site_with(namespaces: Mapping[str, int], language: str) -> Site:
    local = {normal_name(name): number for name, number in namespaces.items()}
    return Site(_CANONICAL | local, language.partition("-")[0] in ("", "en", "simple"))


def normal_name(name: str) -> str:
    return " ".join(name.replace("_", " ").lower().split())
