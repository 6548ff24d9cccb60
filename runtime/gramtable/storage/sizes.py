"""Sizes and counts as people give them."""

import re
from numbers import Integral

from gramtable_schemas.errors import Error

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_size(size: int | str, name: str) -> int:
    found = _SIZE.fullmatch(str(size))
    if not found:
        raise Error(f"{name}={size!r} is not a size. Give a number of bytes, or text such as '256MiB' or '2GB'.")
    number, prefix, binary = found.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise Error(f"{name} must be a whole number above 0, not {value!r}.")


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"
