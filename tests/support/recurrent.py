"""Recurrent states the plain way: through a model's own cache, one token at a time."""

import torch


def _parts(cache):
    return [part[0] for layer in cache.layers for part in (layer.conv_states, layer.recurrent_states)]


@torch.no_grad()
def state_after(model, tokens):
    return torch.cat([part.flatten() for part in _parts(model(torch.tensor([tokens]), use_cache=True).cache)])


@torch.no_grad()
def logits_from(model, state, question, layers=None):
    cache = model(torch.tensor([[0]]), use_cache=True).cache
    parts = _parts(cache)
    for number, values in enumerate(state.split([part.numel() for part in parts])):
        parts[number].copy_(values.view_as(parts[number]) * (layers is None or number < 2 * layers))
    return torch.cat([model(torch.tensor([[token]]), cache=cache).logits[0] for token in question])
