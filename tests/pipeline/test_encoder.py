import numpy as np
import pytest
import torch
from sentence_transformers import SentenceTransformer

import gramtable
from gramtable.pretrained import precision
from gramtable.pretrained.encoder import check_same_encoder, key_vectors, load_encoder
from gramtable_pipeline.config import EmbedConfig
from gramtable_pipeline.models.encoder import encode
from tests.support import tiny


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


def test_an_encoder_that_is_stored_in_bfloat16_runs_in_float32(tokenizer, texts, tmp_path):
    folder = str(tiny.save(tmp_path, tiny.encoder().bfloat16(), tokenizer))
    phrases = [text[:40] for text in texts[:20]]
    expected = SentenceTransformer(folder, model_kwargs={"dtype": "float32"}).encode(phrases, normalize_embeddings=True)
    np.testing.assert_allclose(encode(EmbedConfig(folder, precision="float32"), phrases, "cpu"), expected, atol=1e-6)
    np.testing.assert_allclose(key_vectors(load_encoder(folder), phrases), expected, atol=1e-6)


def test_vectors_that_were_computed_in_bfloat16_are_still_known_for_the_encoders(encoder_folder, tokenizer, tmp_path):
    half = load_encoder(str(tiny.save(tmp_path, tiny.encoder().bfloat16(), tokenizer)))
    check_same_encoder(half, np.ones(1), [0.995], "table", "name")
    for encoder, cosine in ((half, 0.9), (load_encoder(str(encoder_folder)), 0.995)):
        with pytest.raises(gramtable.Error, match="gives others"):
            check_same_encoder(encoder, np.ones(1), [cosine], "table", "name")
