"""Passages and their index → an early generation, which is published while the build's slow stages go on."""

from dataclasses import dataclass, replace

from gramtable_pipeline.stages import write
from gramtable_pipeline.stages.sinks import NewGeneration
from gramtable_pipeline.stages.stage import Context, Skip, Stage
from gramtable_pipeline.writing.work import Output
from gramtable_schemas.manifest import Manifest

_SEARCH = ("passages", "postings", "dense")
_BY_PASSAGE = (*_SEARCH, "states")


@dataclass(frozen=True)
class _Published(NewGeneration):
    def find(self, context: Context) -> Output | None:
        """There is nothing to hurry for if readers already search these passages."""
        table = context.build.publisher.published
        origins = {write.origin_of(context, name) for name in context.gathered}
        is_there = table and origins <= set(table.origins.values())
        return Output(context.build.publisher.out, context.fingerprint, {}) if is_there else None

    def save(self, context: Context, result: Manifest) -> Output:
        output = super().save(context, replace(result, is_early=True))
        context.build.publisher.publish()
        can = "searched and asked" if result.retrieval else "opened"
        context.activity.result = f"{result.generation} can be {can} now, while the build goes on"
        return output


def _write_first(context: Context) -> Manifest:
    with context.build.for_executors(folder := context.build.publisher.new_generation()):
        (writer := write.Writer(context, folder)).write(("rank", *context.gathered))
        writer.write_tokenizer()
        return write.described(context, writer)


def _write_update(context: Context) -> Manifest:
    """Replaces what search reads, and keeps the rest. That is not checked, because the next generation mends it."""
    old = context.build.publisher.published
    assert old
    if old.tokenizer != context.vocabulary.info:
        raise Skip("the model has changed, so the old table serves until the new one is complete")
    with context.build.for_executors(folder := context.build.publisher.new_generation()):
        writer, files = write.Writer(context, folder), old.all_files()
        kept = [origin for origin in dict.fromkeys(old.origins.values()) if origin.partition("-")[0] not in _BY_PASSAGE]
        if not all(writer.inherit(origin, trusted=files) for origin in kept):
            raise Skip("the old table is damaged")
        writer.write(context.gathered)
    counts = {name: own for name, own in old.counts.items() if name not in _BY_PASSAGE}
    return writer.listed_in(old, counts | {name: context.counts(name) for name in context.gathered})


FIRST = Stage(
    name="publish",
    version=1,
    inputs=("ingest", "select", "rank"),
    gathers=lambda stage: stage.name in ("passages", "postings"),
    steps=("writing shards",),
    run=_write_first,
    output=_Published(sections=("ingest", "mine", "rank")),
)


def update_of(published: Manifest) -> Stage[Manifest]:
    """Declares the stage for a table that is there. It waits for the passages' vectors if search has such now."""
    awaited = _SEARCH if published.retrieval and published.retrieval.vectors else _SEARCH[:2]
    output = _Published(sections=())
    return replace(FIRST, inputs=(), gathers=lambda stage: stage.name in awaited, run=_write_update, output=output)
