"""One use of a template."""

from collections.abc import Callable

from gramtable_pipeline.sources.document import GAP


class Call:
    def __init__(self, name: str, arguments: str, english: bool) -> None:
        self.name, self.english = name, english
        self.named: dict[str, str] = {}
        numbered: dict[int, str] = {}
        self._padded: dict[int | str, str] = {}
        position = 0
        for argument in arguments.split("|") if arguments else ():
            key, equals, value = argument.partition("=")
            if not equals or "<" in key or "//" in key:  # that sign belongs to a tag or a URL
                position += 1
                numbered[position], self._padded[position] = argument.strip(), argument
            elif (key := key.strip()).isdecimal() and len(key) < 3:
                numbered[int(key)] = value.strip()
            else:
                self.named[key.lower()] = value.strip()
        self.values = [numbered.get(number + 1, "") for number in range(max(numbered, default=0))]

    def __getitem__(self, key: int | str) -> str:
        """Returns an argument, or an empty one if it is not given. They are numbered from 1, as in wikitext."""
        if isinstance(key, str):
            return self.named.get(key, "")
        return self.values[key - 1] if key <= len(self.values) else ""

    def spaced(self, key: int | str) -> str:
        """Returns an argument with the spaces around it, if it is unnamed.

        A wiki shows those, and they may be all that parts two words.
        """
        padded = self._padded.get(key, "")
        return " " * padded.startswith(" ") + self[key] + " " * padded.endswith(" ")


Renderer = Callable[[Call], str]  # an empty result, for a call that it can't make sense of, becomes a hole


def first_of(*keys: int | str, form: str = "{}") -> Renderer:
    """Shows the first of these arguments that is given."""
    return lambda call: next((form.format(call[key]) for key in keys if call[key]), GAP)


def styled(*keys: int | str) -> Renderer:
    """Makes a renderer like `first_of`, for a template that only wraps a piece of the running text."""
    return lambda call: next((call.spaced(key) for key in keys if call[key]), GAP)


def joined_by(separator: str) -> Renderer:
    return lambda call: separator.join(filter(None, call.values))


def named(names: str, renderer: Renderer) -> dict[str, Renderer]:
    return dict.fromkeys(names.split("|"), renderer)
