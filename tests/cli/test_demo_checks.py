"""The demo's checks, with stand-in weights that are built to pass or to fail them."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import tribe
from checkpoints import write_checkpoint
from tribe.cli import demo_checks
from tribe.cli.demo import EXAMPLE
from tribe.inputs.opening import open_stimulus


def weights_with(edit):
    return write_checkpoint(
        Path("w"),
        {"data.features_to_use": ["audio"], "data.duration_trs": 100, "model.max_seq_len": 200},
        dims={"audio": (2, 1024)},
        outputs=20484,
        edit=edit,
    )


def answer_to_speech(areas, gain):
    """Return an edit after which these areas follow how much each step resembles the short clip's speech."""

    def edit(tensors):
        steps = torch.from_numpy(np.load(EXAMPLE / "speech.npz")["audio"]).flatten(0, 1)
        speech, silence = steps[:, 10:30].mean(1), steps[:, :6].mean(1)
        direction = (speech - silence) / (speech - silence).square().sum()
        for name in tensors:
            if any(part in name for part in ("to_out", "ff.2", "time_pos", "low_rank", "predictor")):
                tensors[name].zero_()
        tensors["projectors.audio.weight"].zero_()[0] = direction
        tensors["projectors.audio.bias"].fill_(1)[0] = -direction @ silence
        tensors["low_rank_head.weight"][0, 0] = 1
        vertices = np.concatenate([tribe.atlas("hcp")[f"{side}_{area}"] for side in "LR" for area in areas])
        tensors["predictor.weights"][0, 0, torch.from_numpy(vertices)] = gain

    return edit


def subtract_nearly_equal_numbers(tensors):
    """Make the result a difference that 16 bits cannot hold."""
    rank, head = tensors["low_rank_head.weight"], tensors["predictor.weights"][0]
    rank[1] = rank[0] * (1 + 1e-4)
    head[0], head[1] = 1e3, -1e3


def demo(run, edit, *options):
    result = run("demo", "--weights", weights_with(edit), "--json", *options)
    assert result.status == 0
    return json.loads(result.out)["checks"], " ".join(result.err.split())


@pytest.fixture(autouse=True)
def _without_files(monkeypatch):
    """Skip the volume and the page, which take most of the demo's time and have tests of their own."""
    monkeypatch.setattr("tribe.outputs.save.save_series", lambda *arguments: [])


def test_weights_that_answer_to_speech_pass_both_checks(run):
    checks, said = demo(run, answer_to_speech(["A4", "A5", "STSdp"], 0.5), "--precision", "fp16")
    speech, fp32 = checks["speech"], checks["fp32"]
    assert (speech["status"], fp32["status"], said.count("Check passed")) == ("passed", "passed", 2)
    assert (speech["speech"], speech["silence"]) == pytest.approx((0.5, 0), abs=0.1)
    assert 0 < fp32["error"] < 4 * torch.finfo(torch.float16).eps
    assert f"a difference of {speech['difference']:+.2f}" in said
    assert f"by {100 * fp32['error']:.2g}%" in said


@pytest.mark.parametrize(
    "edit",
    [None, answer_to_speech(["A4", "A5", "STSdp"], -0.5), answer_to_speech(["V1"], 0.5)],
    ids=["noise", "reversed", "another area"],
)
def test_weights_that_do_not_answer_to_speech_fail_and_plain_fp32_is_not_compared_with_itself(run, edit):
    checks, said = demo(run, edit, "--device", "cpu")
    assert (checks["speech"]["status"], checks["fp32"]["status"]) == ("failed", "skipped")
    assert ("check FAILED: the speech areas" in said, "Check passed" in said) == (True, False)
    assert "plain fp32 on the CPU, which is itself the reference" in said


def test_weights_that_16_bits_cannot_run_fail_the_comparison_with_fp32(run):
    checks, said = demo(run, subtract_nearly_equal_numbers, "--precision", "fp16")
    assert (checks["fp32"]["status"], checks["fp32"]["error"] > 0.1) == ("failed", True)
    assert "Predict with --precision fp32" in said


def test_weights_that_read_other_features_skip_the_speech_check(run):
    result = run("demo", "--json", "--precision", "bf16")
    checks = json.loads(result.out)["checks"]
    assert (checks["fp32"]["status"], checks["speech"]["status"]) == ("passed", "skipped")
    assert "Did not check the speech areas" in result.err


def test_the_compared_stretches_keep_clear_of_the_edges_and_of_each_other():
    words = open_stimulus(EXAMPLE / "speech.tsv").words
    first, last = (time + demo_checks.ADDED_SILENCE for time in (words[0].start, words[-1].end))
    duration = np.load(EXAMPLE / "speech_in_silence.npz")["duration"]
    assert duration == np.load(EXAMPLE / "speech.npz")["duration"] + 2 * demo_checks.ADDED_SILENCE
    assert all(first <= start and end <= last for start, end in demo_checks.SPEECH_SECONDS)
    (early_start, early_end), (late_start, late_end) = demo_checks.SILENT_SECONDS
    assert 4 <= early_start < early_end <= first - 4
    assert last + 5 <= late_start < late_end <= duration - 3
