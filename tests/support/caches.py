"""The KV cache under the name that this version of transformers gives it."""

from dataclasses import fields

from transformers.modeling_outputs import CausalLMOutputWithPast

_NAME = "cache" if "cache" in {field.name for field in fields(CausalLMOutputWithPast)} else "past_key_values"


def cache_of(output):
    return output[_NAME]


def using(cache):
    return {_NAME: cache}
