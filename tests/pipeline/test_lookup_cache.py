import json
import struct

import pytest

from gramtable_pipeline.inspection import lookup_cache


def read_cache(path):
    numbers, records = iter(number for (number,) in struct.iter_unpack("=i", path.read_bytes())), {}
    for first in numbers:
        key = (first, next(numbers), next(numbers), next(numbers))
        records[key] = {next(numbers): next(numbers) for _ in range(next(numbers))}
    return records


@pytest.fixture
def export(cli, table_folder, tmp_path):
    def run(name, *options, status=0):
        return cli("export", table_folder, "--format", "llama.cpp", "--out", tmp_path / name, *options, status=status)

    return run


def test_each_pair_of_tokens_has_what_follows_it(export, naive, tmp_path):
    summary, records = json.loads(export("cache", "--json").out), read_cache(tmp_path / "cache")
    pairs = [phrase for phrase in naive.phrases if len(phrase) == 2 and naive.following[phrase]]
    assert list(records) == [(*pair, -1, -1) for pair in pairs]
    assert (summary["phrases"], summary["bytes"]) == (len(pairs), (tmp_path / "cache").stat().st_size)
    cut = [pair for pair in pairs if len(naive.following[pair]) > 32]
    for pair in pairs:
        found, following = records[*pair, -1, -1], naive.following[pair]
        if pair in cut:
            assert max(found.values()) / sum(found.values()) == pytest.approx(
                naive.top(pair)[0][1] / following.total(), abs=0.03
            )
        else:
            assert found == following
    assert cut


def test_a_budget_keeps_the_most_frequent(export, tmp_path, monkeypatch):
    monkeypatch.setattr(lookup_cache, "_FRAMES_AT_ONCE", 2)
    export("whole"), export("part", "--max-size", "20KB")
    whole, part = ((tmp_path / name).read_bytes() for name in ("whole", "part"))
    assert 19_700 < len(part) <= 20_000 < len(whole)
    assert whole.startswith(part)
    assert read_cache(tmp_path / "part").items() <= read_cache(tmp_path / "whole").items()


def test_large_counts_are_scaled_down_and_none_becomes_zero(export, tmp_path, monkeypatch):
    monkeypatch.setattr(lookup_cache, "_MOST_TOTAL", 8)
    export("cache")
    counts = [count for record in read_cache(tmp_path / "cache").values() for count in record.values()]
    assert (min(counts), max(counts)) == (1, 8)


def test_refusals_leave_no_file_and_overwrite_none(export, cli, table_folder, tmp_path):
    (tmp_path / "taken").write_text("mine")
    assert "won't be overwritten" in export("taken", status=1).err
    assert "larger --max-size" in export("tiny", "--max-size", "10", status=1).err
    assert "--max-size" in export("odd", "--max-size", "much", status=1).err
    assert "is for --format" in cli("export", table_folder, "--out", tmp_path / "p", "--max-size", "1MB", status=1).err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("taken", "mine")]
