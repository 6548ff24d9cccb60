"""The decoding step and the drafter, for any engine. It needs Numba, and torch only for logits on a device."""
