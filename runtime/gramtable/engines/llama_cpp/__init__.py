"""The adapter for llama.cpp, through llama-cpp-python. It needs no torch."""
