"""Keeps what xberg would lose of an office file: an equation's place, a superscript, the title, a note's slide."""

import io
import re
import zipfile
from xml.etree import ElementTree

_PLACE, _TITLE = "\ue000", "\ue002"
_RUN = "<w:r><w:t>{}</w:t></w:r>"
_INLINE_EQUATION = re.compile(r"</m:oMath>(?!\s*(?:</m:oMathPara>|<m:oMath[ >]))")
_NOT_TEXT = re.compile(r"<w:(?:[biu]|[bi]Cs|highlight|d?strike|commentRange\w+|commentReference)(?: [^<>]*)?/>")
_TITLE_STYLE = re.compile(r'<w:pStyle w:val="Title"\s*/>.{0,2000}?</w:pPr>(?!</w:pPrChange>)', re.DOTALL)
_SUPERSCRIPT_STYLE = re.compile(r'style:name="([^"]+)"[^<>]*>\s*<[^<>]*style:text-position="(?:super|[1-9])')
_STYLED_NUMBER = re.compile(r'<text:span text:style-name="([^"]+)">([-\u2212]?\d+)</text:span>')
_RTF_SUPERSCRIPT = re.compile(rb"(\\super(?:\s*\\[a-z]+-?\d*){0,30}\s+)(-?\d+)(?=\s*[}\\])")
_HOISTED = re.compile(rf"((?>^\$\$.*\$\$\n\n)++)(.*{_PLACE}.*)?", re.MULTILINE)
_SLIDE_LINKS = re.compile(r"ppt/slides/_rels/slide(\d+)\.xml\.rels")
_MARKED_TITLE = re.compile(f"{_TITLE}(.*)")


def marked_package(package: zipfile.ZipFile) -> bytes | None:
    """Returns a Word or OpenDocument file with marks, and with no emphasis or comments. None if it needs no change."""
    name = next((name for name in ("word/document.xml", "content.xml") if name in package.namelist()), "")
    xml = package.read(name).decode(errors="surrogateescape") if name else ""
    if name == "content.xml":
        raised = set(_SUPERSCRIPT_STYLE.findall(xml))
        marked = _STYLED_NUMBER.sub(lambda found: f"^{found[2]}^" if found[1] in raised else found[0], xml)
    else:
        marked = _INLINE_EQUATION.sub(r"\g<0>" + _RUN.format(_PLACE), _NOT_TEXT.sub("", xml))
        marked = _TITLE_STYLE.sub(r"\g<0>" + _RUN.format(_TITLE), marked, count=1)
    if marked == xml:
        return None
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as copy:
        for part in (
            part
            for part in package.namelist()
            if part.endswith((".xml", ".rels", "mimetype")) and "/comments" not in part
        ):
            copy.writestr(part, marked.encode(errors="surrogateescape") if part == name else package.read(part))
    return buffer.getvalue()


def notes_by_slide(package: zipfile.ZipFile) -> dict[int, str]:
    """xberg gives the nth notes to the nth slide, though an earlier slide may have none."""
    notes, slides = {}, filter(None, map(_SLIDE_LINKS.fullmatch, package.namelist()))
    for number, slide in enumerate(sorted(slides, key=lambda slide: int(slide[1])), 1):
        if found := re.search(rb"notesSlides/\w+\.xml", package.read(slide[0])):
            shapes = ElementTree.fromstring(package.read(f"ppt/{found[0].decode()}")).iterfind(".//{*}sp")
            bodies = (shape for shape in shapes if shape.find(".//{*}ph[@type='body']") is not None)
            notes[number] = "\n".join("".join(own.itertext()) for body in bodies for own in body.iterfind(".//{*}p"))
    return notes


def marked_rtf(data: bytes) -> bytes:
    return _RTF_SUPERSCRIPT.sub(rb"\1^\2^", data) if data.startswith(b"{\\rtf") else data


def with_equations(markdown: str) -> str:
    """Puts the equations that xberg has set above a paragraph back into it."""

    def restored(found: re.Match[str]) -> str:
        equations, (first, *rest) = found[1].split("\n\n")[:-1], (found[2] or "").split(_PLACE)
        if not 0 < len(rest) <= len(equations):
            return found[0]
        inline = (f"\ue001{each[2:-2]}\ue001{text}" for each, text in zip(equations[-len(rest) :], rest, strict=True))
        return "\n\n".join([*equations[: -len(rest)], first + "".join(inline)])

    return _HOISTED.sub(restored, markdown).replace(_PLACE, "") if _PLACE in markdown else markdown


def title_in(text: str) -> tuple[str, str]:
    """Returns the marked title, if there is one, and the text without the mark."""
    found = _MARKED_TITLE.search(text)
    return found[1].strip() if found else "", text.replace(_TITLE, "")
