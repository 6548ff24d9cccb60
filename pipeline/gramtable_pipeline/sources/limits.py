"""Bounds on input, set above real use. docs/sources.md states them."""

from gramtable_schemas.errors import Error

RECORD_CHARACTERS = 32 << 20
URL_CHARACTERS = 4096  # a longer one is left out
MARKUP_DEPTH = 100  # templates, links and braces inside one another
ARCHIVE_DEPTH = 4
EXPANSION_RATIO = 500
EXPANSION_ALLOWANCE = 64 << 20  # bytes that any file may decompress to
SEEKABLE_BYTES = 256 << 20  # a zip or Parquet file inside another file
CONVERTED_BYTES = 128 << 20  # of a file that is converted whole, and of the XML in it
CONVERSION_MEMORY = 1 << 30
CONVERSION_SECONDS = 10  # and as many again for each MiB

PART_BYTES = 32 << 20  # a larger file is cut into parts of about this size, where its format allows

TOO_LONG = f"it is longer than the limit of {RECORD_CHARACTERS:,} characters for one record"


class PastLimit(Error):
    """A whole file is past a limit. This is never set aside as one record's damage."""
