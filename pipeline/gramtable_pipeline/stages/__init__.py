"""The stages of a build, one in each module, and what they are declared with."""
