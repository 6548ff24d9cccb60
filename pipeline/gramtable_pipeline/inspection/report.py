"""One HTML page about a table, with no script and nothing to fetch."""

from contextlib import closing
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from gramtable.output.wording import basis_of_gain, printable
from gramtable.phrases.reader import PhraseReader
from gramtable.storage.generation import read_manifest
from gramtable.storage.locations import Location
from gramtable.storage.reader import Resources
from gramtable.storage.sizes import format_size
from gramtable_pipeline.inspection import caching, findability, phrases, plots
from gramtable_pipeline.inspection.summary import facts_of, sizes_of
from gramtable_pipeline.writing.files import write_file
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.held_out import HOW_TO_HOLD_OUT
from gramtable_schemas.manifest import Manifest

_NAMES_SHOWN = 20
_KEPT = ("documents", "bytes", "tokens", "held_out")


def write_report(table: Path | Manifest, out: Location, name: str) -> None:
    """Takes a table's folder. For rows or states the manifest will do."""
    manifest = table if isinstance(table, Manifest) else read_manifest(table)
    if isinstance(table, Manifest) or manifest.kind != "phrases":
        content = _of_any_table(manifest, [])
    else:
        with closing(PhraseReader(table, Resources(0))) as reader:
            content = _of_any_table(reader.manifest, reader.generation.calibrations()) | _of_phrases(reader)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_file(out, _template().render(name=name, **content).encode())


def _of_any_table(manifest: Manifest, calibrations: list[Calibration]) -> dict[str, Any]:
    tallies = manifest.counts.get("ingest", {}) | manifest.counts.get("select", {})
    return {
        "manifest": manifest,
        "facts": facts_of(manifest),
        "dropped": {reason: count for reason, count in tallies.items() if reason not in _KEPT},
        "sizes": sizes_of(manifest),
        "calibrations": calibrations,
    }


def _of_phrases(reader: PhraseReader) -> dict[str, Any]:
    zipf, curves = phrases.zipf_of(reader), caching.curves_of(reader)
    return {
        "findability": reader.passages and findability.findability_of(reader.passages),
        "held_out_documents": reader.held_out_documents(),
        "zipf": zipf,
        "zipf_plot": plots.zipf_plot(zipf),
        "curves": curves,
        "hit_rate_plot": curves and plots.hit_rate_plot(curves),
        "by_order": phrases.by_order(reader),
        "names": {kind: phrases.most_frequent(reader, kind, _NAMES_SHOWN) for kind in ("entity", "term")},
    }


def _template() -> jinja2.Template:
    """Loads the report's template. Everything is escaped, and a corpus's invisible characters are spelled out."""
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters |= {"size": format_size, "number": "{:,}".format, "share": "{:.0%}".format}
    environment.filters |= {"seconds": "{:,.1f} s".format, "suggested": caching.suggested, "basis": basis_of_gain}
    environment.globals |= {
        "plots": plots,
        "wanted_hit_rate": caching.WANTED_HIT_RATE,
        "how_to_hold_out": HOW_TO_HOLD_OUT,
    }
    return environment.from_string(resources.files(__package__).joinpath("report.html.j2").read_text("utf-8"))
