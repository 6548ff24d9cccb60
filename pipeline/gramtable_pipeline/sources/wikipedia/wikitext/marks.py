"""What one pass leaves for a later one. XML allows none of these characters, so no page needs them."""

import re

ANCHOR, ANCHOR_END = "\x01", "\x02"  # around the text of a link to an article
NOTE = "\x03"  # a footnote or a category: it goes without a trace, but must not join two words
BLOCK = "\x04"  # a picture or a box: a hole only if it interrupts a sentence
SOURCE = "\x05"  # before a citation or an external link: a list of these is not prose
SEAM = "\x06"  # keeps the apostrophes on its two sides from being read as one run
OPEN_TEMPLATE, OPEN_LINK = "\x07", "\x08"  # brackets that nothing closed

ANY_MARK = re.compile("[\x01-\x08]")
LINE_BREAK = "&#10;"  # one that ends no paragraph or list item

_AS_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "<>[]{}|='*_:!"}
_STARTS_ITEM = re.compile(r"^[#;-]", re.MULTILINE)


def literal(text: str) -> str:
    """Hides text from the passes that follow. Entities are decoded last."""
    return _STARTS_ITEM.sub(lambda found: f"&#{ord(found[0])};", text).translate(_AS_ENTITIES)
