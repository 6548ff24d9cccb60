"""Checks a GGUF's vocabulary, and recognises the model that it was converted from."""

from typing import Any

import gguf
import numpy as np

from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.tokenizer import ordinary_tokens, plain_tokenizer
from gramtable_schemas.arrays import Array
from gramtable_schemas.calibration import Calibration, same_samples, sampled_places
from gramtable_schemas.errors import Error

_ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
_LEAST_ERROR = 1e-12


def check_vocabulary(llama: Any, reader: PhraseReader) -> None:
    """Refuses a model that numbers its tokens otherwise than the table. Added tokens may differ."""
    size = llama.n_vocab()
    for text, token in ordinary_tokens(plain_tokenizer(reader.tokenizer_json())).items():
        if token >= size or llama._model.token_get_text(token) != text:
            raise Error(
                f"{llama.model_path} has another vocabulary than '{reader.tokenizer.model}', for which {reader.path} "
                "was built. Use a GGUF with that vocabulary, or build a table for the model that this one came from."
            )


def calibration_for(llama: Any, calibrations: list[Calibration]) -> Calibration | None:
    """Finds the calibrations whose norms are the GGUF's, which no quantization touches, and takes the nearest."""
    architecture = _ARCHITECTURES.get(llama.metadata.get("general.architecture"))
    if not calibrations or architecture is None:
        return None
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(llama.model_path).tensors}
    names = gguf.get_tensor_name_map(
        architecture, int(llama.metadata[f"{gguf.MODEL_ARCH_NAMES[architecture]}.block_count"])
    )
    fitting = []
    for calibration in calibrations:
        own = {
            names.get_name(name.replace("language_model.", ""), (".weight",)): samples
            for name, samples in calibration.signature.items()
        }
        pairs = {name: (tensors[name], np.array(own[name])) for name in own.keys() & tensors.keys()}
        norms = [
            (_samples(tensor), samples) for name, (tensor, samples) in pairs.items() if name.endswith("norm.weight")
        ]
        # Gemma's norms are stored with the 1 that it adds to them.
        if norms and all(same_samples(found, known) or same_samples(found, known + 1) for found, known in norms):
            fitting.append((calibration, list(pairs.values())))
    if len(fitting) > 1:
        fitting.sort(key=lambda fit: _distance(fit[1]))
    return fitting[0][0] if fitting else None


def _distance(pairs: list[tuple[Any, Array]]) -> float:
    """Averages the errors' logs, so that a matrix which conversion has reordered weighs no more than any other."""
    return float(np.mean([np.log(np.square(_samples(tensor) - known).sum() + _LEAST_ERROR) for tensor, known in pairs]))


def _samples(tensor: Any) -> Array:
    rows, columns = np.divmod(sampled_places(int(tensor.n_elements)), int(tensor.shape[0]))
    values = gguf.dequantize(np.array(tensor.data.reshape(-1, tensor.data.shape[-1])[rows]), tensor.tensor_type)
    return np.array(values[np.arange(len(rows)), columns])
