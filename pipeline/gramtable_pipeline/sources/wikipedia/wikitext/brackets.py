"""Pairs the brackets of templates and links, and replaces each pair, the innermost first."""

import re

from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.links import link_text
from gramtable_pipeline.sources.wikipedia.wikitext.marks import BLOCK, OPEN_LINK, OPEN_TEMPLATE
from gramtable_pipeline.sources.wikipedia.wikitext.site import Site
from gramtable_pipeline.sources.wikipedia.wikitext.templates.lookup import template_text

# A pair with no brackets inside is one token, which most are. Of three closing brackets, the first ends an
# external link in a caption; of three closing braces, the last ends a parameter or a table.
_TOKEN = re.compile(
    r"""( \[\[ (?: [^][{}\n]++ \]\] | (?!\[) )
        | \{\{ (?: [^][{}]++ \}\} )?
        | \]\] (?! \] (?!\]) )
        | \}\} (?: \} (?!\}) )? )""",
    re.VERBOSE,
)
# Where these should have ended is a guess: with the paragraph, the file's line, or the link's target.
_UNCLOSED_TEMPLATE = re.compile(rf"{OPEN_TEMPLATE}.*(?>\n(?![\n=]).*)*+")
_UNCLOSED_LINK = re.compile(rf"{OPEN_LINK}(?:[^\n:|{OPEN_LINK} ]*+:.*|[^\n|{OPEN_LINK}]*+\|)?")


def resolve_brackets(text: str, site: Site) -> str:
    pieces = _TOKEN.split(text)
    output = pieces[:1]
    opened: list[int] = []  # where each open bracket's mark is in the output
    open_templates = 0
    for token, following in zip(pieces[1::2], pieces[2::2], strict=True):
        if token in ("[[", "{{"):
            opened.append(len(output))
            open_templates += token == "{{"
            output += (OPEN_LINK if token == "[[" else OPEN_TEMPLATE, following)
            continue
        if token[0] == "[":
            replacement = link_text(token[2:-2], site)
        elif token[0] == "{":
            replacement = template_text(token[2:-2], site)
        elif token[0] == "}" and open_templates:
            while output[start := opened.pop()] != OPEN_TEMPLATE:
                pass
            open_templates -= 1
            replacement = template_text(_take_body(output, start, len(opened)), site)
        elif token[0] == "]" and opened and output[opened[-1]] == OPEN_LINK:
            replacement = link_text(_take_body(output, opened.pop(), len(opened)), site)
        else:
            replacement = BLOCK
        output += (_inert(replacement) if opened else replacement, following)
    return _UNCLOSED_LINK.sub(GAP, _UNCLOSED_TEMPLATE.sub(GAP, "".join(output)))


def _take_body(output: list[str], start: int, depth: int) -> str:
    """Takes a pair's content off the output.

    Each level copies what is inside it, so the limit on depth bounds the work.
    """
    body = "".join(output[start + 1 :]) if depth < limits.MARKUP_DEPTH else GAP
    del output[start:]
    return body


def _inert(text: str) -> str:
    """Escapes text so that it neither divides nor names the arguments of what is around it."""
    return text.replace("|", "&#124;").replace("=", "&#61;")
