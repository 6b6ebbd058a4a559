"""The tensors that a config calls for, and the check that a file holds exactly those."""

from __future__ import annotations

from tribe_weights.config import Config, Mlp, Shapes
from tribe_weights.errors import WeightsError


def expected_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """Name -> shape of every tensor, without Lightning's `model.` prefix."""
    hidden, inner = config.hidden, config.feed_forward
    concatenated = config.projected * len(config.features)
    shapes: dict[str, tuple[int, ...]] = {}
    for name, size in config.inputs.items():
        shapes |= _mlp_shapes(config.projector, f"projectors.{name}", size.channels, config.projected)
    if config.smoothing:
        shapes["temporal_smoothing.weight"] = (concatenated, 1, config.smoothing)
    if config.combiner:
        shapes |= _mlp_shapes(config.combiner, "combiner", concatenated, hidden)
    shapes["time_pos_embed"] = (1, config.positions, hidden)
    shapes["encoder.rotary_pos_emb.inv_freq"] = (len(config.rotary_frequencies),)

    attention: Shapes = {f"to_{name}.weight": (hidden, hidden) for name in ("q", "k", "v", "out")}
    feed_forward: Shapes = {
        "ff.0.0.weight": (inner, hidden),
        "ff.0.0.bias": (inner,),
        "ff.2.weight": (hidden, inner),
        "ff.2.bias": (hidden,),
    }
    for i in range(2 * config.depth):
        shapes[f"encoder.layers.{i}.0.0.g"] = (1,)
        for name, shape in (feed_forward if i % 2 else attention).items():
            shapes[f"encoder.layers.{i}.1.{name}"] = shape
        shapes[f"encoder.layers.{i}.2.residual_scale"] = (hidden,)
    shapes["encoder.final_norm.g"] = (1,)

    if config.rank:
        shapes["low_rank_head.weight"] = (config.rank, hidden)
    shapes["predictor.weights"] = (config.subject_rows, config.rank or hidden, config.outputs)
    shapes["predictor.bias"] = (config.subject_rows, config.outputs)
    return shapes


def check_shapes(shapes: Shapes, config: Config) -> None:
    """Raise unless these are exactly the tensors that the config calls for."""
    mismatch = "the weights and the config do not belong together"
    # Absurd sizes would take too long to spell out as names and shapes.
    if config.depth > len(shapes) or config.hidden > 2**20:
        raise WeightsError(
            f"the config's depth or width is far beyond these {len(shapes)} tensors; {mismatch}"
        )
    expected = expected_shapes(config)
    if missing := [name for name in expected if name not in shapes]:
        raise WeightsError(f"tensor {missing[0]} is missing{_others(missing)}; {mismatch}")
    if extra := [name for name in shapes if name not in expected]:
        raise WeightsError(f"tensor {extra[0]} is unexpected{_others(extra)}; {mismatch}")
    if wrong := [name for name in expected if shapes[name] != expected[name]]:
        found = f"has shape {shapes[wrong[0]]} instead of {expected[wrong[0]]}"
        raise WeightsError(f"tensor {wrong[0]} {found}{_others(wrong)}; {mismatch}")


def _others(names: list[str]) -> str:
    return f" (and {len(names) - 1} more)" if len(names) > 1 else ""


def _mlp_shapes(mlp: Mlp, prefix: str, n_in: int, n_out: int) -> dict[str, tuple[int, ...]]:
    sizes = (n_in, *mlp.hidden_sizes, n_out)
    shapes: dict[str, tuple[int, ...]] = {}
    for i, (linear, norm) in enumerate(mlp.layer_names(prefix)):
        shapes[f"{linear}.weight"] = (sizes[i + 1], sizes[i])
        if mlp.bias:
            shapes[f"{linear}.bias"] = (sizes[i + 1],)
        if norm:
            shapes[f"{norm}.weight"] = shapes[f"{norm}.bias"] = (sizes[i + 1],)
    return shapes
