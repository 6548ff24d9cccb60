"""Checks a GGUF's vocabulary, and recognises the model that it was converted from."""

import warnings
from typing import Any

import gguf
import numpy as np

from gramtable.phrases.reader import PhraseReader
from gramtable.pretrained.tokenizer import ordinary_tokens, plain_tokenizer
from gramtable_schemas.arrays import Array
from gramtable_schemas.calibration import Calibration, same_samples, sampled_places
from gramtable_schemas.errors import Error

_ARCHITECTURES = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
_LEAST_ERROR, _MOST_ERROR = 1e-9, 0.5  # relative; two bits leave about 0.3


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
    """Finds the calibration whose samples of the weights are nearest to the GGUF's, if they are near enough."""
    name = llama.metadata.get("general.architecture")
    if not calibrations or name not in _ARCHITECTURES:
        return None
    names = gguf.get_tensor_name_map(_ARCHITECTURES[name], int(llama.metadata[f"{name}.block_count"]))
    try:
        tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(llama.model_path).tensors}
        distances = [_distance(calibration, tensors, names) for calibration in calibrations]
    except (ValueError, NotImplementedError) as error:  # llama.cpp has some types before the gguf package does
        warnings.warn(
            f"Can't read the weights in {llama.model_path}, so no calibration is found: {error}", stacklevel=4
        )
        return None
    return calibrations[int(np.argmin(distances))] if min(distances) < np.inf else None


def _distance(calibration: Calibration, tensors: dict[str, Any], names: Any) -> float:
    """Is infinite unless the norms are equal, which no quantization touches, and some matrix is close."""
    errors = []
    for parameter, samples in calibration.signature.items():
        name, known = names.get_name(parameter.replace("language_model.", ""), (".weight",)), np.array(samples)
        if name not in tensors:
            continue
        found = _samples(tensors[name])
        if len(tensors[name].shape) > 1:
            errors.append(np.linalg.norm(found - known) / (np.linalg.norm(known) + _LEAST_ERROR) + _LEAST_ERROR)
        elif name.endswith("norm.weight") and not (same_samples(found, known) or same_samples(found, known + 1)):
            return np.inf  # Gemma's are stored with the 1 that it adds to them
    # By their logs, so that a matrix which conversion has reordered does not drown the others.
    return float(np.log(errors).mean()) if min(errors, default=1) < _MOST_ERROR else np.inf


def _samples(tensor: Any) -> Array:
    rows, columns = np.divmod(sampled_places(int(tensor.n_elements)), int(tensor.shape[0]))
    values = gguf.dequantize(np.array(tensor.data.reshape(-1, tensor.data.shape[-1])[rows]), tensor.tensor_type)
    return np.array(values[np.arange(len(rows)), columns])
