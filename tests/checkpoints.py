"""Checkpoints and features for tests, made without the reference data."""

import json

import numpy as np
import torch
import yaml
from safetensors.torch import save_file
from scipy.signal import oaconvolve

from seeded import seeded
from tribe_weights.config import read_config
from tribe_weights.untrained import seeded_tensors

DIMS = {"text": (2, 24), "audio": (2, 10), "video": (2, 14)}
BACKBONE_DIMS = {"text": (1, 32), "audio": (1, 16), "video": (1, 48)}


def settings_with(changes=None):
    """Return a small config. `changes` maps dotted keys, such as `model.hidden`, to new values."""
    settings = {
        "data": {
            "features_to_use": list(DIMS),
            "frequency": 2.0,
            "duration_trs": 10,
            "neuro": {"frequency": 1.0, "offset": 5.0},
            "subject_id": {"predefined_mapping": {"study/ada": 0, "study/bo": 1, "study/cy": 2}},
        },
        "brain_model_config": {
            "projector": {
                "name": "Mlp",
                "hidden_sizes": None,
                "norm_layer": "layer",
                "activation_layer": "gelu",
            },
            "hidden": 96,
            "max_seq_len": 64,
            "encoder": {"depth": 2, "heads": 2, "ff_mult": 2},
            "low_rank_head": 40,
            "subject_layers": {"n_subjects": 3},
        },
    }
    for dotted, value in (changes or {}).items():
        *path, key = dotted.replace("model.", "brain_model_config.", 1).split(".")
        section = settings
        for name in path:
            section = section[name]
        section[key] = value
    return settings


def extractor_settings(backbones):
    """Return the config changes that name these backbone folders, with the published layers."""
    layers = {"layers": [0.5, 0.75, 1.0], "cache_n_layers": 20}
    return {
        "data.text_feature": {"model_name": str(backbones.text), **layers},
        "data.audio_feature": {"model_name": str(backbones.audio), **layers},
        "data.video_feature": {"image": {"model_name": str(backbones.video), **layers}},
    }


def write_checkpoint(
    folder, changes=None, *, dims=DIMS, outputs=50, subject_rows=1, layout="ckpt", build_args=True, edit=None
):
    """Write a small checkpoint and return its folder. `edit` may change the tensors first."""
    folder.mkdir(parents=True)
    settings = settings_with(changes)
    text = yaml.safe_dump(settings)
    arguments = {
        "feature_dims": dims,
        "n_outputs": outputs,
        "n_output_timesteps": settings["data"]["duration_trs"],
    }
    tensors = seeded_tensors(read_config(text, arguments, {"predictor.weights": (subject_rows, 1, outputs)}))
    if edit:
        edit(tensors)
    (folder / "config.yaml").write_text(text)
    if layout == "ckpt":
        content = {"state_dict": {f"model.{name}": tensor for name, tensor in tensors.items()}}
        torch.save(content | ({"model_build_args": arguments} if build_args else {}), folder / "best.ckpt")
    else:
        save_file(tensors, folder / "model.safetensors")
        if build_args:
            (folder / "build_args.json").write_text(json.dumps(arguments, sort_keys=True))
    return folder


def write_full_size_checkpoint(folder):
    """Write the 709 MB checkpoint from which the expected outputs in `seeded/` were computed."""
    folder.mkdir(parents=True, exist_ok=True)
    sizes = {
        "data.duration_trs": seeded.BUILD_ARGS["n_output_timesteps"],
        "model.hidden": seeded.HIDDEN,
        "model.max_seq_len": seeded.POSITIONS,
        "model.encoder": {"depth": seeded.DEPTH, "heads": 8, "ff_mult": 4},
        "model.low_rank_head": seeded.RANK,
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(settings_with(sizes)))
    tensors = {f"model.{name}": torch.from_numpy(array) for name, array in seeded.state_dict().items()}
    torch.save({"state_dict": tensors, "model_build_args": seeded.BUILD_ARGS}, folder / "best.ckpt")


def random_features(steps=20, dims=DIMS, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal((*size, steps), dtype=np.float32) for name, size in dims.items() if size
    }


def slow_noise(shape, width, seed=0):
    """Return noise of unit variance that is smooth along its last axis."""
    white = np.random.default_rng(seed).standard_normal(shape, np.float32)
    reach = int(4 * width + 0.5)
    padded = np.pad(white, [(0, 0)] * (white.ndim - 1) + [(reach, reach)], "symmetric")
    gaussian = np.exp(-0.5 * (np.arange(-reach, reach + 1, dtype=np.float32) / width) ** 2)
    noise = oaconvolve(padded, np.array(gaussian, ndmin=white.ndim), "valid", axes=-1)
    return noise / noise.std()
