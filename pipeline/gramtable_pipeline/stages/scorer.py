"""A written generation → the network that scores recall's answers, which serves every model."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from gramtable.phrases.reader import PhraseReader
from gramtable.storage.reader import Resources
from gramtable_pipeline.spark.executors import is_local
from gramtable_pipeline.stages.sinks import Addition
from gramtable_pipeline.stages.stage import Context, Skip, Stage
from gramtable_pipeline.writing.files import write_file
from gramtable_pipeline.writing.work import fingerprint
from gramtable_schemas.manifest import Manifest
from gramtable_schemas.passages import encode_scorer

_CACHE_BYTES = 256 << 20
_SHARES = 4  # of the questions, whatever the number of cores
_FITTING = "fitting the network"


def origin_for(baseline: str) -> str:
    return f"scorer-{fingerprint(baseline)}"


def _fit(context: Context) -> list[Path]:
    """The questions are asked of the driver's copy of the table, so only a local Spark can share them out."""
    publisher, spark = context.build.publisher, context.build.spark
    table = publisher.local_table(manifest := publisher.manifest)
    ask, shares = partial(_examples, table, manifest), range(_SHARES)
    asked = spark.sparkContext.parallelize(shares, _SHARES).map(ask).collect() if is_local(spark) else map(ask, shares)
    examples = [example for own in asked for example in own]
    if not any(example.is_answer.any() for example in examples):
        raise Skip("the corpus has no sentence to ask about")
    context.activity.begin(_FITTING)
    from gramtable_pipeline.calibration.span_network import fit_network  # here, so that other builds import no torch

    file = write_file(path := table / manifest.generation / "recall.npy", encode_scorer(fit_network(examples)))
    origins = manifest.origins | {"recall": origin_for(manifest.baseline)}
    publisher.manifest = replace(manifest, files=manifest.files | {"recall": file}, origins=origins)
    context.activity.result = f"{len(examples):,} made-up questions"
    return [path]


def _examples(table: Path, manifest: Manifest, share: int) -> list[Any]:
    from gramtable_pipeline.calibration.span_examples import examples_from

    with closing(PhraseReader(table, Resources(_CACHE_BYTES), manifest)) as reader:
        return list(examples_from(reader.require_passages(), share, _SHARES))


STAGE = Stage(
    name="scorer",
    version=1,
    inputs=("write",),
    enabled=lambda config: config.recall.enabled,
    steps=("asking made-up questions", _FITTING),
    run=_fit,
    output=Addition(is_there=lambda manifest: "recall" in manifest.files),
)
