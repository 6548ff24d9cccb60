import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

from gramtable_pipeline.config import EmbedConfig
from gramtable_pipeline.models import precision
from gramtable_pipeline.models.encoder import encode


@pytest.mark.parametrize(("name", "cosine"), [("float32", 0.999999), ("bfloat16", 0.999), ("int8", 0.99)])
def test_each_precision_gives_unit_vectors_close_to_the_encoders_own(encoder_folder, texts, monkeypatch, name, cosine):
    monkeypatch.setattr(precision, "supported", lambda asked, _gpu: asked)
    phrases = [" ".join(text.split()[: 1 + number % 4]) for number, text in enumerate(texts[:40])]
    vectors = encode(EmbedConfig(str(encoder_folder), batch_size=7, precision=name), phrases, "cpu")
    expected = SentenceTransformer(str(encoder_folder)).encode(phrases, normalize_embeddings=True)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
    assert (vectors * expected).sum(1).min() > cosine
    assert np.allclose(vectors, expected, atol=1e-6, rtol=0) == (name == "float32")


def test_a_phrase_of_whitespace_has_a_vector(encoder_folder):
    vectors = encode(EmbedConfig(str(encoder_folder)), ["", "word"], "cpu")
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ((), ["float32", "float32", "float32"]),
        (("avx512_vnni",), ["float32", "float32", "int8"]),
        (("amx_bf16",), ["float32", "bfloat16", "bfloat16"]),
    ],
)
def test_a_precision_that_the_cpu_lacks_is_widened(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(features, True))
    assert [precision.supported(name, "cpu") for name in ("float32", "bfloat16", "int8")] == expected
