"""The stages of a table of states."""

from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from pyspark.sql import functions as F

from gramtable_pipeline.builds.corpus import TableBuild
from gramtable_pipeline.cli.output import progress
from gramtable_pipeline.config import Config
from gramtable_pipeline.models.encoder import check_encoder
from gramtable_pipeline.spark.frames import written_parts
from gramtable_pipeline.stages import chunk, neighbors, states
from gramtable_pipeline.store.files import link_or_copy, remove_drafts, write_file
from gramtable_pipeline.store.shards import rows_per_shard
from gramtable_pipeline.store.work import Output, fingerprint
from gramtable_schemas import stages as schemas
from gramtable_schemas.manifest import BlockShard, File, Manifest, Store
from gramtable_schemas.rows import RowFormat
from gramtable_schemas.states import StateFormat


class StateBuild(TableBuild):
    stages = ("ingest", "tokenize", "select", "chunk", "embed", "states", "write")
    sections = ("ingest", "states")

    @classmethod
    def prepare(cls, config: Config, last_stage: str) -> Config:
        from gramtable.states.running import check_recurrent
        from gramtable_pipeline.models.causal import load_model_config

        check_recurrent(load_model_config(config.model), config.model)
        check_encoder(config.embed.encoder)
        return replace(config, ingest=replace(config.ingest, held_out=0))  # there is nothing to calibrate

    @cached_property
    def state_format(self) -> StateFormat:
        from gramtable.states.binding import format_for
        from gramtable_pipeline.models.causal import load_exact_model

        return format_for(load_exact_model(self.config.model), self.config.states.dtype, self.config.states.layers)

    @cached_property
    def chunk(self) -> Output:
        size, tokens = self.config.states.chunk_tokens, self.select.counts["tokens"]
        return self._stage(
            "chunk",
            fingerprint(self.select.fingerprint, size),
            lambda: chunk.chunk(self._counted(), size, self.vocabulary, tokens, self.sizing),
            chunk.count_chunks,
        )

    @cached_property
    def embed(self) -> Output:
        settings, encoder, count = self.config.states, self.config.embed.encoder, self.chunk.counts["chunks"]
        _ = self.state_format  # which may refuse the settings, so before the slow stages
        return self._stage(
            "embed",
            fingerprint(self.chunk.fingerprint, settings.key_tokens, encoder, self._model_version(encoder)),
            lambda: chunk.keys(
                self._read(schemas.CHUNKS, self.chunk), settings, encoder, self.vocabulary, count, self.sizing
            ),
            chunk.count_keys,
        )

    @cached_property
    def states(self) -> Output:
        """Its output is the table's own shards. It resumes from those that are whole."""
        key, count = fingerprint(self.chunk.fingerprint, self.state_format), self.chunk.counts["chunks"]
        folder = self.work.stage_folder("states", key)
        self.work.use(key)
        folder.mkdir(exist_ok=True)
        size = rows_per_shard(count, self.state_format.row_bytes)
        found = [states.finished_shard(folder, shard) for shard in range(-(-count // size))]
        if all(found):
            progress.say(f"{'states':<10}{'reused':>8}  {count:,} states")
            self._note_time("states", earlier.seconds if (earlier := self.work.finished("states", key)) else 0)
            return Output(folder, key, {"shards": [asdict(shard) for shard in found if shard]})
        with self._running("states") as step:
            chunks, batch_size = self._read(schemas.CHUNKS, self.chunk), self.config.states.batch_size
            parts = written_parts(states.run_model(chunks, folder, self.state_format, count, batch_size))
            remove_drafts(folder)
            step.result = f"{count:,} states"
        return self.work.finish(Output(folder, key, {"shards": parts["states"]}, step.seconds))

    def _table_key(self) -> str:
        return fingerprint(self.embed.fingerprint, self.states.fingerprint)

    def _write_generation(self, folder: Path) -> Manifest:
        count, layout = self.chunk.counts["chunks"], self.embed.counts["layout"]
        shards = tuple(BlockShard(**entry) for entry in self.states.counts["shards"])
        for shard in shards:
            link_or_copy(self.states.folder / shard.name, folder / shard.name)
        key_format, per_chunk = RowFormat("float32", layout["dim"]), layout["per_chunk"]
        keys = self._read(schemas.KEYS, self.embed).withColumn("slot", F.col("id") * per_chunk + F.col("place"))
        index = neighbors.fill(keys, neighbors.exact_index(key_format), key_format, count * per_chunk, folder)
        parts = written_parts(index.union(states.write_chunks(self._read(schemas.CHUNKS, self.chunk), folder, count)))
        return Manifest(
            kind="states",
            generation=folder.name,
            fingerprint="",
            entries=count,
            stores={
                "states": Store(self.state_format.row_bytes, shards),
                "chunks": Store(0, tuple(BlockShard(**entry) for entry in parts["chunks"])),
            },
            files={"tokenizer": write_file(folder / "tokenizer.json", self.vocabulary.path.read_bytes())},
            tokenizer=self.vocabulary.info,
            encoder=self.config.embed.encoder,
            neighbors=tuple(File(**entry) for entry in parts["neighbors"]),
            states=self.state_format,
            counts=self._corpus_counts() | {"chunk": self.chunk.counts, "keys": self.embed.counts},
        )
