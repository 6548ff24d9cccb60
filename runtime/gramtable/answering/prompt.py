"""Writes passages into a user's turn."""

import re
from collections.abc import Collection, Iterator, Sequence

from gramtable.retrieval.passages import Passage
from gramtable_schemas.markdown import Kind, blocks_of
from gramtable_schemas.markup import plain

INSTRUCTION = "Answer from the text above:\n"
_MARKDOWN_FILE = re.compile(r"\.(?:md|markdown|mdx)(?:#\w+)*\Z", re.IGNORECASE)
# The forms in which chat templates spell their special tokens.
_SPECIAL_START = re.compile(
    r"""<(?=[|\uff5c]|[\w/]{1,40}\|>|</?SYS>>)
    | <(?=/?(?:s|unk|pad|bos|eos|sop|think|tools?|(?:tool|extra|im|seed|SPECIAL|unused)[_:\d]\w*|[a-z]{1,9}_of_\w+)>)
    | \[(?=/?(?:INST|SYSTEM_PROMPT|THINK|ARGS|CALL_ID|gMASK|AVAILABLE_TOOLS|TOOL_\w+)\])""",
    re.VERBOSE,
)
_ROLE = re.compile(r"^([#* ]{0,8}(?:system|user|human|assistant|instruction|response))(?=:)", re.I | re.MULTILINE)


def opening_for(passages: Sequence[Passage], special_tokens: Collection[str]) -> str:
    """Returns what goes before the user's own text."""
    texts = ("\n".join(filter(None, (_heading(passage), _body(passage)))) for passage in passages)
    return as_text("\n\n".join(texts), special_tokens) + f"\n\n{INSTRUCTION}"


def _heading(passage: Passage) -> str:
    return " > ".join(dict.fromkeys(filter(None, (passage.title, *passage.section))))


def _body(passage: Passage) -> str:
    """Drops a Markdown file's escapes and links, which cost tokens and which a model would copy."""
    return "".join(_rendered(passage.text.encode())) if _MARKDOWN_FILE.search(passage.document) else passage.text


def _rendered(text: bytes) -> Iterator[str]:
    done = 0
    for code in (block for block in blocks_of(text) if block.kind is Kind.CODE):
        yield from (plain(text[done : code.start].decode()), text[code.start : code.stop].decode())
        done = code.stop
    yield plain(text[done:].decode())


def as_text(text: str, special_tokens: Collection[str]) -> str:
    """Puts a space into each special token and role marker, so that no template or tokenizer takes it for one."""
    text = _ROLE.sub(r"\1 ", _SPECIAL_START.sub(r"\g<0> ", text))
    for token in special_tokens:
        text = text.replace(token, f"{token[0]} {token[1:]}")
    return text
