"""Recurrent states as memory, for state-space models: PRECOG and SMC."""
