"""A stage's output changes only with its version, and the tables are those that the first release wrote."""

import functools
import json
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
import pytest

from gramtable.storage.generation import Generation
from gramtable_pipeline.builds import runner
from gramtable_pipeline.builds.kinds import CORPUS, KINDS
from gramtable_pipeline.cli.main import main
from gramtable_pipeline.schemas import EMBEDDED, PASSAGE_VECTORS
from gramtable_pipeline.stages import ingest, profile, states
from tests.support import stored
from tests.support.digests import close_to, exact, sketch, states_digest, table_digest
from tests.support.reading import records_of
from tests.support.samples import pack_arguments, write_newer_samples

PINS = Path(__file__).with_name("pins.json")
STAGES = {
    "phrases": KINDS["phrases"],
    "mamba2": [states.STAGE],
    "llama": [states.STAGE],
    "rows": [*CORPUS, *profile.stages(None, 0)],
}
STATES = ("kind=states", "states.dtype=float32", "states.max_size=1MB", "recall.vectors=false")
VECTOR_TYPES = {EMBEDDED: "<f2", PASSAGE_VECTORS: "<f2"}  # of the column `row`


class Built(NamedTuple):
    table: Path
    outputs: dict
    versions: dict  # for each stage, its own and those of all that it depends on


@pytest.fixture(scope="module")
def built(build_samples, samples, model_folder, mamba_folders, tmp_path_factory):
    @functools.cache
    def run(case):
        result, reuse_or_run = Built(tmp_path_factory.mktemp(case) / "table", {}, {}), runner._reuse_or_run

        def watched(context):
            stage = context.stage
            earlier = {name: number for read in context.inputs for name, number in result.versions[read].items()}
            result.versions[stage.name] = earlier | {stage.name: stage.version}
            result.outputs[stage.name] = reuse_or_run(context)
            return result.outputs[stage.name]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(runner, "_reuse_or_run", watched)
            if case == "rows":
                work = f"--set=work={samples.parent / 'work'}"
                assert main([*pack_arguments(samples, model_folder, result.table), work]) == 0
            else:
                model = mamba_folders.get(case, model_folder)
                settings = (*STATES, f"model={model}") if states.STAGE in STAGES[case] else ()
                build_samples(result.table, *settings)
        return result

    return run


def rows_digest(output, schema, samples):
    rows = pq.read_table(output.path)
    digest = {"counts": exact(output.counts)}
    if schema in VECTOR_TYPES:
        rows = rows.sort_by([(name, "ascending") for name in schema.names[:2]])
        digest["vectors"] = sketch(np.frombuffer(b"".join(rows["row"].to_pylist()), VECTOR_TYPES[schema]))
        rows = rows.drop_columns("row")
    rows = rows.drop_columns({"part"}.intersection(schema.names))  # it depends on the folder
    return digest | {"rows": exact(sorted(repr(row).replace(str(samples), "") for row in rows.to_pylist()))}


def calibration_digest(table):
    with closing(Generation(table)) as generation:
        (calibration,) = generation.calibrations()
    perplexities = [calibration.figures[f"{side}_perplexity"] for side in ("bare", "memory")]
    return {
        "arrays": exact({name: array.shape for name, array in calibration.arrays.items()}),
        "losses": [round(float(np.log(perplexity)) / 10, 5) for perplexity in perplexities],  # so within 1%
    }


@pytest.mark.parametrize(
    ("case", "stage"),
    [
        pytest.param(case, stage, id=f"{case} {stage.name}")
        for case, stages in STAGES.items()
        for stage in stages
        if case == "phrases" or stage not in CORPUS
    ],
)
def test_a_stages_output_changes_only_with_its_version(built, samples, request, case, stage):
    table, outputs, versions = built(case)
    if stage.output.schema is not None:
        digest = rows_digest(outputs[stage.name], stage.output.schema, samples)
    else:
        digest = {"states": states_digest, "calibrate": calibration_digest}.get(stage.name, table_digest)(table)
    assert_pinned(f"{case} {stage.name}", versions[stage.name], digest, request)


def test_the_newer_readers_change_only_with_the_version_of_ingest(tmp_path, request):
    digest = {"rows": exact(list(map(repr, records_of(write_newer_samples(tmp_path)))))}
    assert_pinned("newer formats ingest", {"ingest": ingest.STAGE.version}, digest, request)


def assert_pinned(name, versions, digest, request):
    pins = json.loads(PINS.read_text())
    if pins.get(name, {}).get("versions") != versions:
        assert request.config.getoption("repin"), "This version has no pin yet. Record it with `make pins`."
        pins[name] = {"versions": versions, "output": digest}
        lines = (f"{json.dumps(key)}: {json.dumps(pin)}" for key, pin in sorted(pins.items()))
        PINS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    remedy = f"Work folders hold stale outputs now. Raise the version of {name.split()[-1]}, and run `make pins`."
    assert digest == close_to(pins[name]["output"]), remedy


def assert_has_all_of(released, table):
    """A table may gain parts."""
    digest = table_digest(table)
    assert {part: digest.get(part) for part in released} == close_to(released)


@pytest.mark.parametrize("case", ["phrases", "rows"])
def test_the_samples_give_the_tables_that_the_release_wrote(built, case):
    assert_has_all_of(json.loads((stored.FOLDER / "samples.json").read_text())[case], built(case).table)


@pytest.mark.long
def test_the_stored_table_is_built_again(build, corpus, table_folder, tmp_path):
    assert_has_all_of(table_digest(table_folder), build(corpus, tmp_path / "phrases", *stored.PHRASE_SETTINGS))
