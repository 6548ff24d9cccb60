"""Reads and extends messages in OpenAI's shape."""

from collections.abc import Mapping, Sequence
from typing import Any

from gramtable_schemas.errors import Error

Message = Mapping[str, Any]

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")


def check_messages(messages: object) -> None:
    if not isinstance(messages, Sequence) or isinstance(messages, str | bytes) or not messages:
        raise Error('messages must be a list of at least one message, such as {"role": "user", "content": "Hello"}.')
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping) or message.get("role") not in _ROLES:
            raise Error(f"messages[{number}] needs a role, which is one of: {', '.join(_ROLES)}.")
        content = message.get("content")
        if not isinstance(content, str | None) and not (isinstance(content, list) and all(map(_is_part, content))):
            raise Error(f"messages[{number}].content must be text, or a list of parts that each have a type.")


def _is_part(part: object) -> bool:
    return (
        isinstance(part, Mapping) and "type" in part and (part["type"] != "text" or isinstance(part.get("text"), str))
    )


def text_of(message: Message) -> str:
    if isinstance(content := message.get("content"), list):
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def with_opening(message: Message, opening: str) -> Message:
    """Copies a message, and puts some text before its own. Engines put a line break between parts."""
    if isinstance(content := message["content"], list):
        return {**message, "content": [{"type": "text", "text": opening.removesuffix("\n")}, *content]}
    return {**message, "content": opening + content}
