"""The recipes of docs/architecture.md: a declaration and a line in a list are all that a miner or a stage needs."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

import gramtable
from gramtable.storage.generation import read_manifest
from gramtable_pipeline.builds.kinds import KINDS
from gramtable_pipeline.schemas import NAMES
from gramtable_pipeline.spark.frames import number_rows, ragged, write_shards, written_parts
from gramtable_pipeline.stages.select import counted_documents
from gramtable_pipeline.stages.sinks import Parquet
from gramtable_pipeline.stages.stage import Stage
from gramtable_pipeline.writing.shards import store_of, write_blocks
from gramtable_schemas import phrases
from gramtable_schemas.blocks import pack_records

MOTTO = " meter, and we met"


def propose_motto(context):
    tokens = np.array(context.vocabulary.tokenizer().encode(MOTTO).ids, "<i4").tobytes()
    row = F.lit(phrases.KINDS.index("term")).cast("byte"), F.lit(tokens), F.lit(1000).cast("long")
    return context.build.spark.range(1).select(*row).toDF(*NAMES.names)


def write_documents(rows, counts, folder):
    def write(shard, own):
        records = pack_records(ragged(own.sort_by("id")["tokens"]))
        return {"documents": write_blocks(folder, "documents", shard, [records])}

    written = written_parts(write_shards(rows, F.expr("id div 32"), -(-counts["rows"] // 32), write))
    return {"documents": store_of(written["documents"])}


MINER = Stage(name="motto", version=1, run=propose_motto, output=Parquet(NAMES))
DOCUMENTS = Stage(
    name="documents",
    version=1,
    inputs=("select",),
    run=lambda context: number_rows(counted_documents(context), "id", 2, F.col("hash")),
    output=Parquet(pa.schema({"id": pa.int64(), "tokens": pa.binary()})),
    stores=write_documents,
)


@pytest.mark.long
def test_a_new_miner_and_a_new_stage_with_a_store(build_samples, cli, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setitem(KINDS, "phrases", [*KINDS["phrases"], MINER, DOCUMENTS])
    out = build_samples(tmp_path / "table", "embed.max_vectors=0", last_stage="write")
    with gramtable.open(out) as table:
        motto = table.phrase(table.find(tokenizer(MOTTO)["input_ids"]))
        assert (motto.kind, len(motto.tokens) > 5) == ("term", True)
        assert table.phrase(table.find(tokenizer(" Royal Opera House")["input_ids"])).kind == "entity"
    manifest = read_manifest(out)
    documents = manifest.counts["select"]["documents"]
    assert [shard.records for shard in manifest.stores["documents"].shards] == [32, documents - 32]
    assert {"motto", "documents"} < manifest.seconds.keys()
    assert json.loads(cli("inspect", out, "--json").out)["bytes"]["documents"] > 0
    assert "is whole" in cli("verify", out).out
