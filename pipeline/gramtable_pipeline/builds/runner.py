"""Runs declared stages: orders and fingerprints them, reuses what is there, and shows progress."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from gramtable.output import progress
from gramtable.output.wording import describe
from gramtable_pipeline.config import Config, settings_of
from gramtable_pipeline.sources.source import Source
from gramtable_pipeline.spark.executors import checksums_on_executors
from gramtable_pipeline.spark.session import task_progress
from gramtable_pipeline.stages import dataframes
from gramtable_pipeline.stages.stage import Build, Context, Input, Skip, Stage
from gramtable_pipeline.writing.work import Output, checksums, fingerprint

_CHECKSUMMED_ON_DRIVER = 64 << 20  # bytes, which take it less time than a job does


def in_order(stages: Sequence[Stage[Any]]) -> list[Stage[Any]]:
    """Puts each stage after its inputs, and otherwise keeps the order of the list."""
    by_name, ordered = {stage.name: stage for stage in stages}, dict[str, Stage[Any]]()
    if len(by_name) < len(stages):
        raise ValueError("Two stages have one name.")

    def place(name: str, waiting: tuple[str, ...]) -> None:
        if name not in by_name or name in waiting:
            raise ValueError(f"The {waiting[-1]} stage reads {name}, which is not in the list or depends on it.")
        if name not in ordered:
            for needed in input_names(by_name[name], stages):
                place(needed, (*waiting, name))
            ordered[name] = by_name[name]

    for name in by_name:
        place(name, ())
    return list(ordered.values())


def input_names(stage: Stage[Any], stages: Sequence[Stage[Any]]) -> list[str]:
    return [*stage.inputs, *(other.name for other in stages if stage.gathers and stage.gathers(other))]


def stages_to_run(stages: Sequence[Stage[Any]], config: Config, last: str | None = None) -> list[Stage[Any]]:
    """Returns the enabled stages in order, up to and including `last`, once their checks have passed."""
    ordered = in_order(stages)
    stop = [stage.name for stage in ordered].index(last) + 1 if last else None
    chosen = [stage for stage in ordered[:stop] if stage.enabled(config)]
    for stage in chosen:
        if stage.check:
            stage.check(config)
    return chosen


def run_stages(
    stages: Sequence[Stage[Any]], build: Build, before_stage: Callable[[Collection[str]], object] = len
) -> dict[str, Input]:
    """Runs or reuses each of `stages_to_run`, and returns their outputs by name."""
    # These may refuse a model or a setting, which should not wait for the slow stages.
    prepared = [_prepare(stage, build) for stage in stages]
    with ExitStack() as stack:
        sources = [source if source.frame is None else _hold(source, build, stack) for source in build.sources]
        return _run_prepared(prepared, [_with_checksums(source, build) for source in sources], before_stage)


def _hold(source: Source, build: Build, stack: ExitStack) -> Source:
    with build.on_spark("query"), progress.timed("query", partial(task_progress, build.spark)):
        return stack.enter_context(dataframes.held(source))


def _run_prepared(
    prepared: list["_Prepared"], sources: list[Source], before_stage: Callable[[Collection[str]], object]
) -> dict[str, Input]:
    stages, source_keys = [own.stage for own in prepared], list(map(_source_key, sources))
    done: dict[str, Input] = {}
    for stage, own in zip(stages, prepared, strict=True):
        before_stage(done.keys())
        inputs = {name: done[name] for name in input_names(stage, stages) if name in done}
        if stage.per_source:
            contexts = [
                own.context(_of_source(inputs, number), source, source_keys[number], _named(number, sources))
                for number, source in enumerate(sources)
            ]
        else:
            contexts = [own.context(inputs)]
        if outputs := [output for output in map(_reuse_or_run, contexts) if output]:
            done[stage.name] = Input(stage, outputs)
    return done


@dataclass(frozen=True)
class _Prepared:
    """Holds the parts of a stage's fingerprint that don't come from its inputs."""

    build: Build
    stage: Stage[Any]
    settings: dict[str, Any]
    external: Any
    cache_key: str

    def context(
        self, inputs: dict[str, Input], source: Source | None = None, source_key: str = "", subject: str = ""
    ) -> Context:
        stage = self.stage
        read = {name: sorted(output.fingerprint for output in found.distinct) for name, found in inputs.items()}
        key = fingerprint(stage.name, stage.version, read, source_key, self.settings, self.external, self.cache_key)
        activity = progress.Activity(stage.name, subject=subject)
        return Context(self.build, stage, key, inputs, source, self.external, self.cache_key, activity)


def _prepare(stage: Stage[Any], build: Build) -> _Prepared:
    for name in (*stage.settings, *stage.ignored_settings):
        attrgetter(name)(build.config)  # a misspelt one would silently drop out of the fingerprint
    settings = {
        key: value
        for key, _, value in settings_of(build.config)
        if {key, key.partition(".")[0]}.intersection(stage.settings) and key not in stage.ignored_settings
    }
    external = stage.external(build) if stage.external else None
    cache_key = fingerprint(stage.name, stage.version, external, stage.cache_key(build)) if stage.cache_key else ""
    return _Prepared(build, stage, settings, external, cache_key)


def _with_checksums(source: Source, build: Build) -> Source:
    contents = build.work.content_checksums(files := source.files(), partial(_checksums, build))
    return replace(source, checksums=dict(zip(map(str, files), contents, strict=True)))


def _source_key(source: Source) -> str:
    names = [file.removeprefix(source.base) for file in source.checksums]
    return fingerprint(names, list(source.checksums.values()), source.revision)


def _checksums(build: Build, files: list[Path]) -> list[str]:
    if sum(file.stat().st_size for file in files) <= _CHECKSUMMED_ON_DRIVER:
        return checksums(files)
    with build.on_spark("checksum"), progress.timed("checksum", partial(task_progress, build.spark)):
        return checksums_on_executors(build.spark, files)


def _named(number: int, sources: list[Source]) -> str:
    return f"source {number + 1} of {len(sources)} ({sources[number].name})" if len(sources) > 1 else sources[0].name


def _of_source(inputs: dict[str, Input], number: int) -> dict[str, Input]:
    return {
        name: Input(found.stage, [found.outputs[number]]) if found.stage.per_source else found
        for name, found in inputs.items()
    }


def _reuse_or_run(context: Context) -> Output | None:
    build, stage, subject = context.build, context.stage, context.activity.subject
    build.work.use(stage.name, context.fingerprint)
    try:
        if reason := stage.reason_to_skip(context):
            raise Skip(reason)
        if output := stage.output.find(context):
            reused = f"{stage.name:<10}{'reused':>8}  {describe(output.counts)}".rstrip()
            progress.log(reused + f" from {subject}" * bool(subject))
        else:
            with _running(stage, build) as context.activity:
                context.activity.subject, context.activity.steps = subject, stage.steps
                output = stage.output.save(context, stage.run(context))
                context.activity.result = context.activity.result or describe(output.counts)
    except Skip as skip:
        progress.log(f"{stage.name:<10}{'skipped':>8}  {skip}")
        return None
    build.seconds[stage.name] = round(build.seconds.get(stage.name, 0) + output.seconds, 2)
    return output


@contextmanager
def _running(stage: Stage[Any], build: Build) -> Iterator[progress.Activity]:
    """Shows a stage's progress. Spark is started first, so that no stage's time includes that."""
    with ExitStack() as stack:
        if stage.uses_spark:
            stack.enter_context(build.on_spark(stage.name))
        detail = partial(task_progress, build.spark) if stage.uses_spark else str
        yield stack.enter_context(progress.timed(stage.name, detail))
