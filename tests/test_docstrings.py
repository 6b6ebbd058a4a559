"""The examples in the docstrings of the public names run, and print what they show."""

import doctest
import inspect
from pathlib import Path

import numpy as np
import pytest
import torch

import tribe
from checkpoints import BACKBONE_DIMS, random_features
from synthetic_media import write_film

METHODS = {
    "Model": [
        "predict",
        "predict_many",
        "extract",
        "embed",
        "experiment",
        "explain",
        "score",
        "fit",
        "network",
    ],
    "Prediction": ["regions", "to_nifti", "save", "merge", "crop", "resample", "to_mask", "with_stimulus"],
    "Features": ["load", "save"],
    "Contrast": ["regions", "save"],
}
PUBLIC = {name: getattr(tribe, name) for name in tribe.__all__}
PUBLIC |= {f"{owner}.{name}": getattr(PUBLIC[owner], name) for owner in METHODS for name in METHODS[owner]}


@pytest.fixture
def names(name, media_weights, monkeypatch, tmp_path):
    """The variables and files that the reference says its examples assume."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIBE_WEIGHTS", str(media_weights))
    write_film("clip.mp4", 2)
    Path("clip.tsv").write_text("text\tstart\tduration\nHello\t0.25\t0.5\n")
    random = np.random.default_rng(0)
    prediction = tribe.Prediction(random.standard_normal((2, 20484)))
    prediction.save("saved.npz")
    for path in ("faces/a.npz", "faces/b.npz", "places/a.npz", "places/b.npz"):
        tribe.Prediction(random.standard_normal((2, 20484))).save(path)
    model = tribe.load(device="cpu")
    if name == "Model.fit":
        np.savez("film.npz", **random_features(260, BACKBONE_DIMS))
        np.save("bold.npy", model.embed("film.npz") @ random.standard_normal((96, 100)))
        Path("runs.tsv").write_text(
            "subject\tstimulus\trecording\ttr\tonset\tatlas\nsub-01\tfilm.npz\tbold.npy\t1\t-5\tschaefer100\n"
        )
    return {
        "tribe": tribe,
        "torch": torch,
        "model": model,
        "audio": random_features(4, BACKBONE_DIMS)["audio"].astype(np.float32),
        "prediction": prediction,
        "cortex": prediction,
        "subcortex": tribe.Prediction(random.standard_normal((2, 8808))),
        "long_prediction": tribe.Prediction(random.standard_normal((60, 20484))),
        "finding": tribe.contrast("faces/a.npz", "places/a.npz"),
    }


@pytest.mark.parametrize("name", PUBLIC)
def test_each_public_name_has_an_example_that_runs(name, names):
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), names, name, None, None)
    result = doctest.DocTestRunner(verbose=False).run(test)
    assert (result.attempted > 0, result.failed) == (True, 0)
