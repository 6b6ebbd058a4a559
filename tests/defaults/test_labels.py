"""Pictures and messages say only what is so."""

import json
import re
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import tribe
from checkpoints import random_features
from tribe.brain.atlas import load_builtin_atlas
from tribe.outputs.views.canvas import Canvas

HCP = load_builtin_atlas("hcp")


@pytest.fixture
def drawn(monkeypatch):
    """Every text that is drawn into a picture, in order."""
    texts, draw = [], Canvas.text
    monkeypatch.setattr(
        Canvas,
        "text",
        lambda self, x, y, text, *a, **k: texts.append(text) or draw(self, x, y, text, *a, **k),
    )
    return texts


def regions_among(texts):
    names = {*HCP.regions, *HCP.pooled().regions}
    return [text for text in texts if text in names and (text == "44" or not text.isdigit())]  # not the ticks


def write_groups(planted):
    """Write two folders of noise, with these effects added to the regions of the first."""
    random = np.random.default_rng(0)
    for name in (f"{side}/{number}.npz" for side in "ab" for number in range(6)):
        values = 0.01 * random.standard_normal((1, 20484))
        for region, effect in planted.items() if name.startswith("a") else ():
            values[:, HCP.labels == HCP.regions.index(region)] += effect
        tribe.Prediction(values).save(name)


def test_a_null_result_looks_like_one(run, drawn):
    write_groups({})
    result = run("contrast", "a", "b", "-o", "x.png", "--json")
    assert (regions_among(drawn), json.loads(result.out)["strongest"]) == ([], [])
    assert drawn.count("Nothing survives at q = 0.05") == 4
    assert "Nothing survives" in result.err


def test_the_terminal_the_pictures_and_the_table_rank_alike(run, drawn):
    write_groups({"L_V1": 0.05, "R_MT": 0.1, "L_44": -0.07, "R_FFC": 0.01})
    result = run("contrast", "a", "b", "-o", "x.png", "--fdr", 0.001)
    table = pd.read_table("x_regions.tsv").query("q <= 0.001").sort_values("t", ascending=False)
    assert set(table.region) == {"L_V1", "R_MT", "L_44", "R_FFC"}
    assert regions_among(drawn) == 4 * table.region.tolist()
    assert re.findall(r"^  ([LR]_\S+)", result.err, re.MULTILINE) == table.region.tolist()


def test_small_values_get_enough_digits(run):
    np.save("small.npy", 1e-5 * HCP.labels[None].astype(np.float32))
    means = re.findall(r"^  \S.*?   (\+\S+)", run("export", "small.npy", "-o", "a.tsv").err, re.MULTILINE)
    assert len(set(means)) == len(means) == 8


def test_what_is_named_is_drawn_as_named(run, drawn):
    names = ["L_STSdp", "R_STSdp", "V1", "MT", "FFC", "A1", "PHA1", "PGi", "44"]
    result = run("predict", "clip.npz", "-o", "a.png", "-o", "a.html", "--regions", ",".join(names))
    in_table, on_brain = np.split(regions_among(drawn), [len(names)])
    assert sorted(in_table) == sorted(names)
    assert sorted(on_brain) == sorted(2 * ["STSdp", *names[2:]])  # once on each hemisphere
    assert all(
        f"  {name} " in result.err and f'"name": "{name}"' in Path("a.html").read_text() for name in names
    )


def test_the_biased_edges_are_shaded(run, drawn):
    tribe.Prediction(np.arange(20)[:, None] * np.ones(20484)).save("a.png")
    row = np.array(Image.open("a.png"))[853, 110:1860]  # along the top of the time course
    colours = [tuple(row[int(len(row) * second / 20)]) for second in (3.8, 17.2, 4.2, 16.8)]
    assert colours[0] == colours[1] != colours[2] == colours[3]
    assert "At its peak, 19 s*" in drawn


def test_a_short_clip_gets_one_line(run):
    np.savez("long.npz", **random_features(24))
    inputs = ("clip.npz", "long.npz", ".")
    assert [run("predict", name, "-o", "out/").err.count("under 10 s") for name in inputs] == [1, 0, 1]


def test_another_programs_array_is_not_called_a_prediction(run, drawn):
    np.save("mine.npy", np.ones((12, 20484), np.float32))
    run("export", "mine.npy", "-o", "a.nii", "-o", "a.png", "--moment", 5, "--resolution", 8)
    header, sidecar = nibabel.load("a.nii").header["descrip"].item().decode(), Path("a.json").read_text()
    assert [text for text in (header, sidecar, *drawn) if "TRIBE v2" in text or "BOLD" in text] == []
    assert {"At 5 s", "Strongest regions, whole stimulus"} <= set(drawn)


def test_an_atlas_that_no_output_uses_is_not_ignored_in_silence(run):
    assert "changed only this list" in run("predict", "clip.npz", "-o", "a.npy", "--atlas", "yeo7").err
    assert run("predict", ".", "-o", "out", "--format", "npy", "--atlas", "yeo7").status == 2
