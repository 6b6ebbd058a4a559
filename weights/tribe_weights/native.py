"""Our own layout: one safetensors file whose metadata carries the config."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tribe_weights.checkpoint import Checkpoint, Origin
from tribe_weights.errors import WeightsError, first_line

METADATA_KEY = "tribe_weights"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Embedded:
    config_text: str
    build_args: Any
    origin: Origin


def save(checkpoint: Checkpoint, path: Path) -> None:
    """Write the checkpoint as a single file. Raises OSError if the disk refuses."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    checkpoint.check_finite()
    record = {
        "version": FORMAT_VERSION,
        "config": checkpoint.config_text,
        "build_args": checkpoint.build_args,
        "origin": asdict(checkpoint.origin),
    }
    # Copies, because safetensors refuses tensors that share storage.
    tensors = {name: tensor.contiguous().clone() for name, tensor in checkpoint.tensors.items()}
    try:
        save_file(tensors, path, metadata={METADATA_KEY: json.dumps(record)})
    except SafetensorError as error:
        raise OSError(first_line(error)) from error


def read_embedded(metadata: dict[str, str], path: Path) -> Embedded | None:
    """What `save` put in the file's metadata, or None if another program wrote the file."""
    if METADATA_KEY not in metadata:
        return None
    try:
        record = json.loads(metadata[METADATA_KEY])
        if record["version"] > FORMAT_VERSION:
            raise WeightsError(f"{path} has format version {record['version']}; upgrade tribe to read it")
        return Embedded(str(record["config"]), record["build_args"], Origin(**record["origin"]))
    except (ValueError, TypeError, KeyError) as error:
        raise WeightsError(f"{path} has a damaged embedded config; convert the checkpoint again") from error
