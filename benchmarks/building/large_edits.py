"""The same as `edits`, for ten times the corpus."""

from functools import partial

from benchmarks.building import edits

run = partial(edits.run, copies=10)
