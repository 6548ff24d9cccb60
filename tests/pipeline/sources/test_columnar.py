import gzip
import pickle
import shutil
import socket

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramtable_pipeline.config import IngestConfig
from gramtable_pipeline.sources import limits
from gramtable_pipeline.sources.document import Document, Skipped
from gramtable_pipeline.sources.reading import read_part
from gramtable_pipeline.sources.source import find_source
from gramtable_schemas.errors import Error
from tests.support.files import cut, flip_bit
from tests.support.reading import records_of, texts_of

TEXTS = [f"Row {number} says héllo." for number in range(600)]


def parquet(path, columns=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns or {"Text": TEXTS}), path, **options)
    return path


def read_as_tasks(source):
    """The records of each part, after a trip to an executor."""
    parts = pickle.loads(pickle.dumps(find_source(str(source), IngestConfig()).parts))
    return [list(read_part(part, IngestConfig())) for part in parts]


def test_parquet_is_recognised_by_content(tmp_path):
    path = parquet(tmp_path / "rows", {"ID": [4, 5], "title": ["T", None], "body": ["Words.", None], "x": [[1], []]})
    assert records_of(path) == [Document("4", "T", "Words."), Skipped("empty")]
    (tmp_path / "rows.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert records_of(tmp_path / "rows.gz") == records_of(path)
    (tmp_path / "note").write_text("PAR1 is a gene.")
    assert texts_of(tmp_path / "note") == ["PAR1 is a gene."]


@pytest.mark.parametrize("kind", [pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), pa.string())])
def test_kinds_of_string(tmp_path, kind):
    assert texts_of(parquet(tmp_path / "a.parquet", {"text": pa.array(TEXTS).cast(kind)})) == TEXTS


def test_a_nested_text_column(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"page": [{"words": "Inner."}], "n": [1]})
    assert texts_of(path, text_field="page.words") == ["Inner."]
    assert "'n', 'page.words'. Name the text's field with --set ingest.text_field" in records_of(path)[0].reason


def test_other_columns_are_not_read(tmp_path):
    path = parquet(tmp_path / "a.parquet", {"other": TEXTS, "text": TEXTS}, write_page_checksum=True)
    flip_bit(path, 200)
    assert texts_of(path) == TEXTS
    with pytest.raises(Error, match=r"a\.parquet is cut short or damaged"):
        records_of(path, text_field="other")


def test_row_groups_are_shared_out(tmp_path, monkeypatch):
    path = parquet(tmp_path / "a.parquet", row_group_size=70)
    whole = records_of(path)
    monkeypatch.setattr(limits, "PART_BYTES", 1000)
    parts = read_as_tasks(path)
    assert 2 < len(parts) < 9
    assert [record for part in parts for record in part] == whole


@pytest.mark.parametrize("size", [0, 3, 2000, -1])
@pytest.mark.parametrize("part_bytes", [100, 1 << 20])
def test_cut_parquet(tmp_path, monkeypatch, size, part_bytes):
    monkeypatch.setattr(limits, "PART_BYTES", part_bytes)
    cut(parquet(tmp_path / "a.parquet"), size)
    with pytest.raises(Error, match=r"a\.parquet is cut short"):
        records_of(tmp_path / "a.parquet")


def dataset(texts):
    return datasets.Dataset.from_dict({"text": texts})


def test_a_saved_dataset_has_a_part_for_each_shard(tmp_path):
    dataset(TEXTS).save_to_disk(tmp_path / "saved", num_shards=3)
    parts = read_as_tasks(tmp_path)
    assert len(parts) == 3
    assert [record.text for part in parts for record in part] == TEXTS


def test_of_saved_splits_train_is_read_and_the_rest_counted(tmp_path, capsys):
    datasets.DatasetDict(train=dataset(TEXTS), test=dataset(["a", "b"])).save_to_disk(tmp_path)
    assert texts_of(tmp_path) == TEXTS
    assert "reading the split train, and not test" in capsys.readouterr().err
    assert records_of(tmp_path).count(Skipped("in the split test")) == 2
    assert texts_of(tmp_path / "test") == ["a", "b"]
    shutil.rmtree(tmp_path / "train")
    with pytest.raises(Error, match="lacks its split 'train'"):
        records_of(tmp_path)


def test_without_train_all_splits_but_those_for_testing_are_read(tmp_path):
    datasets.DatasetDict(de=dataset(["a"]), en=dataset(["b"]), test=dataset(["c"])).save_to_disk(tmp_path)
    assert texts_of(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("file", "size"), [("*.arrow", 0), ("*.arrow", 900), ("*.arrow", -8), ("*.arrow", None), ("state.json", 9)]
)
def test_a_damaged_saved_dataset(tmp_path, file, size):
    dataset(TEXTS).save_to_disk(tmp_path)
    [path] = tmp_path.glob(file)
    path.unlink() if size is None else cut(path, size)
    with pytest.raises(Error, match=path.name):
        records_of(tmp_path)


CARD = """---
configs:
- config_name: en
  default: true
  data_files: [{split: train, path: en/train*}, {split: test, path: en/test*}]
- config_name: de
  data_files: [{split: train, path: de/*}]
---
"""


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The real library, with a folder in place of the Hub and no network."""
    load = datasets.load_dataset_builder

    def load_local(name, *config):
        if not (tmp_path / name / "README.md").exists():
            raise datasets.exceptions.DatasetNotFoundError(f"Dataset '{name}' doesn't exist on the Hub.")
        return load(str(tmp_path / name), *config, cache_dir=str(tmp_path / "cache"))

    monkeypatch.setattr(datasets, "load_dataset_builder", load_local)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a host was looked up"))
    for name in ("owner/notes", "notes"):
        for shard in range(3):
            parquet(tmp_path / name / f"en/train-{shard}.parquet", {"text": TEXTS[200 * shard : 200 * shard + 200]})
        parquet(tmp_path / name / "en/test.parquet", {"text": ["Test."]})
        parquet(tmp_path / name / "de/all.parquet", {"text": ["Hallo."]})
        (tmp_path / name / "README.md").write_text(CARD)
    return tmp_path


def test_a_hub_dataset_has_a_part_for_each_shard(hub, capsys):
    parts = read_as_tasks("hf://owner/notes")
    assert [[record.text for record in part] for part in parts] == [TEXTS[:200], TEXTS[200:400], TEXTS[400:]]
    assert "not test" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("owner/notes/de", ["Hallo."]),
        ("notes/de", ["Hallo."]),
        ("datasets/owner/notes/de/", ["Hallo."]),
        ("owner/notes/en:test", ["Test."]),
        ("notes:test", ["Test."]),
    ],
)
def test_hub_names(hub, name, texts):
    assert texts_of(f"hf://{name}") == texts


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("owner/other", "'owner/other' doesn't exist"),
        ("notes/fr", "'en', 'de'"),
        ("notes:dev", "train, test"),
        ("", "owner/"),
    ],
)
def test_wrong_hub_names(hub, name, said):
    with pytest.raises(Error, match=said):
        records_of(f"hf://{name}")


def test_the_revision_follows_the_data(hub):
    def revision(name="hf://owner/notes"):
        return find_source(name, IngestConfig()).revision

    before = revision()
    assert before == revision() != revision("hf://owner/notes:test")
    parquet(hub / "owner/notes/en/train-1.parquet", {"text": ["New."]})
    assert revision() != before


def test_a_shard_that_fails_is_named(hub):
    cut(hub / "notes/en/train-1.parquet", 100)
    with pytest.raises(Error, match="hf://notes:train-1"):
        records_of("hf://notes")
