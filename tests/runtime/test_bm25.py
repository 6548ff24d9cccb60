"""The word index and its search against a naive BM25, in real files and without Spark."""

import random
from contextlib import closing, contextmanager
from itertools import pairwise

import numpy as np
import pytest

from gramtable.retrieval.bm25 import WordQuery
from gramtable.retrieval.inverting import Inverter, merge, split
from gramtable.retrieval.postings import WordIndex
from gramtable.storage.disk import Disk
from gramtable.storage.generation import Generation
from gramtable.storage.stores import RecordStore
from gramtable.storage.tiers import Tiers
from gramtable_schemas.arrays import Ragged
from gramtable_schemas.blocks import pack_records
from gramtable_schemas.passages import Origin, PassageRecord
from gramtable_schemas.postings import encode_buckets
from gramtable_schemas.words import Analyzer
from tests.support.files import store_table
from tests.support.naive import bm25_scores

ANALYZER, BYTES = Analyzer([]), [bytes([byte]) for byte in range(256)]


def random_words(choose, most):
    return [str(int(choose.paretovariate(0.3)) % 9999) for _ in range(choose.randint(0, most))]


def encoded(passages, buckets, cuts, groups):
    """Inverts the passages in shuffled batches, and merges each group of buckets apart."""
    origin, inverter = Origin("file", "id", ""), Inverter(ANALYZER, BYTES)
    records = [
        PassageRecord(np.array(list(" ".join(own).encode())), None, origin, 1 + n) for n, own in enumerate(passages)
    ]
    order = np.random.default_rng(len(cuts)).permutation(len(passages))
    batches = (order[start:stop] for start, stop in pairwise([0, *cuts, len(passages)]))
    runs = [split(inverter.run_of([records[n] for n in own], own), buckets, groups) for own in batches]
    parts = [encode_buckets(merge(group), buckets, len(passages)) for group in zip(*runs, strict=True)]
    return Ragged.joined([own for _, own in parts]).spread(np.concatenate([n for n, _ in parts]), buckets)


@contextmanager
def index_of(passages, folder, buckets, slots):
    records = encoded(passages, buckets, [], 1)
    halves = records.between(0, buckets // 2), records.between(buckets // 2, buckets)
    store = store_table(folder, 0, [pack_records(half) for half in halves if len(half.lengths)])
    with closing(Generation(folder)) as generation, closing(Tiers(Disk(generation), slots)) as tiers:
        yield WordIndex(RecordStore(store, tiers.disk), tiers, len(passages))


@pytest.mark.parametrize(
    ("count", "buckets", "slots"), [(1, 1, 0), (9, 500, 0), (300, 1, 3), (3000, 40, 0), (3000, 7, 999), (6000, 900, 20)]
)
def test_the_best_passages_are_those_of_a_naive_bm25_for_any_k_and_range(tmp_path, count, buckets, slots):
    choose = random.Random(count + buckets)
    passages = [["1"] * 300, *(random_words(choose, 30) for _ in range(count - 1))]
    with index_of(passages, tmp_path, buckets, slots) as index:
        for _ in range(25):
            words, k = random_words(choose, 12), choose.choice([1, 3, 10, 700])
            within = choose.choice([range(count), range(*sorted(choose.sample(range(count + 1), 2)))])
            expected, query = bm25_scores(passages, words), WordQuery(index, ANALYZER.query(" ".join(words)))
            numbers, scores = query.best(k, within)
            assert scores.tolist() == pytest.approx(sorted(filter(None, (expected[n] for n in within)))[::-1][:k])
            assert scores.tolist() == pytest.approx([expected[number] for number in numbers])
            assert query.best(3 * k, within)[0][:k].tolist() == numbers.tolist()
            assert set(numbers) <= set(within)
            assert query.scores(np.arange(0, count, 7)).tolist() == pytest.approx(expected[::7])


def test_postings_do_not_depend_on_how_the_passages_are_batched():
    choose = random.Random(0)
    passages = [random_words(choose, 9) for _ in range(300)]
    expected = encoded(passages, 17, [], 1).to_bytes()
    for groups in (2, 5, 40):
        assert encoded(passages, 17, sorted(choose.sample(range(1, 300), groups)), groups).to_bytes() == expected


def test_a_rare_word_spares_the_search_a_common_words_list(tmp_path):
    passages = [["1", "2"] if number in (5, 6) else ["1"] for number in range(40_000)]
    with index_of(passages, tmp_path, 64, 0) as index:
        query, _ = WordQuery(index, ANALYZER.query("1 2")), index.lengths
        before = index._tiers.stats()["hits"]["ssd"]
        assert query.best(2, range(index.count))[0].tolist() == [5, 6]
        assert index._tiers.stats()["hits"]["ssd"] - before <= 3
