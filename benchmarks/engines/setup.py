"""The GGUF and the texts that the parts share. The tables are those of the recall benchmark."""

import os
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from llama_cpp import Llama
from transformers import AutoTokenizer

from benchmarks.common import texts_in
from benchmarks.recall import setup as recall
from benchmarks.recall.setup import BASE

THREADS = min(8, os.cpu_count() or 1)


class Setup(recall.Setup):
    def gguf(self) -> Path:
        if not (path := self.out / "model-q8_0.gguf").exists():
            script = Path(__file__).parents[2] / "scripts/convert_to_gguf.py"
            subprocess.run([sys.executable, script, BASE, path], check=True, stdout=sys.stderr)
        return path

    def llama(self, **options: Any) -> Any:
        return Llama(str(self.gguf()), n_threads=THREADS, n_threads_batch=THREADS, verbose=False, **options)

    def texts(self, kind: str) -> list[str]:
        """Returns the arXiv table's own documents for "corpus", other abstracts for "unseen", or else Wikipedia."""
        sources = {"corpus": "arxiv/train", "unseen": f"arxiv/{self.split}.jsonl"}
        texts = texts_in(str(self.data / sources.get(kind, f"wikipedia/{self.split}.jsonl")))
        random.Random(self.split).shuffle(texts)
        return texts

    def openings(self, kind: str, count: int, tokens: int) -> list[list[int]]:
        """Returns the first tokens of documents that have at least three times as many, or 192."""
        documents = AutoTokenizer.from_pretrained(BASE)(self.texts(kind)[: 4 * count])["input_ids"]
        return [ids[:tokens] for ids in documents if len(ids) >= min(3 * tokens, 192)][:count]
