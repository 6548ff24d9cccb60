"""Compares a model that was loaded in some special way with the plain one."""

import pytest

import gramtable

EVERYTHING = {
    "methods": ("continuations", "vectors", "back_off", "ngm", "tf_engram", "drafting"),
    "prefetch": ("known", "calibrated_exit"),
}


def check_served_like(special, plain, table, ids, tolerance, **options):
    bare = plain(ids, labels=ids).loss
    with gramtable.attach(plain, table, **EVERYTHING), gramtable.attach(special, table, **EVERYTHING, **options):
        expected = plain(ids, labels=ids).loss
        assert float(special(ids, labels=ids).loss) == pytest.approx(float(expected), abs=tolerance)
        assert (
            special.generate(ids[:1], max_new_tokens=4).tolist() == plain.generate(ids[:1], max_new_tokens=4).tolist()
        )
    assert expected < bare - 1
