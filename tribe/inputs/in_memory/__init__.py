"""Stimuli that users make in Python. An array that could be read in two ways is refused."""
