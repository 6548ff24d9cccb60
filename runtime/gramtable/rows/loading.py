"""Loads a model with tables of rows in place of its large embeddings, whose matrices are never read."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import safe_open
from transformers.utils import cached_file

from gramtable.pretrained.causal import cache_among
from gramtable.pretrained.loading import LOADING, load_pretrained
from gramtable.rows.embedding import TieredEmbedding
from gramtable_schemas.checksums import checksum
from gramtable_schemas.errors import Error
from gramtable_schemas.hashing import qwen_hashing
from gramtable_schemas.keys import BOUNDARY
from gramtable_schemas.rows import sampled_rows

_HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")
_TOKENS_STATE = 2  # the convolution state in which Qwen's n-gram layer caches its last tokens


def load_with_tiered_embeddings(
    name: str, tables: Sequence[Any], budgets: dict[str, Any], options: dict[str, Any]
) -> Any:
    hub = {key: options[key] for key in _HUB_OPTIONS if key in options}
    config = options.get("config") or name
    if not isinstance(config, transformers.PreTrainedConfig):
        config = load_pretrained(transformers.AutoConfig.from_pretrained, str(config), "model", **hub)
    named = (getattr(transformers, architecture, None) for architecture in config.architectures or ())
    model_class = next(filter(None, named), None) or transformers.MODEL_FOR_CAUSAL_LM_MAPPING.get(type(config), None)
    if model_class is None:
        raise Error(f"transformers has no class for '{name}'. Build the model yourself, and assign a TieredEmbedding.")
    with LOADING, ExitStack() as opened:
        embeddings = [opened.enter_context(TieredEmbedding(table, **budgets)) for table in tables]
        places: dict[str, TieredEmbedding] = {}

        def build(_: type, *args: Any, **kwargs: Any) -> Any:
            model = model_class(*args, **kwargs)  # on the meta device
            for embedding in embeddings:
                places[_remove_embedding(model, embedding)] = embedding
            return model

        # It goes by the real class's name, which transformers looks things up by, and makes instances of that class.
        loader: Any = type(
            model_class.__name__, (model_class,), {"__new__": build, "__module__": model_class.__module__}
        )
        model = loader.from_pretrained(name, **options)
        loaded = model[0] if options.get("output_loading_info") else model
        for place, embedding in places.items():
            _check_same_matrix(Path(cached_file(name, "config.json", **hub)).parent, embedding)
            loaded.set_submodule(place, embedding.to(loaded.dtype).eval())
            _prefetch_from_tokens(loaded, place)
        opened.pop_all()
    return model


def _remove_embedding(model: Any, embedding: TieredEmbedding) -> str:
    """Removes the embedding that the table was packed from, and returns its name."""
    reader = embedding.reader
    steps = reader.matrix.name.split(".")[::-1]

    def shared_steps(name: str) -> int:
        """Counts the parts that end both names, because transformers may change a name's start as it loads."""
        return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(name.split(".")[::-1], steps, strict=False))))

    modules, shape = dict(model.named_modules()), embedding.weight.shape
    fitting = [name for name, m in modules.items() if isinstance(m, torch.nn.Embedding) and m.weight.shape == shape]
    place = max(fitting, key=shared_steps, default="")
    if not shared_steps(place):
        raise Error(
            f"{reader.path} holds {reader.matrix.name}, {shape[0]:,} by {shape[1]}, and this model has no such "
            "embedding. Pack the model's own checkpoint, and give each table once."
        )
    if any(f"{place}.weight" in pair for pair in model.all_tied_weights_keys.items()):
        raise Error(
            f"{place} is tied to another layer, which needs the whole matrix. Only an untied one can be tiered."
        )
    if type(modules[place]) is not torch.nn.Embedding or modules[place].max_norm is not None:
        raise Error(f"{place} does more than look rows up, so a TieredEmbedding can't stand in for it.")
    model.set_submodule(place, torch.nn.Identity())
    model._keys_to_ignore_on_load_unexpected.add(re.escape(".".join(steps[: shared_steps(place)][::-1]) + "."))
    return place


def _check_same_matrix(folder: Path, embedding: TieredEmbedding) -> None:
    """Compares a few rows of each part and of its scales, unless they have been deleted from the checkpoint."""
    reader = embedding.reader
    for path in folder.glob("*.safetensors"):
        with safe_open(path, "pt") as file:
            for name in reader.matrix.tensors.keys() & file.keys():
                if _sample_checksum(file, name) != reader.matrix.tensors[name]:
                    raise Error(f"{reader.path} was packed from other weights than {name} in {path}. Pack it again.")


def _sample_checksum(file: Any, name: str) -> str:
    tensor = file.get_slice(name)
    shape = tensor.get_shape()
    rows = [tensor[row : row + 1] for row in sampled_rows(shape[0])] if shape else [file.get_tensor(name)]
    return checksum(b"".join(row.reshape(-1).view(torch.uint8).numpy().tobytes() for row in rows))


def _prefetch_from_tokens(model: Any, place: str) -> None:
    """Starts the reads of hashed rows when a call begins, so that they run beside the layers that come first."""
    owner = model.get_submodule(place.rpartition(".")[0])
    if hasattr(owner, "layer_multipliers") and hasattr(owner, "head_vocab_sizes"):
        decoder = model.get_submodule(place.rpartition(".layers.")[0])
        decoder.register_forward_pre_hook(_Prefetch(owner, model.get_submodule(place)), with_kwargs=True)


class _Prefetch:
    def __init__(self, owner: Any, embedding: TieredEmbedding) -> None:
        self._embedding, self._layer = embedding, owner.layer_idx
        self._hashing = qwen_hashing(owner.layer_multipliers.tolist(), owner.head_vocab_sizes, owner.eos_token_id)

    def __call__(self, _: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        given = (kwargs.get("ple_input_ids"), kwargs.get("input_ids"), *args[:1])
        ids = next((ids for ids in given if ids is not None), None)
        if ids is None or ids.ndim != 2:
            return
        tokens, mask, cache = ids.cpu().numpy(), kwargs.get("attention_mask"), cache_among(kwargs)
        if isinstance(mask, torch.Tensor) and mask.ndim == 2 and mask.shape[1] >= ids.shape[1]:
            tokens = np.where(mask[:, -ids.shape[1] :].cpu().numpy(), tokens, BOUNDARY)
        if cache is not None and cache.has_previous_state(self._layer, _TOKENS_STATE):
            tokens = np.hstack([cache.layers[self._layer].conv_states[_TOKENS_STATE].cpu().numpy(), tokens])
        self._embedding.prefetch(self._hashing.addresses(tokens)[:, -ids.shape[1] :])
