"""Tells which version of a model a name means now, without loading it."""

from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from gramtable_pipeline.writing.files import describe_file, stamp_of
from gramtable_pipeline.writing.work import fingerprint

_CHECKSUMMED_BYTES = 64 << 20  # a larger file holds weights, and is known by its size and time


def version_of(model: str) -> str:
    """Returns a fingerprint of a folder's files, or the commit on the Hub. It is empty if there is none."""
    if Path(model).is_dir():
        files = sorted(filter(Path.is_file, Path(model).iterdir()))
        small = [describe_file(file) for file in files if file.stat().st_size <= _CHECKSUMMED_BYTES]
        return fingerprint(small, [stamp_of(file) for file in files if file.stat().st_size > _CHECKSUMMED_BYTES])
    from huggingface_hub import hf_hub_download

    with suppress(OSError, ValueError):  # loading the model says what is wrong
        return Path(hf_hub_download(model, "config.json")).parent.name
    return ""


def tokenizer_origin(model: str) -> str:
    """Identifies what loading a model's tokenizer gives, which transformers has a part in."""
    return (own := version_of(model)) and f"tokenizer-{fingerprint(own, version('transformers'))}"
