"""The tokens that a state is of, and those that may follow it."""

from tokenizers import Tokenizer

from gramtable.answering.prompt import INSTRUCTION, as_text, opening_for
from gramtable.pretrained.tokenizer import plain_tokenizer, special_texts, start_tokens
from gramtable.retrieval.passages import Passage
from gramtable_schemas.states import StateFormat


class Prompter:
    """Writes a first turn as `table.ground` and the model's chat template do: the opening, a passage, the question."""

    def __init__(self, definition: str, state_format: StateFormat) -> None:
        self.format, self._plain = state_format, plain_tokenizer(definition)
        self._special = special_texts(self._plain.get_added_tokens_decoder())
        self._templated: Tokenizer = plain_tokenizer(definition)
        self._templated.encode_special_tokens = False

    def text_of(self, passage: Passage) -> str:
        """Returns a passage as the model reads it, with the blank line after it."""
        return opening_for([passage], self._special).removesuffix(INSTRUCTION)

    def opening(self) -> tuple[int, ...]:
        return self._with_template(self.format.opening)

    def first(self, text: str) -> tuple[int, ...]:
        """Tokenizes a text at the start of a prompt."""
        if self.format.opening:
            return self._with_template(self.format.opening + as_text(text, self._special))
        return (*start_tokens(self._plain), *self.later(text))

    def later(self, text: str) -> tuple[int, ...]:
        text = as_text(text, self._special) if self.format.opening else text
        return tuple(self._plain.encode(text, add_special_tokens=False).ids)

    def stored(self, passage: Passage) -> tuple[int, ...]:
        """Returns the tokens of a passage's state. A chat's goes on to the instruction, which most often follows."""
        return self.first(self.text_of(passage) + INSTRUCTION * bool(self.format.opening))

    def question(self, text: str) -> tuple[int, ...]:
        if self.format.opening:
            return self._with_template(INSTRUCTION + as_text(text, self._special) + self.format.closing)
        return self.later(text)

    def _with_template(self, text: str) -> tuple[int, ...]:
        return tuple(self._templated.encode(text, add_special_tokens=False).ids)
