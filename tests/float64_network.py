"""TRIBE v2 in NumPy float64, step by step and with no saving. It shares no code with the product."""

import math

import numpy as np
import torch
import yaml
from scipy.special import erf, softmax

ACTIVATIONS = {
    "gelu": lambda u: u * (1 + erf(u / math.sqrt(2))) / 2,
    "relu": lambda u: np.maximum(u, 0),
    "elu": lambda u: np.where(u > 0, u, np.expm1(u)),
    None: lambda u: u,
}


def predict(folder, features, duration=None, subject_row=-1):
    settings = yaml.safe_load((folder / "config.yaml").read_text())
    data, model = settings["data"], settings["brain_model_config"]
    state = torch.load(folder / "best.ckpt", weights_only=True)["state_dict"]
    w = {name[len("model.") :]: tensor.double().numpy() for name, tensor in state.items()}
    tr, n_rows = 1 / data["neuro"]["frequency"], data["duration_trs"]
    steps = round(2 * n_rows * tr)
    duration = duration or max(x.shape[-1] for x in features.values()) / 2

    rows = []
    for window in range(math.ceil(duration / (n_rows * tr))):
        parts = []
        for name in data["features_to_use"]:
            if name in features:
                piece = features[name][..., window * steps : (window + 1) * steps].astype(np.float64)
                piece = np.pad(piece, [(0, 0), (0, 0), (0, steps - piece.shape[-1])])
                vectors = piece.mean(0) if model.get("layer_aggregation") == "mean" else np.concatenate(piece)
                parts.append(mlp(w, f"projectors.{name}", model["projector"], vectors.T))
            else:
                parts.append(np.zeros((steps, model["hidden"] // len(data["features_to_use"]))))
        x = encode(w, model, np.hstack(parts))
        x = x @ w["low_rank_head.weight"].T if model["low_rank_head"] else x
        y = x @ w["predictor.weights"][subject_row] + w["predictor.bias"][subject_row]
        rows += [y[r * steps // n_rows : math.ceil((r + 1) * steps / n_rows)].mean(0) for r in range(n_rows)]
    return np.array([row for k, row in enumerate(rows) if k * tr < duration])


def affine(w, name, x):
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def mlp(w, prefix, settings, x):
    if not settings["hidden_sizes"]:
        return affine(w, prefix, x)
    index = 0
    for _ in settings["hidden_sizes"]:
        x = affine(w, f"{prefix}.{index}", x)
        if settings["norm_layer"]:
            index += 1
            x = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
            x = x * w[f"{prefix}.{index}.weight"] + w[f"{prefix}.{index}.bias"]
        x = ACTIVATIONS[settings["activation_layer"]](x)
        index += 3
    return affine(w, f"{prefix}.{index}", x)


def norm(x, g):
    return g * math.sqrt(x.shape[1]) * x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), 1e-12)


def encode(w, model, x):
    if model.get("temporal_smoothing"):
        taps = w["temporal_smoothing.weight"][:, 0]
        x = np.column_stack([np.correlate(x[:, c], taps[c], "same") for c in range(x.shape[1])])
    if model.get("combiner"):
        x = mlp(w, "combiner", model["combiner"], x)
    x = x + w["time_pos_embed"][0, : len(x)]
    for i in range(2 * model["encoder"]["depth"]):
        layer = f"encoder.layers.{i}"
        y = norm(x, w[f"{layer}.0.0.g"])
        if i % 2:
            y = affine(w, f"{layer}.1.ff.2", ACTIVATIONS["gelu"](affine(w, f"{layer}.1.ff.0.0", y)))
        else:
            q, k, v = (np.hsplit(affine(w, f"{layer}.1.to_{c}", y), model["encoder"]["heads"]) for c in "qkv")
            y = affine(w, f"{layer}.1.to_out", np.hstack([head(*qkv) for qkv in zip(q, k, v, strict=True)]))
        x = y + x * w[f"{layer}.2.residual_scale"]
    return norm(x, w["encoder.final_norm.g"])


def head(q, k, v):
    return softmax(rotated(q) @ rotated(k).T / math.sqrt(q.shape[1]), axis=1) @ v


def rotated(x):
    spread = max(x.shape[1] // 2, 32)
    n = math.ceil(spread / 2)
    turns = np.exp(1j * np.outer(np.arange(len(x)), 10000.0 ** (-2 * np.arange(n) / spread)))
    z = (x[:, :n] + 1j * x[:, n : 2 * n]) * turns
    return np.hstack([z.real, z.imag, x[:, 2 * n :]])
