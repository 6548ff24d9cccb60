"""Loads a causal model for the commands that run one."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
)
from transformers.utils import logging

from gramtable.pretrained.loading import auto_tokenizer, load_pretrained
from gramtable.pretrained.precision import supported, use_onednn
from gramtable_schemas.errors import Error

CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


def load_model(name: str, device: str = "auto", dtype: str = "auto") -> Any:
    device = chosen_device(device)
    return _load(name, chosen_dtype(dtype, device)).to(device)


def load_for_serving(name: str, device: str = "auto", dtype: str = "auto") -> Any:
    use_onednn(model := load_model(name, device, dtype))
    return model


def load_for_calibration(name: str, device: str, dtype: str) -> Any:
    """Makes "auto" bfloat16 on a CPU too, if it has instructions for that and the checkpoint is stored so."""
    device = chosen_device(device)
    if dtype == "auto" and load_model_config(name).dtype == torch.bfloat16 and device == "cpu":
        dtype = supported("bfloat16", device)
    return load_model(name, device, dtype)


def chosen_dtype(name: str, device: str) -> str:
    """Makes "auto" float32 on the CPU. Elsewhere it stays the checkpoint's own."""
    return "float32" if (name, device) == ("auto", "cpu") else name


def chosen_device(name: str) -> str:
    """Checks that a device can be used. "auto" is the GPU if there is one."""
    if name == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # by how torch lacks it
        reason = str(error).strip().split("\n")[0][:200]
        raise Error(f"The device '{name}' can't be used. Give cpu, or a GPU such as cuda:0. ({reason})") from error
    return name


def load_model_config(name: str) -> Any:
    return load_pretrained(AutoConfig.from_pretrained, name, "model")


def _load(name: str, dtype: str) -> Any:
    logging.disable_progress_bar()
    name = str(Path(name).resolve()) if Path(name).is_dir() else name
    config = load_model_config(name)
    # transformers would load a masked model with a causal head, and let it see the tokens that it is to predict.
    if config.is_encoder_decoder or any(kind.endswith("ForMaskedLM") for kind in config.architectures or ()):
        raise Error(f"'{name}' is not a causal language model. Choose one that predicts the next token.")
    # Some that also take images, as mistral3 does, are listed only there.
    is_multimodal = type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING and hasattr(config, "text_config")
    kind = AutoModelForImageTextToText if is_multimodal else AutoModelForCausalLM
    return load_pretrained(kind.from_pretrained, name, "model", dtype=dtype).eval()


def chat_model_for(name: str) -> str:
    """Returns a model's own name if it can chat, and otherwise that of a small instruct model."""
    with suppress(Error):
        if auto_tokenizer(name).chat_template:
            return name
    return CHAT_MODEL


def check_chat_template(tokenizer: Any) -> None:
    if not tokenizer.chat_template:
        raise Error(f"'{tokenizer.name_or_path}' has no chat template. Give an instruct model as --model.")


def context_length(model: Any, most: int) -> int:
    return min(most, getattr(model.config.get_text_config(), "max_position_embeddings", None) or most)
