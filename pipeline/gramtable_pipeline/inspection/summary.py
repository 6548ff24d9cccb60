"""What a table holds, as `inspect` and the commands that write one print it."""

import math
from contextlib import closing
from pathlib import Path
from typing import Any

from gramtable.output.wording import basis_of_gain, columns, describe, perplexity_change, printable
from gramtable.storage.generation import Generation
from gramtable.storage.sizes import format_size
from gramtable_schemas.calibration import Calibration
from gramtable_schemas.held_out import how_to_give_text
from gramtable_schemas.manifest import Manifest

HOLDS_CORPUS = "The table holds its whole corpus. To leave that out, build with --set recall.enabled=false."
EMBEDDED_TOKENS_PER_SECOND = (6000, 2400)  # by one core, with bfloat16 instructions and without
VECTOR_BYTES = 870  # of a passage, with its code

Summary = tuple[dict[str, Any], str]  # a table's figures, and the same as text
_Rows = list[tuple[str, str]]


def summarize(table: Path, name: str | None = None) -> Summary:
    with closing(Generation(table)) as generation:
        return summary_of(generation.manifest, generation.calibrations(), name or str(table))


def summary_of(manifest: Manifest, calibrations: list[Calibration], name: str) -> Summary:
    sizes = sizes_of(manifest)
    figures = {
        "format_version": manifest.format_version,
        "kind": manifest.kind,
        "generation": manifest.generation,
        "is_early": manifest.is_early,
        "model": manifest.tokenizer and manifest.tokenizer.model,
        "entries": manifest.entries,
        "vectors": manifest.counts.get("embed", {}).get("vectors", 0),
        "encoder": manifest.encoder,
        "bytes": sizes,
        "counts": manifest.counts,
        "settings": manifest.settings,
        "seconds": manifest.seconds,
        "calibrations": [{"model": found.model, **found.figures} for found in calibrations],
    }
    rows = [("table", f"{name} ({manifest.kind}, format {manifest.format_version}, {manifest.generation})")]
    rows += facts_of(manifest)
    parts = ", ".join(f"{part} {format_size(size)}" for part, size in sizes.items())
    rows.append(("size", f"{format_size(sum(sizes.values()))} ({parts})"))
    if manifest.is_early:
        rows.append(("unfinished", "It can be used, but its build has more to add. If that has stopped, run it again."))
    for found in calibrations:
        change = perplexity_change(found.figures)
        rows.append(("calibrated", f"{found.model}: perplexity on the calibration text {change}"))
        rows += [("", sentence) for sentence in basis_of_gain(found.figures)]
    if manifest.index and not calibrations and not (manifest.is_early or manifest.states):
        remedy = "" if "held_out" in manifest.files else f". {how_to_give_text(name)}"
        rows.append(("calibrated", f"for no model{remedy}"))
    return figures, columns([(label, printable(value)) for label, value in rows])


def sizes_of(manifest: Manifest) -> dict[str, int]:
    return {part: sum(file.size for file in files) for part, files in manifest.parts().items()}


def facts_of(manifest: Manifest) -> _Rows:
    rows = [("tokenizer", manifest.tokenizer.model)] if manifest.tokenizer else []
    if "ingest" in manifest.counts:
        rows += [("read", describe(manifest.counts["ingest"])), ("counted", describe(manifest.counts["select"]))]
    return rows + _phrases(manifest) + _matrix(manifest) + _states(manifest)


def _phrases(manifest: Manifest) -> _Rows:
    if not manifest.index:
        return []
    ranking, row = manifest.counts["rank"], manifest.rows
    passages = manifest.counts.get("passages", {}).get("passages")
    vectors = (
        f"{manifest.counts['embed']['vectors']:,} of {row.dim} {row.dtype}, by {manifest.encoder}" if row else "none"
    )
    return [
        ("phrases", f"{manifest.entries:,}, of 1 to {manifest.index.longest} tokens"),
        ("kinds", describe(ranking["by_kind"])),
        ("vectors", vectors),
        ("passages", f"{passages:,}" + f". {HOLDS_CORPUS}" * (not manifest.states) if passages else "none"),
        *([("search", _search(manifest))] if passages else ()),
    ]


def _search(manifest: Manifest) -> str:
    if not (retrieval := manifest.retrieval):
        return "by words, indexed again at each opening until you run gramtable upgrade"
    words = f"by words, stemmed for {', '.join(retrieval.languages)}"
    if retrieval.vectors:
        return f"{words}, and by meaning, with {retrieval.encoder}"
    counts = manifest.counts["passages"]
    tokens = counts.get("tokens") or manifest.counts["select"]["tokens"]
    minutes = dict.fromkeys(f"{math.ceil(tokens / 60 / rate):,}" for rate in EMBEDDED_TOKENS_PER_SECOND)
    cost = f"{' to '.join(minutes)} min of one CPU core and {format_size(counts['passages'] * VECTOR_BYTES)}"
    return f"{words}. To search by meaning too, build with --set recall.vectors=true: with MiniLM that takes {cost}."


def _matrix(manifest: Manifest) -> _Rows:
    if not manifest.matrix or not (row := manifest.rows):
        return []
    scales = f", with {row.scales} scale{'s' * (row.scales > 1)}" * bool(row.scales)
    rows = [("matrix", manifest.matrix.name), ("rows", f"{manifest.entries:,} of {row.dim} {row.dtype}{scales}")]
    if not (profile := manifest.counts.get("profile")):
        return [*rows, ("profile", "none")]
    share = profile["hot_lookups"] / profile["lookups"]
    touched = f"{profile['rows_touched']:,} rows touched; the first {profile['hot_rows']:,} take {share:.1%} of lookups"
    rows.append(("profile", touched))
    for order, found in profile["collisions"].items():
        collisions = (
            f"{found['ngrams']:,}; {found['in_one_head']:.2%} collide in a given head, {found['in_any_head']:.2%} in "
            f"any, {found['in_all_heads']:.2%} in all; {found['indistinguishable']:.2%} are indistinguishable"
        )
        rows.append((f"{order}-grams", collisions))
    return rows


def _states(manifest: Manifest) -> _Rows:
    if not (states := manifest.states):
        return []
    if manifest.index:
        return [
            ("states", f"{manifest.counts.get('states', {}).get('states', 0):,} of {states.model}, in {states.dtype}")
        ]
    each = f"{states.layers} layers in {states.dtype}, {format_size(states.row_bytes)} each"
    keys = f"{manifest.counts['keys']['keys']:,}, by {manifest.encoder}"
    return [("states", f"{manifest.entries:,} of {each}"), ("keys", keys)]
