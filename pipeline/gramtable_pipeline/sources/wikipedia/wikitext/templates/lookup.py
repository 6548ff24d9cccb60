"""From a template's name to its text, or to the kind of hole that it leaves."""

import re
from functools import lru_cache

from gramtable_pipeline.sources.document import GAP
from gramtable_pipeline.sources.wikipedia.wikitext.marks import BLOCK, NOTE, SEAM, SOURCE
from gramtable_pipeline.sources.wikipedia.wikitext.site import Site, normal_name
from gramtable_pipeline.sources.wikipedia.wikitext.templates import dates, languages, numbers, typography
from gramtable_pipeline.sources.wikipedia.wikitext.templates.call import Call, Renderer

_LONGEST_NAME = 100
_RENDERERS = dates.RENDERERS | languages.RENDERERS | numbers.RENDERERS | typography.RENDERERS
_PREFIX = re.compile(r"^(?:(?:safe)?subst|template): ?")
_UNSEEN = re.compile(
    r"""sfn\w*|efn(?:-\w+)?|r|rp|refn|ref|ref[ ]label|note|note[ ]label|notetag|[#]tag:ref|harv|harvp|harvcol
    |cn|fact|facts|citation[ ]?needed.*|.*[ ]needed|.*[ -]inline|.*\?|inflation[-/]fn|dead[ ]?link|link[ ]rot|cbignore
    |clarify|clarification|vague|dubious|disputed|who|whom|when|where|which|why|what|how|(?:by|according[ ]to)[ ]whom
    |(?:failed|needs)[ ]verification|not[ ]in[ ](?:citation|source).*|verify[ ].*|better[ ]source|unreliable[ ].*
    |full|specify|quantify|qualify[ ]evidence|or|original[ ]research|update[ ]after|dn|self-published.*
    |(?:subscription|registration)(?:[ ]required)?|\w\w\w?[ ]icon|in[ ]lang|anchors?|attention|nowrap[ ](?:begin|end)
    |(?:defaultsort|displaytitle):.*|use[ ].*[ ](?:dates|english)|short[ ]description|italic[ ]?title|pp-.*|toc.*
    |refnec|référence[ ]nécessaire|cita[ ]requerida|нет[ ]аи|източник|要出典|来源请求""",
    re.VERBOSE,
)
_CITATION = re.compile(r"v?cite[ -].*|citation|harvnb|official(?: website)?|rq?:.*|ouvrage|lien web|literatur|книга")
_BOX = re.compile(
    r".*box(?: .*)?|.*sidebar|main(?: article)?|see ?also|further|about|for|other ?uses.*|redirect|clear|-|flag ?icon"
)


def template_text(body: str, site: Site) -> str:
    head, _, arguments = body.partition("|")
    name, meaning = _meaning_of(head[:_LONGEST_NAME])
    if isinstance(meaning, str):
        return BLOCK if meaning == GAP and "\n" in body else meaning
    if name.endswith(":"):
        arguments = body[head.rfind(":") + 1 :]
    text = meaning(Call(name, arguments, site.english))
    return SEAM + text + SEAM if text.startswith("'") or text.endswith("'") else text or GAP


@lru_cache(maxsize=1 << 14)
def _meaning_of(head: str) -> tuple[str, str | Renderer]:
    """Returns a template's name, and its text or its renderer.

    A parser function, such as formatnum:, is named with its colon.
    """
    name = _PREFIX.sub("", normal_name(head))
    function = "".join(name.partition(":")[:2])
    if meaning := typography.SYMBOLS.get(name) or _RENDERERS.get(function) or languages.renderer_for(name):
        return function, meaning
    if _UNSEEN.fullmatch(name):
        return name, NOTE
    if _CITATION.fullmatch(name):
        return name, SOURCE + GAP
    return name, BLOCK if _BOX.fullmatch(name) else GAP
