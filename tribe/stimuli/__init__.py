"""Files and arrays -> Features."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tribe.errors import TribeError
from tribe.features import Features
from tribe.staging import as_path
from tribe.stimuli.feature_files import from_mapping, read_feature_file

Stimulus = str | os.PathLike[str] | Features | Mapping[str, Any]


def as_features(stimulus: Stimulus) -> Features:
    """A feature file's path, Features, or a mapping from modality to an array or an array file's path."""
    if isinstance(stimulus, Features):
        return stimulus
    if isinstance(stimulus, str | os.PathLike):
        return read_feature_file(as_path(stimulus))
    if isinstance(stimulus, Mapping):
        return from_mapping(stimulus)
    raise TribeError(
        f"cannot predict from a {type(stimulus).__name__}; give a path, tribe.Features, "
        "or a mapping such as {'audio': array}"
    )
