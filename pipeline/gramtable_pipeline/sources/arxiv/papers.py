"""Which of some files are papers, and which only belong to one. Paths are POSIX, in a folder or in an archive."""

import posixpath
import re
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath
from typing import NamedTuple

from gramtable_pipeline.sources.arxiv.tex.inputs import Load, paths_for

SUFFIXES = (".tex", ".ltx", ".latex")
APPARATUS = "figures and other files of papers"

_NEVER_TEXT = re.compile(
    r".*\.(?:bib|bbl|bst|bbx|cbx|blg|bcf|run\.xml|sty|cls|clo|dtx|ins|fd|rtx|aux|toc|lof|lot|fls|fdb_latexmk|idx|ind"
    r"|ilg|glo|gls|nav|snm|spl|brf|synctex(?:\.gz)?|dvi|e?ps(?:\.gz)?|epsi|svg|png|jpe?g|gif|fig|tikz|pgf|drawio"
    r"|pdf_tex|eps_tex|pstex(?:_t)?|pygtex|pygstyle)",
    re.IGNORECASE,
)
_COMPANION = re.compile(
    r"(?:licen[cs]e|copying|00readme|makefile|latexmkrc|citation)(?:\.(?!jsonl|csv)\w+)?"
    r"|.*\.(?:log|out|cfg|def|dat|bak|\w+~)",
    re.IGNORECASE,
)
_WORD = re.compile(r"[\w-]+")
_FILE_ARGUMENT = re.compile(
    r"\\(?:include(?:graphics|pdf)|plot\w+|\w*fig\w*)\*?\s*+(?:\[[^][]*+\]\s*+)?\{([^{}]{1,300})"
)
_FIGURES = re.compile(r"(?:.*/)?(?:fig(?:ure)?s?|images?|imgs?|plots?|graphics)/[^/]*", re.IGNORECASE)
_COMMENT = re.compile(r"(?<!\\)%.*")
_CLASS = re.compile(r"\\document(?:class|style)\s*+(?:\[[^][]*+\]\s*+)?\{[^{}]{1,200}\}")
_OPENING_COMMAND = re.compile(r"\\(?!document(?:class|style)\s+\w)[A-Za-z]")
_PLAIN_TEX = re.compile(r"\\magnification|\\input +(?:harvmac|lanlmac|amstex|phyzzx|epsf)")
_MENTION = re.compile(
    r"\\(?:sub)?(?:import|inputfrom|includefrom)\*?\{([^{}]{0,300})\}\s*+\{([^{}]{1,300})\}"
    r"|(?:\\(?:input|include|subfile|subfileinclude|includestandalone|lstinputlisting|verbatiminput|pgfplotstableread"
    r"|csv[a-z]{1,30})|\btable)\s*+(?:\[[^][]*+\]\s*+)?\{([^{}]{1,300})\}"
    r"|\\input +([^\s{}\\]{1,300})"
)
_ARCHIVES = (
    r"(?:astro|hep|nucl|quant|acc|ao|atom|chem|plasm|math)-(?:ph|th|ex|lat)|cond-mat|gr-qc|math|cs|physics|nlin|q-bio"
    r"|q-alg|alg-geom|dg-ga|funct-an|chao-dyn|solv-int|patt-sol|adap-org|comp-gas|cmp-lg|mtrl-th|supr-con|bayes-an"
)
_ARXIV_NAME = re.compile(
    rf"(?:arXiv-)?(?:(\d\d[01]\d\.\d{{4,5}})|({_ARCHIVES})(\d{{7}}))(?:v\d+)?\.(?:gz|tar\.gz|tgz|tar|pdf)"
)


def paper_id_of(name: str) -> str:
    """Returns an ID such as 2301.00001 or hep-th/9901001, if a file is named as arXiv names its papers."""
    found = _ARXIV_NAME.fullmatch(PurePosixPath(name).name)
    return (found[1] or f"{found[2]}/{found[3]}") if found else ""


def starts_document(source: str) -> bool:
    """Tells whether a source begins as a TeX document does. Text that quotes a document has words of its own first."""
    code = _COMMENT.sub("", source).lstrip()
    return bool((_OPENING_COMMAND.match(code) and _CLASS.search(code)) or _PLAIN_TEX.match(code))


def is_source(path: str) -> bool:
    return path.lower().endswith(SUFFIXES)


def is_unnamed_source(path: str, head: bytes) -> bool:
    """Tells whether a file is a paper's main file, by its content.

    Early papers called their main file anything. Latin-1 is enough to tell, and never fails.
    """
    return not is_apparatus(path) and starts_document(head.decode("latin-1"))


def is_apparatus(path: str) -> bool:
    """Tells by its name whether a file in a paper's folder only supports the paper."""
    return is_never_text(path) or _COMPANION.fullmatch(posixpath.basename(path)) is not None


def is_pdf(path: str) -> bool:
    return path.lower().endswith(".pdf")


def is_never_text(path: str) -> bool:
    """Figures, and TeX's own working files."""
    return _NEVER_TEXT.fullmatch(path) is not None


class SortedFiles(NamedTuple):
    papers: list[str]  # main files; the sources that they pull in are in none of the lists
    apparatus: list[str]
    others: list[str]  # nothing to do with any paper


def sort_files(paths: Collection[str], sources: Iterable[str], load: Load) -> SortedFiles:
    """Sorts files into papers and what belongs to them.

    A fragment among the TeX `sources` is a paper where no whole document is in its folder or above it.
    """
    mentions: dict[str, list[str]] = {}
    documents = []
    # A PDF is a figure or the typeset paper if a source has its name, and may otherwise be any document.
    figures = set[str]()
    for path in sources:
        code = _COMMENT.sub("", source := load(path) or "")
        figures.update(map(_first_word, [path, *_FILE_ARGUMENT.findall(source)]))
        mentions[path] = [posixpath.join(*filter(None, names)) for names in _MENTION.findall(code)]
        if "\\begin{document}" in code or (mentions[path] and _CLASS.search(code)):
            documents.append(path)
    homes = _folders(documents)
    candidates = documents + [path for path in mentions if not _is_under(path, homes)]
    papers, pulled_in = _outermost(candidates, mentions, set(paths))
    homes = _folders(papers)
    files = SortedFiles(sorted(papers), [], [])
    for path in paths:
        if path in mentions and (path in papers or path in pulled_in):
            continue
        supports = _first_word(path) in figures or _FIGURES.fullmatch(path) if is_pdf(path) else is_apparatus(path)
        belongs = path in mentions or path in pulled_in or (supports and _is_under(path, homes))
        (files.apparatus if belongs else files.others).append(path)
    return files


def _first_word(path: str) -> str:
    return found[0] if (found := _WORD.search(posixpath.basename(path))) else ""


def _folders(paths: Iterable[str]) -> set[PurePosixPath]:
    return {PurePosixPath(path).parent for path in paths}


def _is_under(path: str, folders: set[PurePosixPath]) -> bool:
    return not folders.isdisjoint(PurePosixPath(path).parents)


def _outermost(candidates: list[str], mentions: dict[str, list[str]], known: set[str]) -> tuple[set[str], set[str]]:
    """Returns the candidates that no other pulls in, or one from each cycle; and all that those pull in."""

    def named_in(file: str, main: str) -> set[str]:
        home = posixpath.dirname(main)
        folder = posixpath.dirname(file)[len(home) :].lstrip("/")
        places = ([posixpath.join(home, path) for path in paths_for(name, folder)] for name in mentions.get(file, ()))
        return {found for paths in places if (found := next(filter(known.__contains__, paths), None))}

    inner = {path for main in candidates for path in named_in(main, main)}
    papers: set[str] = set()
    pulled_in: set[str] = set()
    for main in sorted(candidates, key=inner.__contains__):
        if main in pulled_in:
            continue
        waiting, seen = [main], {main}
        while waiting:
            found = named_in(waiting.pop(), main) - seen
            seen |= found
            waiting += found
        papers -= seen
        papers.add(main)
        pulled_in |= seen - {main}
    return papers, pulled_in
