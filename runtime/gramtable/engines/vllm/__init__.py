"""The adapter for vLLM: a logits processor that its workers load."""
