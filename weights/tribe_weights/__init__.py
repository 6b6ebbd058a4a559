"""TRIBE v2 checkpoints: locate, read, validate, convert and seed.

Importing this package does not import torch; loading a checkpoint does.
"""

from tribe_weights.checkpoint import Checkpoint, Origin
from tribe_weights.config import Config
from tribe_weights.errors import HubError, WeightsError
from tribe_weights.loading import PUBLISHED, UNTRAINED, load, load_recipes
from tribe_weights.native import save

__all__ = [
    "PUBLISHED",
    "UNTRAINED",
    "Checkpoint",
    "Config",
    "HubError",
    "Origin",
    "WeightsError",
    "load",
    "load_recipes",
    "save",
]
