import pytest

from gramtable_pipeline.sources.arxiv.tex.abstract import clean_abstract
from gramtable_pipeline.sources.arxiv.tex.converter import convert
from gramtable_pipeline.sources.arxiv.tex.stream import BadTex
from tests.support.growth import grows_linearly


def text_of(body, preamble="", **files):
    """A gap is shown as @."""
    main = f"\\documentclass{{article}}\n{preamble}\n\\begin{{document}}\n{body}\n\\end{{document}}\nAfterthought."
    files = {name.replace("_", "."): text for name, text in files.items()}
    return convert("main.tex", {"main.tex": main, **files}.get)[1].replace("\ufffc", "@")


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("  We study tidal\nlocking.\n", "We study tidal locking."),
        (
            r"Schr\"odinger, Erd\H{o}s, {\'E}cole, na\"\i ve, \v Cech, Bj\o rn",
            "Schrödinger, Erdős, École, naïve, Čech, Bjørn",
        ),
        (r"in \emph{shallow} and {\it deep} seas (\textbf{\textsc{Tide}})", "in shallow and deep seas (Tide)"),
        (r"40\% of R\&D, or 5% of all", "40% of R&D, or 5% of all"),
        (r"the \emph{bound} $\alpha_{i} < 2^{-n}$ holds", r"the bound $\alpha_{i} < 2^{-n}$ holds"),
        (r"it costs $5 \emph{or} $10, and $x$", "it costs $5 or $10, and $x$"),
        (r"\emph{at} z~2, ~5 stars in Fig.~3 use 52~MB", "at z~2, ~5 stars in Fig. 3 use 52 MB"),
        (r"\emph{mass} M_{CDM} for h in {1, 2}", "mass M_{CDM} for h in {1, 2}"),
        (r"as shown in \cite[p. 2]{key} and \sys{} too", "as shown in @ and @ too"),
        (r"so \[ x = y \] and $$z$$ hold", "so @ and @ hold"),
        (
            r"see \url{https://a.example/~me/x--y} or \href{https://b.example}{this}",
            "see https://a.example/~me/x--y or this",
        ),
        ("long-\nterm, short-\nand K-\npi", "long-term, short- and K- pi"),
        (r"``quoted'' \alpha-rays", "“quoted” \u03b1-rays"),
    ],
)
def test_abstracts(written, read):
    assert clean_abstract(written).replace("\ufffc", "@") == read


def test_an_abstract_without_tex_is_only_folded():
    text = "About ~5% of {a, b} cost $3 -- or $4; R&D at T~300 K, x_1 and 'so' on #1."
    assert clean_abstract(text.replace(" of ", "\n  of\t")) == text


@pytest.mark.parametrize("unit", ["$1 ", "\\[", "\\(", "\\a{", "\\cite[", "``", "\\begin{equation}", "{"])
def test_a_hostile_abstract_takes_linear_time(unit):
    assert grows_linearly(lambda times: clean_abstract("\\x " + unit * times), 30_000)


@pytest.mark.parametrize(
    ("body", "read"),
    [
        (r"\begin{proof}[A]{\bf Step one} holds.\end{proof}\begin{small}{So.}\end{small}", "Step one holds.\n\nSo."),
        ("It saves 40\\% of the time. % private\nNext.", "It saves 40% of the time. Next."),
        ("affine-%\n  invariant\n% note\nmaps%\n\nNew \\\\% note\nline", "affine-invariant maps\n\nNew line"),
        ("Hard\nwrapped.\n  \n\nSecond.", "Hard wrapped.\n\nSecond."),
        (r"\section*[short]{The \emph{Sea}}\label{s}It is wet.", "The Sea\n\nIt is wet."),
        (
            r"G\"{o}del, Mart\'\i n, \c Ca, Stra\ss e, ({\em un}usual) ``so''---yes",
            "Gödel, Martín, Ça, Straße, (unusual) “so”—yes",
        ),
        (r"The pier\footnote{See {the} \cite{g}.} was rebuilt.", "The pier was rebuilt."),
        (r"As in~\citep[see][p.~2]{a}, \cite{b} and Table~\ref{t}.", "As in @ and Table @."),
        (r"The mill \obscure[x]{key}{other} stood.", "The mill @ stood."),
        (
            r"\revised{It is a whole sentence of ten or more plain words in a row.}",
            "@It is a whole sentence of ten or more plain words in a row.@",
        ),
        ("Let $a_{i}<\n\\beta$ and \\(b''\\) cost \\$5.", "Let $a_{i}< \\beta$ and $b''$ cost $5."),
        ("A lone $ sign\n\nNext.", "A lone @\n\nNext."),
        (r"so\[x\]and $$y$$ or \begin{align*}a&=b\end{align*} hold", "so @ and @ or @ hold"),
        ("We have\n\n\\begin{equation}x\\end{equation}\n\nwhere", "We have\n\n@\n\nwhere"),
        (r"A \begin{figure*}[t]\caption{Cap}\end{figure*} B", "A @ B"),
        ("A.\n\n\\begin{table}\\begin{tabular}{l}x\\end{tabular}\\end{table}\n\nB.", "A.\n\nB."),
        (r"A.\begin{thebibliography}{9}\bibitem{a} Book\end{thebibliography}", "A."),
        (r"\begin{itemize}[nosep]\item One \item[Two:] more\end{itemize}", "One\n\nTwo: more"),
        (r"\begin{theorem}[Name]It holds.\end{theorem}", "It holds."),
        (r"Use \verb|50% {\x}--| or \url{http://a.example/%20~b#c}.", r"Use 50% {\x}-- or http://a.example/%20~b#c."),
        ("Run\\begin{verbatim}\n% { \\end{document}\n\\end{verbatim}now.", "Run @ now."),
        ("A \\begin{comment}\nhidden {\n\\end{comment} B", "A B"),
        (r"A \iffalse no \ifx a\relax no\fi no \else yes \fi B $p \iff q$", r"A yes B $p \iff q$"),
        (r"\textcolor{red}{Red} \href{http://a.example}{link} \SI{3}{km}\vspace*{1em}\vskip 2mm", "Red link 3 km @"),
        (r"\author{A. Name\thanks{x}}\date{\today}\maketitle Text.", "Text."),
    ],
)
def test_markup(body, read):
    assert text_of(body) == read


@pytest.mark.parametrize(
    ("preamble", "body", "read"),
    [
        (r"\newcommand{\sys}{Tide}", r"\sys{} and \sys\ and \sys are \sys.", "Tide and Tide and Tide are Tide."),
        (r"\newcommand*\pair[2][salt]{#1 and #2}", r"\pair{sea}, \pair[air]{sky}", "salt and sea, air and sky"),
        (r"\def\both#1#2{#2 #1}\let\also=\both", r"\also{one}{two}", "two one"),
        (r"\newcommand\x{old}\renewcommand\x{new}\providecommand\x{no}", r"\x", "new"),
        (r"\newcommand{\remark}[1]{}", r"A\remark{private} B", "A B"),
        (r"\def\R{\mathbb{R}}\def\on#1{\in#1}", r"$x\on A\R^n$", r"$x\in A\mathbb{R}^n$"),
        (r"\def\a{\ensuremath{\alpha}\xspace}", r"\a and $2\a$", r"$\alpha$ and $2\alpha$"),
        (r"\def\k{\ifmmode m\else text\fi}", r"\k{} $\k$", "text $m$"),
        (r"\def\be{\begin{equation}}\def\ee{\end{equation}}\def\e{\ee}", r"A \be x \e B", "A @ B"),
        (r"\def\bal#1\eal{\begin{align}#1\end{align}}", r"A \bal x \eal B", "A @ B"),
        (r"\newenvironment{eq}{\[}{\]}", r"A \begin{eq}x\end{eq} B", "A @ B"),
        (r"\lstnewenvironment{shell}{}{}", r"A \begin{shell}$ ls {\end{shell} B", "A @ B"),
        (r"\newif\iflong\longtrue", r"\iflong Long\else Short\fi", "Long"),
        (r"\def\blind{1}", r"\if1\blind A\fi\ifnum\blind>1 B\fi\ifdefined\none C\fi", "A"),
        (r"\let\old\cite\renewcommand\cite[1]{\old{#1}}", r"See \cite{a}.", "See @."),
        (r"\renewcommand\section{\@startsection{section}{1}}", r"\section{A}B", "A\n\nB"),
        (r"\def\odd#1{\csname x#1\endcsname}", r"A \odd{y} B", "A @ B"),
        ("", r"A \begin{tikzpicture}\def\x{\x}\x\end{tikzpicture} B", "A @ B"),
    ],
)
def test_macros(preamble, body, read):
    assert text_of(body, preamble) == read


def test_the_title_and_abstract_are_kept_even_from_the_preamble():
    source = (
        r"From: a mail header \documentclass{x}\title[T]{On \sys\\ Tides\thanks{Grant}}\def\sys{Big}\setup{a=b} stray"
        r"\begin{abstract}Short.\end{abstract}\begin{document}Body.\end{document}"
    )
    assert convert("a", {"a": source}.get) == ("On Big Tides", "On Big Tides\n\nShort.\n\nBody.")


def test_every_kind_of_input():
    body = r"\input{a} \input b \include{\name} \subfile{d} \import{sub/}{e} \input{a.tex} \input{missing} end"
    files = {
        "a_tex": "A",
        "b_tex": "B\n\\endinput\nnotes",
        "c_tex": "C",
        "d_tex": r"\documentclass[main]{subfiles}\begin{document}D\end{document}",
        "sub/e_tex": r"E \input{f}",
        "sub/f_tex": "F",
    }
    assert text_of(body, r"\def\name{c}", **files).split() == [*"ABCDEFA", "@", "end"]


def test_a_style_file_gives_its_new_commands_only():
    style = r"\newcommand\sys{Tide}\renewcommand\emph[1]{}\AtEnd{\def\sys{no}} words"
    assert text_of(r"\emph{\sys}", r"\usepackage[x]{url, own}", own_sty=style) == "Tide"


DOUBLING = r"\def\a{ha}" + "".join(rf"\def\{'a' * (n + 1)}{{\{'a' * n}\{'a' * n}}}" for n in range(1, 50))
HOSTILE = {
    "recursive": (r"\def\a{\a}\a", "limit"),
    "mutual": (r"\def\a{x\b}\def\b{y\a}\a", "limit"),
    "exponential": (DOUBLING + "\\" + "a" * 50, "limit"),
    "growing": (r"\def\a#1{\a{#1#1}}\a{" + "x" * 1000 + "}", "limit"),
    "argument": (r"\footnote{open", "never closed"),
    "cycle": (r"\input{main}", "inputs itself"),
}


@pytest.mark.parametrize(("body", "reason"), HOSTILE.values(), ids=HOSTILE)
def test_hostile_input_is_refused(body, reason):
    with pytest.raises(BadTex, match=reason):
        text_of(body)


@pytest.mark.parametrize(
    ("unit", "times", "reason"),
    [
        ("{", 50_000, "nest deeper"),
        (r"\footnote{", 50_000, "nest deeper"),
        (r"\item[", 16_000, "limit"),
        (r"\begin{figure}", 50_000, "never closed"),
        (r"\begin{verbatim}", 50_000, "never closed"),
        (r"\iffalse", 50_000, "never closed"),
    ],
)
def test_a_hostile_repetition_is_refused_in_linear_time(unit, times, reason):
    assert grows_linearly(lambda size: test_hostile_input_is_refused(unit * size, reason), times)


def test_inputs_that_multiply_are_refused():
    files = {f"f{n}_tex": rf"\input{{f{n + 1}}}" * 2 for n in range(40)}
    with pytest.raises(BadTex, match="limit"):
        text_of(r"\input{f0}", **files)


def test_many_comment_lines_take_linear_time():
    assert text_of("A\n" + "% note\n" * 200_000 + "B") == "A B"
