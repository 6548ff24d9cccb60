"""A pytest plug-in that compiles the kernels with bounds checks, so that a stray index in any test is an IndexError."""

import os
from pathlib import Path

os.environ["NUMBA_BOUNDSCHECK"] = "1"
# Numba's cache doesn't tell checked kernels from others.
os.environ["NUMBA_CACHE_DIR"] = str(Path(__file__).parents[2] / ".pytest_cache" / "checked-kernels")
