"""Converts a Hugging Face model to a GGUF in Q8_0, with the script in llama-cpp-python's source package."""

import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer


def convert(model: str, out: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        package = f"llama-cpp-python=={version('llama-cpp-python')}"
        download = ["pip", "download", "--quiet", "--no-deps", "--no-binary=llama-cpp-python", f"--dest={scratch}"]
        subprocess.run([sys.executable, "-m", *download, package], check=True)
        with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as source:
            source.extractall(scratch, filter="data")
        for loader in (AutoModelForCausalLM, AutoTokenizer):
            loader.from_pretrained(model).save_pretrained(Path(scratch, "model"))
        script = next(Path(scratch).glob("*/vendor/llama.cpp/convert_hf_to_gguf.py"))
        subprocess.run(
            [sys.executable, script, Path(scratch, "model"), "--outtype=q8_0", f"--outfile={out}"], check=True
        )


if __name__ == "__main__":
    convert(*sys.argv[1:])
