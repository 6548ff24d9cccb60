"""The stages of a table of phrases."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pyspark.sql import DataFrame

from gramtable_pipeline.builds.corpus import TableBuild, summed
from gramtable_pipeline.config import Config
from gramtable_pipeline.entities.tagger import check_tagger
from gramtable_pipeline.mining.ngrams import NgramSpec
from gramtable_pipeline.models.encoder import check_encoder
from gramtable_pipeline.stages import calibrate, embed, entities, mine, rank, select, write
from gramtable_pipeline.store import publishing
from gramtable_pipeline.store.work import Output, fingerprint
from gramtable_schemas import stages as schemas
from gramtable_schemas.manifest import Manifest

_EMBEDDINGS_REUSED = 3  # the latest so many builds' vectors are searched for known phrases


class PhraseBuild(TableBuild):
    stages = ("ingest", "tokenize", "select", "mine", "rank", "embed", "write", "calibrate")
    sections = ("ingest", "mine", "rank", "embed")

    @classmethod
    def prepare(cls, config: Config, last_stage: str) -> Config:
        if config.embed.max_vectors and cls.stages.index(last_stage) >= cls.stages.index("embed"):
            check_encoder(config.embed.encoder)
        if config.mine.entities == "model":
            check_tagger(config.mine.entity_model)
        return config

    @cached_property
    def entities(self) -> Output | None:
        """The first half of mine."""
        settings = self.config.mine
        if settings.entities == "none":
            return None
        sources = {source.fingerprint: source for source in self.ingest}.values()

        def run() -> DataFrame:
            ingested, selected = self._read(schemas.INGESTED, *sources), self._read(schemas.SELECTED, self.select)
            corpus = entities.Corpus(ingested, selected, summed(sources)["bytes"], self.select.counts["tokens"])
            return entities.find_names(corpus, settings, self.vocabulary, self.sizing)

        tagger = self._model_version(settings.entity_model) if settings.entities == "model" else None
        key = fingerprint(self.select.fingerprint, replace(settings, max_order=1), tagger)
        return self._stage("entities", key, run, entities.count_names)

    @cached_property
    def mine(self) -> Output:
        settings = self.config.mine
        spec = NgramSpec(self.vocabulary.info.vocab_size, range(1, settings.max_order + 1), settings.min_count)

        def run() -> DataFrame:
            names = self._read(schemas.NAMES, self.entities) if self.entities else None
            return mine.mine(self._counted(), spec, self.select.counts["tokens"], self.sizing, names)

        key = fingerprint(self.select.fingerprint, self.entities and self.entities.fingerprint, settings)
        return self._stage("mine", key, run, lambda mined: mine.count_mined(mined, settings.min_count))

    @cached_property
    def rank(self) -> Output:
        def run() -> DataFrame:
            return rank.rank(
                self._read(schemas.MINED, self.mine), self.config.rank, self.mine.counts["phrases"], self.sizing
            )

        key = fingerprint(self.mine.fingerprint, self.config.rank)
        return self._stage("rank", key, run, lambda ranked: rank.count_ranked(ranked, self.vocabulary.token_bytes))

    @cached_property
    def embed(self) -> Output | None:
        settings = self.config.embed
        if not settings.max_vectors:
            return None

        def run() -> DataFrame:
            ranked, earlier = self._read(schemas.RANKED, self.rank), self.work.relatives("embed", family)
            known = self._read(schemas.EMBEDDED, *earlier[:_EMBEDDINGS_REUSED]) if earlier else None
            return embed.embed(ranked, known, settings, self.vocabulary, self.rank.counts["entries"], self.sizing)

        encoder = replace(settings, max_vectors=0), self._model_version(settings.encoder)
        family = fingerprint(self.vocabulary.info.fingerprint, encoder)
        key = fingerprint(self.rank.fingerprint, settings.max_vectors, family)
        return self._stage("embed", key, run, embed.count_embedded, family)

    def _table_key(self) -> str:
        return fingerprint(self.rank.fingerprint, self.embed and self.embed.fingerprint, self.config.model)

    def _write_generation(self, folder: Path) -> Manifest:
        counts = self._corpus_counts() | {"rank": self.rank.counts}
        if self.embed:
            counts["embed"] = self.embed.counts
        contents = write.Contents(
            ranked=self._read(schemas.RANKED, self.rank),
            embedded=self._read(schemas.EMBEDDED, self.embed) if self.embed else None,
            held_out=select.held_out_stream(self._read(schemas.SELECTED, self.select)),
            vocabulary=self.vocabulary,
            counts=counts,
        )
        return write.write_generation(folder, contents, self.config)

    @cached_property
    def calibrate(self) -> None:
        if seconds := calibrate.calibrate_once(self.config.table, self.write, self.config):
            publishing.note_time(self.config.table, self.write, "calibrate", seconds)
