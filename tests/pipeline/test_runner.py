"""Ordering, reusing and cleaning, with fake stages and no Spark."""

import json
from dataclasses import replace

import pytest

import gramtable
from gramtable_pipeline.builds.build import claimed_work, sources_of
from gramtable_pipeline.builds.runner import in_order, run_stages, stages_to_run
from gramtable_pipeline.config import load_config
from gramtable_pipeline.stages.sinks import Files
from gramtable_pipeline.stages.stage import Build, Skip, Stage
from gramtable_schemas.checksums import checksum
from tests.support.files import cut


class Fakes:
    """Builds with read → count → final, and side → final. Each stage writes one file."""

    def __init__(self, folder, tokenizer):
        self.folder, self._tokenizer, self._ran = folder, tokenizer, []
        self.stages = {}
        self.declare("final", inputs=("count", "side"))
        self.declare("read", per_source=True)
        self.declare("count", inputs=("read",), settings=("mine",), ignored_settings=("mine.max_order",))
        self.declare("side", settings=("rank.max_entries",))
        for name in "ab":
            (folder / f"{name}.txt").write_text(name)

    def declare(self, name, **fields):
        plain = Stage(name=name, version=1, run=self.write, output=Files(), uses_spark=False)
        self.stages[name] = replace(self.stages.get(name, plain), **fields)

    def write(self, context):
        self._ran.append(context.stage.name)
        context.folder.mkdir(exist_ok=True)
        (context.folder / "data").write_text("whole")
        return {"paths": sum(context.counts(name)["paths"] for name in context.inputs) or 1}

    def build(self, *settings, sources="a", last=None):
        """Returns the names of the stages that had to run."""
        paths = [str(self.folder / f"{name}.txt") for name in sources]
        config, self._ran = load_config(None, [f"input={paths}", f"out={self.folder}/table", *settings]), []
        stages = stages_to_run(list(self.stages.values()), config, last)
        with claimed_work(config) as work:
            build = Build(config, sources_of(config), work, self._tokenizer)
            self.done, self.seconds = run_stages(stages, build), build.seconds
        return self._ran

    def counts(self, name):
        return self.done[name].outputs[0].counts


@pytest.fixture
def fakes(tmp_path, tokenizer):
    return Fakes(tmp_path, tokenizer.backend_tokenizer)


def fail(_):
    raise gramtable.Error("It failed.")


def test_stages_run_after_their_inputs_and_only_once(fakes, capsys):
    assert fakes.build(last="count") == ["read", "count"]
    assert fakes.build() == ["side", "final"]
    seconds, _ = fakes.seconds, capsys.readouterr()
    assert fakes.build() == []
    assert fakes.seconds == seconds
    assert list(seconds) == ["read", "count", "side", "final"]
    assert capsys.readouterr().err.splitlines()[-1].split() == ["final", "reused", "2", "paths"]


@pytest.mark.parametrize("place", range(4))
def test_a_build_resumes_from_the_stage_that_failed(fakes, place):
    order = ["read", "count", "side", "final"]
    fakes.declare(order[place], run=lambda context: fail(fakes.write(context)))
    with pytest.raises(gramtable.Error, match="It failed"):
        fakes.build()
    fakes.declare(order[place], run=fakes.write)
    assert fakes.build() == order[place:]


@pytest.mark.parametrize(
    ("setting", "rerun"),
    [
        ("mine.min_count=3", ["count", "final"]),
        ("rank.max_entries=5", ["side", "final"]),
        ("mine.max_order=2", []),
        ("partitions=3", []),
    ],
)
def test_a_setting_reruns_the_stages_that_depend_on_it(fakes, setting, rerun):
    fakes.build()
    assert fakes.build(setting) == rerun
    assert fakes.build() == []


@pytest.mark.parametrize("change", [{"version": 2}, {"external": lambda _: "weights"}, {"cache_key": lambda _: 1}])
def test_a_new_version_reruns_a_stage_and_those_after_it(fakes, change):
    fakes.build()
    fakes.declare("count", **change)
    assert fakes.build() == ["count", "final"]


def test_a_source_is_read_again_only_if_it_has_changed(fakes):
    fakes.build()
    assert fakes.build(sources="ab") == ["read", "count", "final"]
    assert fakes.build(sources="bab") == []
    assert fakes.counts("count") == {"paths": 2}
    (fakes.folder / "b.txt").write_text("c")
    assert fakes.build(sources="ab") == ["read", "count", "final"]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("data", lambda path: path.unlink()),
        ("data", lambda path: cut(path, 2)),
        ("_stage.json", lambda path: cut(path, 9)),
    ],
)
def test_a_stage_that_has_lost_data_runs_again(fakes, name, damage):
    fakes.build()
    damage(fakes.done["count"].outputs[0].path / name)
    assert fakes.build() == ["count"]


def test_a_stage_that_is_off_or_skipped_is_no_input(fakes, capsys):
    def skip(_):
        raise Skip("nothing to do")

    fakes.declare("side", enabled=lambda _: False, check=fail)
    assert fakes.build() == ["read", "count", "final"]
    assert fakes.counts("final") == {"paths": 1}
    fakes.declare("side", enabled=lambda _: True, check=None, run=skip)
    assert fakes.build() == []
    assert "skipped  nothing to do" in capsys.readouterr().err


@pytest.mark.parametrize("refusing", ["check", "external"])
def test_the_last_stage_may_refuse_before_the_first_runs(fakes, refusing):
    fakes.declare("final", **{refusing: fail})
    with pytest.raises(gramtable.Error, match="It failed"):
        fakes.build()
    assert fakes.build(last="read") == ["read"]


def test_mistakes_in_a_declaration_are_refused(fakes):
    with pytest.raises(ValueError, match="one name"):
        in_order([fakes.stages["side"]] * 2)
    for inputs in (("final",), ("missing",)):
        fakes.declare("side", inputs=inputs)
        with pytest.raises(ValueError, match=f"side stage reads {inputs[0]}"):
            fakes.build()
    fakes.declare("side", inputs=(), settings=("rank.most",))
    with pytest.raises(AttributeError, match="most"):
        fakes.build()


def test_clean_knows_every_stage_that_has_run(fakes, cli):
    fakes.build()
    stale = sorted(fakes.done[name].outputs[0].path.name for name in ("side", "final"))
    fakes.build("rank.max_entries=5")
    (own := fakes.folder / f"table.work/thesis-{'0' * 16}").mkdir()
    assert json.loads(cli("clean", fakes.folder / "table", "--json").out)["removed"] == stale
    assert fakes.build("rank.max_entries=5") == []
    cli("clean", fakes.folder / "table", "--all")
    assert [path for path in own.parent.iterdir() if path.is_dir()] == [own]


def test_clean_knows_the_work_folder_of_the_first_release(fakes, cli):
    table, old = fakes.folder / "table", "0" * 16
    (work := fakes.folder / "table.work").mkdir()
    stages = "ingest malformed tokenize select entities mine rank embed chunk states grams touches hottest"
    stale = sorted([f"tokenizer-{old}.json", *(f"{stage}-{old}" for stage in stages.split())])
    for name in (*stale, f"mine-{'1' * 16}"):
        (work / name).touch()
    notes = {"latest": ["1" * 16], "published": ["1" * 16], "table": str(table)}
    (work / f"table-{checksum(bytes(table))}.json").write_text(json.dumps(notes))
    assert json.loads(cli("clean", table, "--dry-run", "--json").out)["removed"] == stale
    fakes.build()
    assert json.loads(cli("clean", table, "--json").out)["removed"] == stale
