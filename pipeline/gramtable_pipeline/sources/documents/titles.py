"""What a text says of itself: its front matter, and the heading that it opens with."""

import re
import tomllib
from contextlib import suppress
from typing import Any

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources.redaction import label
from gramtable_schemas.markup import plain_line

_FRONT_MATTER = re.compile(r"---\n(?=[\w-]+:)(?P<fields>.*?\n)(?:---|\.\.\.)(?:\n+|\Z)", re.DOTALL)
# Between rules, a comment could be a heading and a key a speaker, so every line must pass for YAML.
_COMMENTED_FRONT_MATTER = re.compile(
    r"""\s*+(?P<hidden><!--\s*+)?---[ \t]*\n
    (?P<fields>(?>[ \t]*+(?:\#.*)?\n)*+["']?[a-z_][\w .-]*+["']?:.*\n
        (?>(?:[\#\] \t].*|-[ ].*|["']?\w[\w .-]*+["']?:.*|)\n)*+)
    (?:---|\.\.\.)[ \t]*(?(hidden)\s*-->)(?:\n+|\Z)""",
    re.VERBOSE,
)
_TOML_FRONT_MATTER = re.compile(
    r"""\s*+\+\+\+[ \t]*\n(?P<fields>(?>[ \t]*+(?:#[^\n]*)?\n)*+(?=[\w"'.-]+ *=|\[).*?\n)\+\+\+[ \t]*(?:\n+|\Z)""",
    re.DOTALL,
)
_FIELD = re.compile(r"""^(title|description|url)(?::| *=) *["']?(.*)""", re.MULTILINE)
_HEADING = re.compile(
    r"(?>\s*+<!--(?s:.*?)-->)*+\s*+(?:#[ \t]+(?P<hashed>.*)|(?:={3,}\s*\n)?(?P<underlined>.{1,300})\n={3,}[ \t]*$)",
    re.MULTILINE,
)
_CLOSING_HASHES = re.compile(r" #+\Z")
_CODE_OR_TEX = re.compile(r"""`[^`]*`|(?P<tex>(?<!\\)\$[^\s$`][^$`]*(?<![\s\\])\$(?!\d)|\\["'^~](?=\{|[A-Za-z]))""")
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def plain_title(title: str, config: IngestConfig) -> str:
    """Takes Markdown out of a title, and leaves its TeX. It redacts first, since a pattern may match the markup."""
    if not title or plain_line(title) == title:
        return title
    escaped = _CODE_OR_TEX.sub(
        lambda found: _PUNCTUATION.sub(r"\\\g<0>", found[0]) if found["tex"] else found[0], label(title, config.redact)
    )
    return plain_line(escaped)


def opening_heading(text: str, config: IngestConfig) -> str:
    found = _HEADING.match(text)
    return _CLOSING_HASHES.sub("", plain_title(found["hashed"] or found["underlined"] or "", config)) if found else ""


def front_matter_of(text: str, config: IngestConfig, is_yaml: bool = False) -> tuple[dict[str, str], str]:
    """Returns the title, description and URL in a text's front matter, if it has them, and the rest of the text."""
    forms = (_FRONT_MATTER,) if is_yaml else (_FRONT_MATTER, _TOML_FRONT_MATTER, _COMMENTED_FRONT_MATTER)
    if not (front := next(filter(None, (form.match(text) for form in forms)), None)):
        return {}, text
    # Much front matter is not valid, as when a title holds a colon, so a field's own line stands in.
    fields = {name: re.sub(r"""["']\Z""", "", line.strip()) for name, line in _FIELD.findall(front["fields"])[::-1]}
    if fields and isinstance(parsed := _parsed(front["fields"], front.re is _TOML_FRONT_MATTER), dict):
        fields = {
            name: parsed[name] if isinstance(parsed[name], str) else fields[name] for name in fields if name in parsed
        }
    fields |= {name: plain_title(fields[name], config) for name in fields if name != "url"}
    return fields, text[front.end() :]


def _parsed(fields: str, is_toml: bool) -> Any:
    with suppress(ValueError, OverflowError, RecursionError, ModuleNotFoundError):  # the base install has no PyYAML
        if is_toml:
            return tomllib.loads(fields)
        import yaml  # type: ignore[import-untyped]

        with suppress(yaml.YAMLError):
            return yaml.load(fields, yaml.BaseLoader)  # which makes only strings, lists and dicts
    return None
