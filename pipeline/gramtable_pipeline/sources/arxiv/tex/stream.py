"""The tokens still to be read, and the arguments among them."""

from collections.abc import Sequence
from itertools import islice

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.arxiv.tex.lexer import PAR, is_text, tokens_of

MOST_TOKENS = 4_000_000  # a long book has a tenth of this
_FREE_TOKENS = 200_000
_GROWTH = 20  # tokens that a paper may go through for each one in its files

TOO_DEEP = f"its braces nest deeper than the limit of {limits.MARKUP_DEPTH}"


class BadTex(Exception):
    """A paper that can't be read. The message is the reason."""


def _weight(tokens: Sequence[str]) -> int:
    """Counts tokens against the limit. A long run of text counts as several tokens."""
    return len(tokens) + sum(map(len, tokens)) // 32


class Stream:
    """A stack of the tokens still to be read.

    All work is on tokens that were pushed, so bounding those bounds time and memory.
    """

    def __init__(self) -> None:
        self._stack: list[str] = []
        self._pushed, self._allowed = 0, _FREE_TOKENS

    def __len__(self) -> int:
        return len(self._stack)

    def lexed(self, source: str) -> list[str]:
        """Lexes a file, and raises the bound on work. Call it once for a file, however often that is read."""
        tokens = list(islice(tokens_of(source), MOST_TOKENS + 1))
        self._allowed = min(MOST_TOKENS, self._allowed + _GROWTH * _weight(tokens))
        return tokens

    def charge(self, tokens: Sequence[str]) -> None:
        self._pushed += _weight(tokens)
        if self._pushed > self._allowed:
            raise BadTex(f"with its macros and inputs expanded, it passes the limit of {self._allowed:,} TeX tokens")

    def push(self, tokens: Sequence[str]) -> None:
        self.charge(tokens)
        self._stack += reversed(tokens)

    def pop(self) -> str:
        """Takes the next token, or an empty one at the end."""
        return self._stack.pop() if self._stack else ""

    def peek(self) -> str:
        return self._stack[-1] if self._stack else ""

    def skip_spaces(self) -> None:
        while self._stack and self._stack[-1][0].isspace():
            if rest := self._stack.pop().lstrip():
                self._stack.append(rest)

    def take(self, start: str) -> bool:
        """Passes over `start` if it is next, as a token or as the beginning of some text."""
        token = self.peek()
        if token != start and not (token.startswith(start) and is_text(token)):
            return False
        if rest := self._stack.pop()[len(start) :]:
            self._stack.append(rest)
        return True

    def single(self) -> str:
        """Takes the next command or character."""
        token = self.peek()
        return token[0] if token and is_text(token) and self.take(token[0]) else self.pop()

    def argument(self) -> list[str]:
        self.skip_spaces()
        if self.take("{"):
            return self.until("}")
        return [] if self.peek() in ("", "}", PAR) else [self.single()]

    def text_argument(self) -> str:
        return "".join(self.argument()).strip()

    def optional(self) -> list[str] | None:
        """Takes an optional argument, if one follows.

        A bracket that its paragraph or group does not close is only text.
        """
        passed = [self.pop()] if self.peek().isspace() else []
        if self.take("["):
            start = len(passed) + 1
            passed.append("[")
            while self.peek() not in ("", "}", PAR):
                if (token := self.pop()) == "]":
                    return passed[start:]
                passed += ["{", *self.until("}"), "}"] if token == "{" else [token]
        self.push(passed)
        return None

    def drop(self, arguments: str) -> None:
        """Passes over arguments, which are spelled as in `Command.dropped`."""
        for kind in arguments:
            if kind == "*":
                self.take("*")
            elif kind == "[":
                self.optional()
            else:
                self.argument()

    def until(self, closer: str) -> list[str]:
        """Takes the tokens before the next `closer` that is outside braces."""
        tokens: list[str] = []
        depth = 0
        while token := self.pop():
            if token == closer and depth <= 0:
                return tokens
            depth += (token == "{") - (token == "}")
            if depth >= limits.MARKUP_DEPTH:
                raise BadTex(TOO_DEEP)
            tokens.append(token)
        raise BadTex(f"an argument is never closed by {closer}")
