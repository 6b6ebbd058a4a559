"""The one rule for existing files, and what results may give away."""

import json
import os
from pathlib import Path

import nibabel
import numpy as np
import pytest

import tribe
from checkpoints import random_features
from synthetic_media import write_film
from tribe.inputs.ownership import holds_a_prediction

SUFFIXES = ["nii.gz", "nii", "npy", "npz", "L.func.gii", "dtseries.nii", "tsv", "csv", "png", "html"]


def write_users_file(name):
    """Write a file of the right format that tribe did not write, and return its bytes."""
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith((".nii", ".nii.gz")):
        nibabel.Nifti1Image(np.ones((4, 4, 4, 3), np.float32), np.eye(4)).to_filename(name)
    elif name.endswith(".npy"):
        np.save(name, np.ones((3, 20484), np.float32))  # exactly the shape of the prediction
    elif name.endswith(".npz"):
        np.savez(name, **random_features(5, seed=1))
    else:
        Path(name).write_text("participant_id\tage\nsub-01\t31\n")
    return Path(name).read_bytes()


@pytest.fixture
def saved(run):
    assert run("predict", "clip.npz", "-o", "saved.npz").status == 0
    return tribe.load_prediction("saved.npz")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_users_file_is_replaced_only_with_force(run, saved, suffix):
    content = write_users_file(name := f"mine.{suffix}")
    for command in (["export", "saved.npz"], ["predict", "clip.npz"]):
        result = run(*command, "-o", name)
        assert (result.status, Path(name).read_bytes() == content, "--force" in result.err) == (2, True, True)
    with pytest.raises(tribe.TribeError, match="force=True"):
        saved.save(name)
    assert run("export", "saved.npz", "-o", name, "--force").status == 0
    assert Path(name).read_bytes() != content


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("out/clip.nii.gz", "predict clip.npz -o out/"),
        ("out/clip.json", "predict clip.npz -o out/"),
        ("out/cortex_mask.nii.gz", "predict clip.npz -o out/"),
        ("x_mask.nii.gz", "export saved.npz -o x.nii.gz --with-mask"),
        ("x.nii.gz", "contrast saved.npz saved.npz -o x.nii.gz"),
        ("x_regions.tsv", "contrast saved.npz saved.npz -o x.nii.gz"),
        ("x.safetensors", "weights convert -o x.safetensors"),
        ("demo/demo-report.html", "demo -o demo"),
        ("demo/demo-features.npz", "demo -o demo"),
    ],
)
def test_every_command_follows_the_rule(run, saved, name, command):
    content = write_users_file(name)
    assert (run(*command.split()).status, Path(name).read_bytes() == content) == (2, True)
    assert (run(*command.split(), "--force").status, Path(name).read_bytes() == content) == (0, False)


def test_a_recording_put_in_place_of_a_runs_output_is_kept(run):
    command = ["predict", ".", "-o", "out", "--format", "nii.gz,npy"]
    assert run(*command).status == 0
    for name in ("out/clip.nii.gz", "out/clip.npy"):
        content = write_users_file(name)
        assert (run(*command).status, Path(name).read_bytes() == content) == (1, True)
        assert run(*command, "--force").status == 0


def test_repeating_a_save_with_other_values_and_options_needs_no_force(saved):
    names = [f"again{index}.{suffix}" for index, suffix in enumerate(SUFFIXES)]
    saved.save(*names)
    tribe.Prediction(np.ones((4, 20484))).save(*names, resolution=4, atlas="yeo7")
    assert np.load("again2.npy").shape == (4, 20484)


def test_a_file_with_the_same_bytes_needs_no_force(saved):
    np.save("same.npy", saved.data)
    assert saved.save("same.npy") == [Path("same.npy")]


def test_force_never_replaces_an_input(run, saved):
    for command in ("predict clip.npz -o clip.npz", "export saved.npz -o saved.npz"):
        result = run(*command.split(), "--force")
        assert (result.status, "inputs are never overwritten" in result.err) == (2, True)


def test_features_and_predictions_never_replace_each_other(saved):
    features = tribe.Features(**random_features(5))
    features.save("features.npz")
    features.save("features.npz")
    with pytest.raises(tribe.TribeError, match="holds features"):
        saved.save("features.npz")
    with pytest.raises(tribe.TribeError, match="holds a prediction"):
        features.save("saved.npz")


def test_a_folder_gets_npz_too_unless_a_feature_file_has_that_name(run):
    assert run("predict", ".", "-o", "out").status == 0
    assert tribe.load_prediction("out/clip.npz").data.shape == (3, 20484)
    content = Path("clip.npz").read_bytes()
    for source in ("clip.npz", "."):
        assert run("predict", source, "-o", "./").status == 0
        assert (Path("clip.nii.gz").exists(), Path("clip.npz").read_bytes()) == (True, content)


@pytest.mark.parametrize("suffix", ["npz", "npy", "nii", "dtseries.nii"])
def test_an_output_that_was_damaged_in_place_is_made_again(run, suffix):
    np.savez("clip.npz", **random_features(20))
    command, path = ["predict", ".", "-o", "out", "--format", suffix], Path(f"out/clip.{suffix}")
    run(*command)
    content = path.read_bytes()
    with path.open("r+b") as file:
        file.seek(len(content) // 62 * 31 + (6000 if suffix == "nii" else 0))
        file.write(b"\1" * 8192)
    os.utime(path, (1e9, 1e9))
    assert run(*command).status == 0
    if suffix == "npz":  # a zip file holds the time of writing
        assert np.array_equal(np.load(path)["preds"], tribe.load().predict("clip.npz").data)
    else:
        assert path.read_bytes() == content


def test_an_edited_array_and_a_derived_volume_are_kept(run, saved):
    run("predict", ".", "-o", "out", "--format", "npy")
    saved.save("x.npy", "x.nii", resolution=8)
    for name in ("x.npy", "out/clip.npy"):
        np.save(name, np.where(np.arange(20484) < 100, np.float32(0), saved.data))
    image = nibabel.load("x.nii")
    nibabel.Nifti1Image(image.get_fdata() + 1, image.affine, image.header).to_filename("smooth.nii")
    for name in ("x.npy", "out/clip.npy", "smooth.nii"):
        with pytest.raises(tribe.TribeError, match="force=True"):
            saved.save(name)


def test_exporting_a_prediction_keeps_its_own_ablations(run, files):
    run("predict", "clip.npz", "-o", "x.npz", "-o", "x.tsv", "--ablate")
    before = files()
    assert (run("export", "x.npz", "-o", "x.tsv", "--atlas", "yeo7").status, files()) == (0, before)


def test_old_ablations_do_not_stay_beside_a_new_result(run, files):
    for output in (["-o", "x.npz"], ["-o", "out", "--format", "npz", "--shard", "0/1"]):
        assert run("predict", "clip.npz", *output, "--ablate").status == 0
        assert any("ablate-audio" in name for name in files())
        assert run("predict", "clip.npz", *output, "--modalities", "audio").status == 0
        assert [name for name in files() if "ablate" in name] == []


def test_results_hold_no_absolute_path(run, media_weights, tmp_path):
    stimuli = tmp_path / "secret project"
    stimuli.mkdir()
    write_film(stimuli / "silent.mkv", sound=False)  # it gets a warning
    (stimuli / "broken.mp4").write_text("no video")
    formats = ["--format", "nii,npy,npz,html,tsv", "--resolution", "8"]
    command = ["predict", stimuli, "-o", tmp_path / "out", "--weights", media_weights, *formats]
    result = run(*command)
    assert "no sound track" in Path("out/manifest.tsv").read_text()
    secrets = [str(tmp_path.parent).encode(codec) for codec in ("utf-8", "utf-32-le")]
    written = [path for path in Path("out").rglob("*") if path.is_file()]
    assert [path for path in written if any(secret in path.read_bytes() for secret in secrets)] == []
    assert "holds a copy of the stimulus" in result.err
    assert "1 up to date" in run(*command).err
    assert {json.loads(path.read_text())["source"] for path in Path("out/.tribe").glob("?/*.json")} == {
        "../secret project/silent.mkv"
    }


def test_an_array_with_a_damaged_header_is_kept_and_called_damaged(run, saved):
    content = write_users_file("mine.npy").replace(b"20484)", b"20484 ", 1)
    Path("mine.npy").write_bytes(content)
    with pytest.raises(tribe.TribeError, match="force=True"):
        saved.save("mine.npy")
    assert Path("mine.npy").read_bytes() == content
    assert not holds_a_prediction(Path("mine.npy"))
    with pytest.raises(tribe.TribeError, match="damaged"):
        tribe.score(saved, "mine.npy", tr=1)
