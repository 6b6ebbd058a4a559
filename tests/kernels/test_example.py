"""The example's decoder learns, and its loss follows plain PyTorch's with each kind of checkpointing."""

import runpy
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "kernels" / "examples" / "train_decoder.py"
ON_A_GPU = {"device": "cuda", "dim": 512, "batch": 4, "length": 600, "learning_rate": 2e-4}


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"device": "cpu", "bf16": False, "dim": 32, "length": 24, "learning_rate": 1e-2}, 1e-4),
        pytest.param({**ON_A_GPU, "bf16": True}, 1e-2, marks=pytest.mark.gpu),
    ],
    ids=["references in fp32", "kernels in bf16"],
)
def test_the_losses_fall_and_follow_one_another(settings, tolerance, capsys):
    example = runpy.run_path(str(EXAMPLE))
    runs = torch.tensor(example["compare"](example["Settings"](layers=2, steps=12, **settings)))
    assert runs.shape == (6, 12)
    assert (runs[:, -1] < 0.8 * runs[:, 0]).all()
    torch.testing.assert_close(runs, runs[1].expand_as(runs), rtol=tolerance, atol=0)
    # Checkpointing computes the same values again, so it may change only the order of some sums.
    torch.testing.assert_close(runs[::2], runs[0].expand(3, -1), rtol=tolerance / 10, atol=0)
    assert capsys.readouterr().out.count(f"{runs[0, 0]:.4f}") >= 3
