"""How a checkpoint's features were made: each modality's backbone, layers and grouping."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from tribe_weights.config import FEATURE_RATE, used_modalities
from tribe_weights.settings import Settings

Groups = tuple[tuple[int, ...], ...]  # for each group, the hidden states that it averages

# Settings that are supported at their published value alone.
_FIXED_FEATURE: dict[str, dict[str, Any]] = {
    "text": {"name": "HuggingFaceText", "contextualized": True},
    "audio": {"name": "Wav2VecBert", "norm_audio": True, "normalized": True, "layer_type": "transformer"},
    "video": {"name": "HuggingFaceVideo", "clip_duration": 4.0, "num_frames": None, "layer_type": ""},
}
_FIXED_EVENTS = {"aggregation": "sum", "frequency": FEATURE_RATE}
_FIXED_BACKBONE = {"token_aggregation": "mean", "cache_all_layers": False, "pretrained": True, "imsize": None}


@dataclass(frozen=True)
class Recipe:
    model: str
    depths: tuple[float, ...] = (0.5, 0.75, 1.0)
    kept_states: int | None = 20  # evenly spaced, before depths are counted
    aggregation: str | None = "group_mean"

    def groups(self, n_blocks: int) -> Groups:
        """State 0 enters the first block, and state i leaves block i."""
        states = list(range(n_blocks + 1))
        if self.kept_states and len(states) > self.kept_states:
            states = [round(i * n_blocks / max(self.kept_states - 1, 1)) for i in range(self.kept_states)]
        places = sorted({math.floor(depth * (len(states) - 1)) for depth in self.depths})
        if len(places) == 1 or self.aggregation is None:
            return tuple((states[place],) for place in places)
        if self.aggregation == "mean":
            return (tuple(states[place] for place in places),)
        return tuple(tuple(states[a:b]) for a, b in pairwise([*places[:-1], places[-1] + 1]))


PUBLISHED_RECIPES = {
    "text": Recipe("meta-llama/Llama-3.2-3B"),
    "audio": Recipe("facebook/w2v-bert-2.0", kept_states=None),
    "video": Recipe("facebook/vjepa2-vitg-fpc64-256"),
}


def read_recipes(config_text: str, untrained: bool = False) -> dict[str, Recipe]:
    """A recipe for each modality that the network reads."""
    if untrained:
        return dict(PUBLISHED_RECIPES)
    data = Settings.parse(config_text).section("data")
    data.choice("n_layers_to_use", None)
    masked = data.get("features_to_mask")
    masked = masked if isinstance(masked, list) else []
    return {name: _read_recipe(name, data) for name in used_modalities(data) if name not in masked}


def _read_recipe(modality: str, data: Settings) -> Recipe:
    feature = data.section(f"{modality}_feature")
    backbone = feature.section("image") if modality == "video" else feature
    for section, fixed in ((feature, _FIXED_FEATURE[modality] | _FIXED_EVENTS), (backbone, _FIXED_BACKBONE)):
        for key, value in fixed.items():
            section.choice(key, value)
    if not isinstance(model := backbone.get("model_name"), str) or not model:
        raise backbone.invalid("model_name", "a hub id")
    # Audio was never thinned, although its config has the setting too.
    thinned = modality != "audio" and backbone.get("cache_n_layers") is not None
    own_depths = data.get("layers_to_use") is None
    grouping = data if "layer_aggregation" in data.values else backbone
    return Recipe(
        model,
        _read_depths(backbone, "layers") if own_depths else _read_depths(data, "layers_to_use"),
        backbone.count("cache_n_layers") if thinned else None,
        grouping.choice("layer_aggregation", "group_mean", "mean", None),
    )


def _read_depths(section: Settings, key: str) -> tuple[float, ...]:
    depths = section.get(key) if isinstance(section.get(key), list) else [section.get(key)]
    if not depths or not all(type(depth) in (int, float) and 0 <= depth <= 1 for depth in depths):
        raise section.invalid(key, "a depth from 0 to 1, or a list of them")
    return tuple(depths)
