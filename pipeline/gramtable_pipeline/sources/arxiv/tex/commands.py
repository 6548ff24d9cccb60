"""What well-known commands and environments leave in the text."""

import re
from typing import NamedTuple

from gramtable_pipeline.sources.document import GAP

BREAK = "\u2029"  # between paragraphs
# A GAP with a paragraph to itself is layout, and goes. This one stands for part of the argument, and stays.
LASTING_GAP = "\ufdef"

HEADINGS = ("\\part", "\\chapter", "\\section", "\\subsection", "\\subsubsection", "\\paragraph", "\\subparagraph")

# Commands of common packages that set out their arguments as text.
PRELUDE = r"""
\newcommand\enquote[1]{``#1''}\let\say\enquote
\newcommand\SI[3][]{#2 #3}\newcommand\SIrange[4][]{#2 to #3 #4}\newcommand\numrange[3][]{#2 to #3}
\newcommand\replaced[3][]{#2}\newcommand\IEEEPARstart[2]{#1#2}\newcommand\lettrine[3][]{#2#3}
\newcommand\nicefrac[2]{#1/#2}\newcommand\eg{e.g.}\newcommand\ie{i.e.}\newcommand\etal{et al.}
\def\bye{\end{document}}
"""


class Command(NamedTuple):
    """What a command leaves, and which of its arguments are dropped.

    An argument that is text, like that of `\\emph`, is not listed: it stays where it is and is read on.
    """

    dropped: str  # its arguments: * for a star, [ for an optional one, { for a required one
    leaves: str = ""


def _each(names: str, dropped: str, leaves: str = "") -> dict[str, Command]:
    return {"\\" + name: Command(dropped, leaves) for name in names.split()}


_STYLES = {
    **_each(
        "emph textbf textit textsl textsc texttt textrm textsf textup textmd textnormal text underline uline ul hl "
        "mbox hbox fbox textsuperscript textsubscript MakeUppercase MakeLowercase uppercase lowercase mathrm mathbf "
        "mathit mathcal mathbb mathsf mathtt bm boldsymbol ensuremath url nolinkurl path centerline "
        "em it bf sl sc tt rm sf cal itshape bfseries slshape scshape upshape mdseries ttfamily rmfamily sffamily "
        "normalfont boldmath unboldmath tiny scriptsize footnotesize small normalsize large Large LARGE huge Huge "
        "selectfont centering raggedright raggedleft noindent indent protect relax sloppy fussy allowbreak nobreak "
        "leavevmode ignorespaces unskip begingroup endgroup bgroup egroup makeatletter makeatother long global outer "
        "protected expandafter noexpand phantomsection flushbottom raggedbottom frenchspacing onehalfspacing "
        "doublespacing singlespacing linenumbers nolinenumbers qed qedhere strut null",
        "",
    ),
    **_each("num si unit lstinline added footnotemark nopagebreak nolinebreak", "["),
    **_each("textcolor color colorbox href foreignlanguage", "[{"),
    **_each("texorpdfstring hyperlink hypertarget scalebox rotatebox raisebox fontfamily", "{"),
    **_each("fontsize resizebox", "*{{"),
    **_each("hyperref makebox framebox", "[["),
    **_each("parbox", "[[[{", " "),
}
_SPACES = {
    **_each(", ; : > quad qquad space enspace enskip thinspace nobreakspace hfill hfil newline break and", "", " "),
    **_each("\\ linebreak pagebreak", "*[", " "),
    **_each("hspace vspace", "*{", " "),
    **_each("- / ! @ xspace", ""),
    "\\ ": Command("", " "),
    **_each("begin{center} begin{flushleft} begin{flushright} begin{quote} begin{quotation}", "", BREAK),
    **_each(
        "par newpage clearpage cleardoublepage smallskip medskip bigskip vfill maketitle tableofcontents appendix "
        "listoffigures listoftables frontmatter mainmatter backmatter acknowledgments acknowledgements onecolumn",
        "",
        BREAK,
    ),
}
_NO_PART_OF_THE_TEXT = {
    **_each(
        "footnote footnotetext endnote thanks label index glossary nocite marginpar todo phantom vphantom hphantom "
        "footcite deleted pagestyle thispagestyle pagenumbering bibliographystyle stepcounter refstepcounter "
        "selectlanguage linespread theoremstyle graphicspath hypersetup includeonly hyphenation",
        "*[{",
    ),
    **_each("setlength addtolength setcounter addtocounter numberwithin markboth", "{{"),
    **_each("addcontentsline definecolor", "{{{"),
    **_each(
        "author authors affil affiliation altaffiliation address institute institution email emailAdd date keywords "
        "pacs subjclass ccsdesc orcid shorttitle shortauthors titlerunning authorrunning icmltitlerunning "
        "icmlkeywords preprint journal received accepted bibliography",
        "*[{",
        BREAK,
    ),
    **_each("altaffiltext icmlauthor icmlaffiliation icmlcorrespondingauthor", "{{", BREAK),
    **_each("printbibliography", "[", BREAK),
}
_HOLES = {
    **_each("caption sout st includegraphics lstinputlisting verbatiminput", "*[{", GAP),
    **_each("captionof inputminted rule", "*[{{", GAP),
    **_each("ifthenelse iftoggle IfFileExists", "{{{", GAP),
}
_COMMANDS = _STYLES | _SPACES | _NO_PART_OF_THE_TEXT | _HOLES
_REFERENCE = re.compile(
    r"\\(?:(?:paren|text|auto|short|online|super|full|new)?cite(?:[tpnA]|al[tp]|author|year|yearpar|[tp]alias)?"
    r"|(?:eq|page|auto|name|sub|c|v)?ref)",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:\b[^\W\d_]{1,30}[,.]? ){10}")

# Environments that hold no running text. Any other one is read as paragraphs.
_ENVIRONMENTS = (
    ("comment|filecontents|CCSXML", " "),
    (r"\w*bibliography|references|biblist|\w*keywords?|\w*biography\w*|icmlauthorlist|affiliations", BREAK),
    (
        r"equations?|\w*eqnarray\w*|(?:fl|x|xx)?align(?:at|ed)?|gather(?:ed)?|multline|displaymath|dmath"
        r"|empheq|split|cases|array|[pbvBV]?matrix|tikzcd|CD|prooftree|mathpar"
        r"|\w*verbatim|lstlisting|minted|alltt|(?:python|py)?code",
        f" {LASTING_GAP} ",
    ),
    (
        r"\w*(?:figure|table|picture)|\w*tabular\w?|(?:long)?tabu|\w*tblr|tabbing|algorithm\w*|listing|axis|forest"
        r"|circuitikz|quantikz|overpic|fmffile|tcblisting",
        f" {GAP} ",
    ),
)
_DROPPED = [(re.compile(rf"\\begin\{{(?!restatable)(?:{names})\*?\}}", re.I), hole) for names, hole in _ENVIRONMENTS]
_WITHOUT_ARGUMENTS = re.compile(
    r"\\begin\{(?:proof|theorem|thm|lemma|lem|corollary|cor|proposition|prop|definition|defn|remark|example|claim"
    r"|tiny|scriptsize|footnotesize|small|large|em|it|bf|sloppypar|verse|acknowledge?ments?)\*?\}",
    re.IGNORECASE,
)


def command_named(name: str) -> Command | None:
    return _COMMANDS.get(name) or (Command("*[[{", GAP) if _REFERENCE.fullmatch(name) else None)


def opens_with_text(opener: str) -> bool:
    """Tells whether braces straight after this token hold text, and not a width or a setting."""
    return _WITHOUT_ARGUMENTS.fullmatch(opener) is not None


def left_by_environment(opener: str) -> str | None:
    """Returns what stands for the environment that this token begins, or None if it is to be read."""
    return next((hole for pattern, hole in _DROPPED if pattern.fullmatch(opener)), None)


def reads_as_prose(argument: str) -> bool:
    """Tells whether an argument holds a sentence.

    An unknown command's argument may be a key or a setting, or whole paragraphs marked as revised.
    """
    return _SENTENCE.search(argument) is not None
