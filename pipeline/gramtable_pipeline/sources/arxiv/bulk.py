"""How arXiv's bulk download names its papers, and what it holds for those that are a single file."""

import re
from pathlib import PurePath

from gramtable_pipeline.sources.arxiv import papers
from gramtable_pipeline.sources.containers.content import Content
from gramtable_pipeline.sources.document import Malformed, Record, Skipped

_ARCHIVES = (
    r"(?:astro|hep|nucl|quant|acc|ao|atom|chem|plasm|math)-(?:ph|th|ex|lat)|cond-mat|gr-qc|math|cs|physics|nlin|q-bio"
    r"|q-alg|alg-geom|dg-ga|funct-an|chao-dyn|solv-int|patt-sol|adap-org|comp-gas|cmp-lg|mtrl-th|supr-con|bayes-an"
)
_NAME = re.compile(
    rf"(?:arXiv-)?(?:(\d\d[01]\d\.\d{{4,5}})|({_ARCHIVES})(\d{{7}}))(?:v\d+)?\.(?:gz|tar\.gz|tgz|tar|pdf)"
)
_NOT_SOURCE = (b"%PDF-", b"%!PS", b"<!DOCTYPE", b"<html", b"<HTML")
_COMMAND = re.compile(r"\\[a-z]{3}")


def paper_id_of(name: str) -> str:
    """Returns an ID such as 2301.00001 or hep-th/9901001, if a file is named as arXiv names its papers."""
    found = _NAME.fullmatch(PurePath(name).name)
    return (found[1] or f"{found[2]}/{found[3]}") if found else ""


def is_unnamed_source(name: str, member: Content) -> bool:
    """Tells whether a member is a paper's main file, by its content.

    Early papers called their main file anything. Latin-1 is enough to tell, and never fails.
    """
    return not papers.is_apparatus(name) and papers.starts_document(member.head.decode("latin-1"))


def read_single_file(member: Content, paper_id: str, position: str) -> Record:
    if member.head.lstrip().startswith(b"%auto-ignore"):
        return Skipped("withdrawn papers")
    is_rendered = member.head.lstrip().startswith(_NOT_SOURCE)
    if not (is_rendered or member.compression or member.opening):
        return Malformed(position, "it is not gzip, tar, PDF or text")
    if is_rendered or not _COMMAND.search(member.opening):
        return Skipped("papers without TeX source")
    return papers.read_paper("paper", {"paper": papers.source_of(member)}.get, paper_id, position)
