"""The video encoder runs V-JEPA 2 on a clip, and averages each group of hidden states over all tokens.

The residual stream, the norms and the means stay in fp32, because real activations are too large for 16 bits.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tribe.core.errors import TribeError
from tribe.engine.extractors.pool import ATTENTION_WITHOUT_CUDNN, copy_to_device
from tribe.engine.extractors.tensors import StoredTensors, read_settings
from tribe.engine.extractors.video.blocks import Block
from tribe.engine.extractors.video.frames import CLIP_FRAMES
from tribe.engine.graphs import Graphs
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe_kernels.fused.video import fp8_reference, reference
from tribe_kernels.fused.video.protocol import VideoOps
from tribe_weights.backbones import Backbone
from tribe_weights.files import read_json
from tribe_weights.recipes import Groups

IMAGE_MEAN, IMAGE_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DEFAULTS = {
    "num_attention_heads": 16,
    "mlp_ratio": 4.0,
    "layer_norm_eps": 1e-6,
    "qkv_bias": True,
    "patch_size": 16,
    "tubelet_size": 2,
}


def _choose_ops(backend: str, is_fp8: bool) -> VideoOps:
    """Return the ops for this backend. fp8 on the torch backend is a simulation, for tests and benchmarks."""
    if backend == "torch":
        return fp8_reference if is_fp8 else reference
    from tribe_kernels.fused.video import fp8, kernels  # these need Triton, which is optional

    return fp8 if is_fp8 else kernels


class ClipEncoder:
    """V-JEPA 2's weights, with a forward pass that runs on the fused kernels or on plain PyTorch."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        config = self._config = read_settings(backbone, _DEFAULTS, {"hidden_act": ("gelu",)})
        device, width, is_fp8 = runtime.device, backbone.width, runtime.video_precision == "fp8"
        if is_fp8 and (width % 16 or int(width * config["mlp_ratio"]) % 16):
            raise TribeError(f"{backbone.name}: fp8 needs widths that are multiples of 16; use fp16")
        self._device, self._dtype = device, TORCH_DTYPES[runtime.precision]
        self._operand_dtype = fp8_reference.FP8 if is_fp8 else self._dtype
        self._uses_graphs = runtime.backend == "triton" and device.type == "cuda"
        self._graphs: dict[Groups, Graphs] = {}
        self._ops = _choose_ops(runtime.backend, is_fp8)
        self._attention_backends = (
            [SDPBackend.CUDNN_ATTENTION, *ATTENTION_WITHOUT_CUDNN]
            if runtime.architecture >= 90
            else ATTENTION_WITHOUT_CUDNN
        )
        tensors, patch = (
            StoredTensors(backbone, runtime, "vjepa2."),
            "encoder.embeddings.patch_embeddings.proj",
        )
        patch_shape = (3, config["tubelet_size"], config["patch_size"], config["patch_size"])
        self._embed = (
            tensors.on_device(f"{patch}.weight", width, *patch_shape).flatten(1),
            tensors.on_device(f"{patch}.bias", width),
        )

        def read_block(index: int) -> Block:
            name = f"encoder.layer.{index}"
            block = Block.read(tensors, name, config, torch.float32 if is_fp8 else self._dtype)
            return block.in_fp8() if is_fp8 else block

        self._blocks = tensors.read_blocks(read_block, backbone.depth)
        self._last_norm = tensors.layer_norm("encoder.layernorm", width, config["layer_norm_eps"])[:2]
        path = backbone.folder / "video_preprocessor_config.json"
        colours = {"image_mean": IMAGE_MEAN, "image_std": IMAGE_STD} | (
            read_json(path) if path.exists() else {}
        )
        self._mean, self._std = (
            255 * torch.tensor(colours[name], device=device) for name in ("image_mean", "image_std")
        )
        angles = _rotary_angles(config).to(device)
        self._cos, self._sin = angles.cos(), angles.sin()

    def __call__(self, clip: Tensor, groups: Groups) -> Tensor:
        """Return (groups, width) for a uint8 clip, (64, crop, crop, 3), which may be on any device."""
        clip = copy_to_device(clip, self._device)
        if not self._uses_graphs:
            return self._forward(clip, groups)
        # A clip takes 330 kernel launches. Without a graph, each competes with decoding for the GIL.
        if groups not in self._graphs:
            self._graphs[groups] = Graphs(lambda clips: self._forward(clips[0], groups)[None], self._device)
        return self._graphs[groups](clip[None])[0].clone()

    def _forward(self, clip: Tensor, groups: Groups) -> Tensor:
        ops, eps, means = self._ops, self._config["layer_norm_eps"], {}
        wanted = {state for group in groups for state in group}
        stream, update = F.linear(self._cut_patches(clip), *self._embed).float(), None
        with sdpa_kernel(self._attention_backends, set_priority=True):
            for state, block in enumerate(self._blocks):
                x = ops.add_layer_norm(stream, update, *block.norm1, eps, self._operand_dtype)
                if state in wanted:
                    means[state] = stream.mean(0)
                update = ops.self_attention(x, block.qkv, block.out, self._cos, self._sin)
                update = ops.feed_forward(stream, update, block.norm2, block.up, block.down, eps)
        # Training took the last state after this norm. From version 5.4, transformers gives it before.
        last = ops.add_layer_norm(stream, update, *self._last_norm, eps, torch.float32)
        means[len(self._blocks)] = last.mean(0)
        return torch.stack([torch.stack([means[state] for state in group]).mean(0) for group in groups])

    def _cut_patches(self, clip: Tensor) -> Tensor:
        """Return (tokens, 3 x frames x height x width), so that embedding is one matrix product."""
        frames, side = self._config["tubelet_size"], self._config["patch_size"]
        grid = self._config["crop_size"] // side
        pixels = ((clip[:, : grid * side, : grid * side] - self._mean) / self._std).to(self._dtype)
        cells = pixels.reshape(-1, frames, grid, side, grid, side, 3).permute(0, 2, 4, 6, 1, 3, 5)
        return cells.reshape(-1, 3 * frames * side * side)


def _rotary_angles(config: dict[str, Any]) -> Tensor:
    """Return the angles of the rotary position embedding, (tokens, head width).

    Time, row and column each get a third of the channels, and any left over do not rotate. As in training, a
    third lists its frequencies twice (a, b, a, b) and not in pairs (a, a, b, b).
    """
    head_dim, grid = (
        config["hidden_size"] // config["num_attention_heads"],
        config["crop_size"] // config["patch_size"],
    )
    pairs = head_dim // 6
    frequencies = (1 / 10000 ** (torch.arange(pairs) / pairs)).repeat(2)
    positions = torch.cartesian_prod(*map(torch.arange, (CLIP_FRAMES // config["tubelet_size"], grid, grid)))
    return F.pad((positions[:, :, None] * frequencies).flatten(1), (0, head_dim - 6 * pairs))
