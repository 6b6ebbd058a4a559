"""Get the hidden states of any causal language model, through transformers."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from tribe.engine.extractors.loading import load_model, mixed_precision, move_to_device
from tribe.engine.extractors.text.passes import Branches, Receivers
from tribe.engine.runtime import Runtime
from tribe_weights.backbones import Backbone


class TransformersModel:
    """A language model that `Llama` does not cover."""

    def __init__(self, backbone: Backbone, runtime: Runtime) -> None:
        self._model, self._runtime = move_to_device(load_model(backbone, "AutoModel"), runtime), runtime
        lists = (module for module in self._model.modules() if isinstance(module, nn.ModuleList))
        self._blocks = next(blocks for blocks in lists if len(blocks) == self._model.config.num_hidden_layers)

    def run(self, ids: Tensor, wanted: Tensor, receivers: Receivers, branches: Branches | None) -> None:
        """Do what `Llama.run` does."""

        def pass_on(state: int, values: Tensor) -> None:
            if state in receivers:
                receivers[state](values.flatten(0, 1)[wanted])

        with ExitStack() as hooks, mixed_precision(self._runtime):
            for state, block in enumerate(self._blocks):
                hook = block.register_forward_pre_hook(lambda _, args, i=state: pass_on(i, args[0]))
                hooks.enter_context(hook)
            embedded = self._model.get_input_embeddings()(ids.to(self._runtime.device)).float()
            out = self._model(inputs_embeds=embedded, use_cache=False, **_branch_inputs(branches))
            pass_on(len(self._blocks), out.last_hidden_state)


def _branch_inputs(branches: Branches | None) -> dict[str, Tensor]:
    """Return the branches as arguments of transformers, whose mask covers all tokens."""
    if not branches:
        return {}
    n_masked, size = branches.mask.shape
    causal = branches.mask.new_full((size - n_masked, size), -torch.inf).triu(1)
    return {
        "attention_mask": torch.cat([causal, branches.mask])[None, None],
        "position_ids": branches.positions[None],
    }
