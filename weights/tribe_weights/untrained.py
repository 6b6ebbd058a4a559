"""Seeded weights at the published sizes, for trying the tools and timing them."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping

import numpy as np
import torch
import yaml

from tribe_weights.checkpoint import Checkpoint, Origin
from tribe_weights.config import Config, read_config
from tribe_weights.schema import expected_shapes

FEATURE_DIMS = {"text": (2, 3072), "audio": (2, 1024), "video": (2, 1408)}
OUTPUTS, WINDOW_ROWS = 20484, 100


def untrained(feature_dims: Mapping[str, tuple[int, int]] = FEATURE_DIMS) -> Checkpoint:
    """The published network filled with noise, the same on every machine."""
    settings = {
        "data": {
            "features_to_use": list(feature_dims),
            "duration_trs": WINDOW_ROWS,
            "neuro": {"frequency": 1.0, "offset": 5.0},
        },
        "brain_model_config": {
            "projector": {"hidden_sizes": None},
            "hidden": 1152,
            "max_seq_len": 1024,
            "encoder": {"depth": 8, "heads": 8, "ff_mult": 4},
            "low_rank_head": 2048,
            "subject_layers": {"n_subjects": 1},
        },
    }
    text = yaml.safe_dump(settings)
    build_args = {"feature_dims": dict(feature_dims), "n_outputs": OUTPUTS, "n_output_timesteps": WINDOW_ROWS}
    config = read_config(text, build_args, {"predictor.weights": (1, 2048, OUTPUTS)})
    origin = Origin("untrained", licence="Apache-2.0", untrained=True)
    return Checkpoint.validated(seeded_tensors(config), text, build_args, origin)


def seeded_tensors(config: Config) -> dict[str, torch.Tensor]:
    """Noise for every tensor of a config, scaled so that activations stay near 1."""
    return {name: _seeded(name, shape, config) for name, shape in expected_shapes(config).items()}


def _seeded(name: str, shape: tuple[int, ...], config: Config) -> torch.Tensor:
    if name.endswith("inv_freq"):
        return torch.tensor(config.rotary_frequencies)
    if name == "predictor.weights":
        mean, spread = 0.0, 0.15 / math.sqrt(shape[1])  # real predictions have a spread near 0.1
    elif name.endswith("bias"):
        mean, spread = 0.0, 0.03
    elif name == "time_pos_embed":
        mean, spread = 0.0, 0.5
    elif len(shape) == 1:
        mean, spread = 1.0, 0.05
    else:
        mean, spread = 0.0, 1 / math.sqrt(shape[-1])
    noise = np.random.default_rng(zlib.crc32(name.encode())).random(shape, dtype=np.float32)
    return torch.from_numpy(noise).sub_(0.5).mul_(spread * math.sqrt(12)).add_(mean)
