"""Tiny stand-ins for real models, made on the spot."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    PreTrainedTokenizerFast,
)

VOCAB_SIZE = 600
CHAT_TEMPLATE = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_EXTRAS = {
    "gpt2": {},
    "mamba2": {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 8, "chunk_size": 16},
    "mamba": {"state_size": 8},
    "falcon_mamba": {"state_size": 8},
    "qwen4_exp_text": {
        "num_key_value_heads": 1,
        "head_dim": 16,
        "layer_types": ["linear_attention"] * 2 + ["full_attention"],
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 16,
        "num_experts": 2,
        "num_experts_per_tok": 1,
        "hc_count": 2,
        "hc_lowrank": 8,
        "num_hidden_layers": 3,
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 16,
        "indexer_compress_ratio": 4,
        "ple_layer_ids": [2],
        "ple_embed_dim": 16 * 24,
        "ngram_vocab_size_base": 20_000,
        "split_ngram_parts": 12,
    },
}


def tokenizer(texts):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet, special = pre_tokenizers.ByteLevel.alphabet(), ["<|end|>", "<|start|>"]
    backend.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=VOCAB_SIZE, initial_alphabet=alphabet, special_tokens=special)
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", pad_token="<|end|>", chat_template=CHAT_TEMPLATE
    )


def causal_model(architecture="llama", seed=0, **settings):
    torch.manual_seed(seed)
    extras = _EXTRAS.get(architecture, {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 16})
    ids = {"vocab_size": VOCAB_SIZE, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    config = AutoConfig.for_model(architecture, **_SHAPE | extras | ids | {"initializer_range": 0.1} | settings)
    return AutoModelForCausalLM.from_config(config).eval()


def encoder(width=24, seed=1):
    torch.manual_seed(seed)
    shape = _SHAPE | {"hidden_size": width, "intermediate_size": 32, "vocab_size": VOCAB_SIZE}
    return AutoModel.from_config(AutoConfig.for_model("bert", **shape))


def reranker():
    torch.manual_seed(2)
    shape = _SHAPE | {"intermediate_size": 32, "vocab_size": VOCAB_SIZE, "num_labels": 1, "initializer_range": 1.0}
    return AutoModelForSequenceClassification.from_config(AutoConfig.for_model("bert", **shape))


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder
