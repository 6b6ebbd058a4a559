"""Small checkpoints and features for tests, made without the reference data."""

import json

import numpy as np
import torch
import yaml
from safetensors.torch import save_file

from tribe_weights.config import read_config
from tribe_weights.untrained import seeded_tensors

DIMS = {"text": (2, 24), "audio": (2, 10), "video": (2, 14)}
BACKBONE_DIMS = {"text": (1, 32), "audio": (1, 16), "video": (1, 48)}


def settings_with(changes=None):
    """A small config, with `changes` given by dotted key."""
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
    """The changes with which a checkpoint names these folders, at the published depths."""
    layers = {"layers": [0.5, 0.75, 1.0], "cache_n_layers": 20}
    return {
        "data.text_feature": {"model_name": str(backbones.text), **layers},
        "data.audio_feature": {"model_name": str(backbones.audio), **layers},
        "data.video_feature": {"image": {"model_name": str(backbones.video), **layers}},
    }


def write_checkpoint(
    folder, changes=None, *, dims=DIMS, outputs=50, subject_rows=1, layout="ckpt", build_args=True, edit=None
):
    """`edit` may change the tensors before they are written."""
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


def random_features(steps=20, dims=DIMS, seed=0):
    random = np.random.default_rng(seed)
    return {
        name: random.standard_normal((*size, steps), dtype=np.float32) for name, size in dims.items() if size
    }
