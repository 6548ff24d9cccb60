"""The logits that release 9607bc8 gave on its own tables. The recording must never be changed to make this pass."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from tokenizers import Tokenizer

import gramtable
from gramtable_schemas.calibration import decode_calibration, encode_calibration
from gramtable_schemas.held_out import decode_held_out
from tests.support import tiny
from tests.support.processors import own_processor

FIXTURES = Path(__file__).parents[1] / "fixtures"
ATTACHED = {
    "default": {},
    "ungated": {"methods": "continuations"},
    "vectors": {"methods": "vectors"},
    "inner": {"layer": 0},
    "ngm": {"methods": ("ngm", "continuations")},
    "longest": {"methods": ("tf_engram", "back_off")},
    "weighted": {"methods": gramtable.TFEngram(strength=0.7, selection="weighted")},
}


def processed(folder, tokens, vocab_size):
    """For contexts that are short, long, repetitive and of two texts."""
    contexts = [tokens[:1], tokens[:2], tokens[:9], tokens[:200], tokens[:30] * 2, [*tokens[:5], -1, *tokens[:2]]]
    logits = 3 * np.random.RandomState(0).randn(len(contexts), vocab_size).astype(np.float32)
    with gramtable.open(folder) as table, warnings.catch_warnings(action="ignore"):
        processor = own_processor(table, pad_token_id=7)
        return np.stack(list(map(processor, contexts, logits)))


def attached(folder, tokens):
    """The calibration is given to a model whose weights are the same everywhere."""
    model, random = tiny.causal_model(), np.random.RandomState(0)
    for _, weights in sorted(model.named_parameters()):
        if weights.ndim == 2:
            weights.copy_(torch.from_numpy(0.1 * random.randn(*weights.shape)))
    (path,) = folder.glob("*/*.calibration")
    signature = {"model.norm.weight": [1.0] * 16}
    path.write_bytes(encode_calibration(replace(decode_calibration(path.read_bytes(), path), signature=signature)))
    ids, found = torch.tensor([tokens[:150], tokens[150:300]]), {}
    mask = torch.arange(150) >= torch.tensor([[0], [20]])
    with gramtable.open(folder) as table, warnings.catch_warnings(action="ignore"):
        for name, options in ATTACHED.items():
            with gramtable.attach(
                model, table, tokenizer=Tokenizer.from_file(str(path.with_name("tokenizer.json"))), **options
            ):
                found[name] = model(ids, attention_mask=mask).logits[:, [21, 70, 149]].numpy()
    return found


@torch.no_grad()
def logits_on_the_fixtures(scratch):
    calibrated, uncalibrated = FIXTURES / "version-1", FIXTURES / "version-1-kinds/phrases"
    text = np.concatenate(decode_held_out((calibrated / "generation-1/held-out.zst").read_bytes())).tolist()
    with gramtable.open(uncalibrated) as table:
        phrases = [token for number in range(100, 400) for token in table.phrase(number).tokens]
    return attached(shutil.copytree(calibrated, scratch / "table"), text) | {
        "processor": processed(calibrated, text, 600),
        "padded vocabulary": processed(calibrated, text, 640),
        "uncalibrated": processed(uncalibrated, phrases, 300),
    }


def test_released_tables_give_the_logits_that_they_gave(tmp_path):
    recorded, found = np.load(FIXTURES / "version-1-logits.npz"), logits_on_the_fixtures(tmp_path)
    assert found.keys() == set(recorded)
    for name, logits in found.items():
        np.testing.assert_allclose(logits, recorded[name], atol=1e-4, err_msg=name)
