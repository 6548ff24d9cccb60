"""TeX's spellings of characters: accents, letters, signs, dashes and quotes."""

import re
import unicodedata


def _table(pairs: str) -> dict[str, str]:
    words = pairs.split()
    return {"\\" + name: text for name, text in zip(words[::2], words[1::2], strict=True)}


def _greek() -> dict[str, str]:
    names = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon"
    letters: dict[str, str] = {}
    for name in f"{names} phi chi psi omega".split():
        letter = unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}")
        for prefix in ("\\", "\\text", "\\var", "\\up"):
            letters |= {prefix + name: letter, prefix + name.title(): letter.upper()}
    return letters


ACCENTS = _table(
    "` \u0300 ' \u0301 ^ \u0302 ~ \u0303 = \u0304 u \u0306 . \u0307 \" \u0308 r \u030a H \u030b v \u030c "
    "d \u0323 c \u0327 k \u0328 b \u0331"
)

# These stand inside words, so the space after one only ends its name.
LETTERS = _table(
    "ss ß ae æ AE Æ oe œ OE Œ aa å AA Å o ø O Ø l ł L Ł i \u0131 j ȷ dh ð DH Ð dj đ DJ Đ th þ TH Þ ng ŋ "
    "textunderscore _ textbackslash \\ slash / textasciitilde ~ textasciicircum ^ textquotesingle ' "
    "textquoteright ' textquoteleft ' textquotedblleft “ textquotedblright ” textendash \u2013 textemdash — hyp -"
)

SIGNS = _greek() | _table(
    "% % & & $ $ # # _ _ { { } } S § P ¶ dag † ddag ‡ pounds £ euro € texteuro € textdollar $ copyright © "
    "textcopyright © textregistered ® texttrademark ™ textdegree ° degree ° circ ° textbullet • textbar | "
    'textless < textgreater > textquotedbl " guillemotleft « guillemotright » glqq „ grqq “ textperthousand ‰ '
    "dots ... ldots ... cdots ... textellipsis ... onedot . percent % TeX TeX LaTeX LaTeX LaTeXe LaTeX2e BibTeX BibTeX "
    "times \u00d7 texttimes \u00d7 pm ± textpm ± mp ∓ cdot · sim ~ approx ≈ simeq ≃ propto ∝ infty ∞ le ≤ leq ≤ "
    "ge ≥ geq ≥ ne ≠ neq ≠ ll ≪ gg ≫ lesssim ≲ gtrsim ≳ to → rightarrow → textrightarrow → leftarrow ← in ∈ ell \u2113"
)

_LIGATURES = {"---": "—", "--": "\u2013", "``": "“", "''": "”", "`": "'"}
_LIGATURE = re.compile("|".join(_LIGATURES))


def accented(accent: str, letter: str) -> str:
    """Puts an accent on a letter. Without a letter, the accent stands for itself, as the tilde does in an address."""
    if not letter:
        return "" if accent[1].isalpha() else accent[1]
    dotted = {"\u0131": "i", "ȷ": "j"}.get(letter, letter)
    return unicodedata.normalize("NFC", dotted + ACCENTS[accent])


def with_ligatures(text: str) -> str:
    return _LIGATURE.sub(lambda found: _LIGATURES[found[0]], text)
