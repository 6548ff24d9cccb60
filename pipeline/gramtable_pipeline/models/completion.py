"""Continues a prompt."""

from typing import Any, NamedTuple

import torch

from gramtable.pretrained.loading import auto_tokenizer
from gramtable.pretrained.models import check_chat_template, context_length
from gramtable_schemas.errors import Error

_GREEDY_TEMPERATURE = 1e-5  # dividing by less would overflow


class Sampling(NamedTuple):
    max_new_tokens: int
    temperature: float
    seed: int
    chat: bool


class Continuation(NamedTuple):
    text: str
    tokens: list[int]  # the prompt's too
    new: int


def chat_prompt(tokenizer: Any, message: str) -> str:
    check_chat_template(tokenizer)
    messages = [{"role": "user", "content": message}]
    return str(tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False))


def continue_prompt(model: Any, prompt: str, sampling: Sampling) -> Continuation:
    tokenizer = auto_tokenizer(model.name_or_path)
    text = chat_prompt(tokenizer, prompt) if sampling.chat else prompt
    inputs = tokenizer(text, add_special_tokens=not sampling.chat, return_tensors="pt")
    ids = inputs["input_ids"].to(model.device)
    if not ids.numel():
        raise Error("The prompt is empty. Give some text to continue.")
    needed = ids.shape[1] + sampling.max_new_tokens
    if (room := context_length(model, needed)) < needed:
        raise Error(f"The model reads at most {room:,} tokens. Shorten the prompt, or lower --max-new-tokens.")
    is_sampled = sampling.temperature > _GREEDY_TEMPERATURE
    options = {"do_sample": True, "temperature": sampling.temperature} if is_sampled else {"do_sample": False}
    torch.manual_seed(sampling.seed)
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=sampling.max_new_tokens, **options)
    # Decoded with the prompt, because some tokenizers drop a space at the start.
    whole, given = tokenizer.batch_decode([output[0], ids[0]], skip_special_tokens=True)
    return Continuation(whole[len(given) :], output[0].tolist(), output.shape[1] - ids.shape[1])
