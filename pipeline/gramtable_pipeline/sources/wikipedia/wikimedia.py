"""Wikimedia's articles as JSON: the dumps of its search index, and the records of Wikimedia Enterprise."""

from collections.abc import Mapping
from typing import Any

from gramtable_pipeline.sources.document import Document, Malformed, Record, Skipped
from gramtable_pipeline.sources.documents.confined import Unconverted, converted
from gramtable_pipeline.sources.documents.converters import html_text
from gramtable_pipeline.sources.records.layouts import Layout
from gramtable_pipeline.sources.records.nested import prose_of, values_at
from gramtable_pipeline.sources.wikipedia.wikitext.article import article_of
from gramtable_pipeline.sources.wikipedia.wikitext.site import ARTICLE, CATEGORY, site_with


def is_article(fields: Mapping[str, Any], layout: Layout) -> bool:
    return bool(layout.wikimedia) and bool(
        _indexed(fields) or _at(fields, "article_body.wikitext", "article_body.html")
    )


def article_in(fields: Mapping[str, Any], layout: Layout, labelled: Document) -> Record | None:
    """Reads a record as an article, if it is one. `labelled` has the ID and the URL that any record would get."""
    if len(fields) == 1 and isinstance(fields.get("index"), dict) and "_id" in fields["index"]:
        return Skipped("commands of a search index")
    if not is_article(fields, layout):
        return None
    if fields.get("namespace") not in (ARTICLE, None) and _at(fields, "namespace.identifier") != str(ARTICLE):
        return Skipped("pages that are not articles")
    article = labelled._replace(title=_at(fields, "title", "name"))
    if own := _at(fields, "page_id", "identifier"):
        article = article._replace(id=own, file="", position="")
    if wikitext := _at(fields, "article_body.wikitext"):
        local = {_at(fields, "categories.name").partition(":")[0] or "category": CATEGORY}
        text, names = article_of(wikitext, site_with(local, _at(fields, "in_language.identifier")))
        return article._replace(text=text, names=names)
    try:
        return article._replace(text=_indexed(fields) or converted(html_text, _at(fields, "article_body.html")).text)
    except Unconverted as error:
        return Malformed(f"article {article.id}{article.position}", str(error))


def _indexed(fields: Mapping[str, Any]) -> str:
    """Returns the search index's plain text, in which the wiki has expanded the templates."""
    return prose_of(fields.get("text")) if isinstance(fields.get("namespace"), int) else ""


def _at(fields: Mapping[str, Any], *paths: str) -> str:
    values = (value for path in paths for value in values_at(fields, tuple(path.split("."))))
    return next((str(value) for value in values if isinstance(value, str | int) and value != ""), "")
