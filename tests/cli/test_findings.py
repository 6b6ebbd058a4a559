"""Regions, pictures, ablation, the subcortex, `contrast` and `score`, from the command line."""

import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest

import tribe
from checkpoints import random_features, write_checkpoint
from synthetic_media import write_film
from tribe.engine.extractors.extractor import Extractor

TRANSCRIPT = "text\tstart\tduration\nHello\t0.25\t0.5\nthere.\t1\t0.5\n"


@pytest.fixture
def film(run, monkeypatch, media_weights):
    monkeypatch.setenv("TRIBE_WEIGHTS", str(media_weights))
    Path("in").mkdir()
    write_film("in/film.mp4", 1.5)
    Path("in/film.tsv").write_text(TRANSCRIPT)


@pytest.fixture
def folder(run):
    Path("in").mkdir()
    for seed, name in enumerate("ab"):
        np.savez(f"in/{name}.npz", **random_features(4, seed=seed))


@pytest.fixture(scope="module")
def deep_weights(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("weights") / "deep", outputs=8808)


def test_the_terminal_names_the_strongest_regions_and_their_peaks(run, shared):
    result = run("export", shared / "real/pred_speech_video.npz", "-o", "a.tsv", "--json")
    first_row = r"STSdp +dorsal posterior superior temporal sulcus +\+0\.4664 +\+0\.998 +5 s"
    assert re.search(rf"strongest regions \(hcp\).*\n +{first_row}\n +A5 ", result.err)
    assert json.loads(result.out)["results"][0]["strongest"][0]["peak_time"] == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o a.tsv --regions V99", "no region 'V99'"),
        ("-o a.tsv --atlas aal", "atlas 'aal' is unknown"),
        ("-o a.tsv --resolution 3", "--resolution is for .nii.gz, .nii, and no output"),
        ("-o a.nii --vmax 1", "--vmax is for .png, .pdf, .svg, .mp4, .html"),
        ("-o a.nii --like clip.npz", "clip.npz: this is not a NIfTI volume"),
        ("-o a.nii --subcortical-mask absent.nii", "no such file"),
    ],
)
def test_mistakes_are_found_before_any_weights_are_opened(run, files, arguments, message):
    result = run("predict", "clip.npz", "--weights", "absent", *arguments.split())
    assert (result.status, files()) == (2, ["clip.npz"])
    assert message in result.err


@pytest.mark.usefixtures("film")
def test_a_clip_and_its_transcript_are_never_replaced_even_when_not_read(run):
    run("extract", "in/film.mp4", "-o", "features.npz")
    run("predict", "in/film.mp4", "-o", "saved.npz")
    before = {path: path.read_bytes() for path in Path("in").iterdir()}
    for command in (
        "predict in/film.mp4 -o in/film.tsv --modalities audio",
        "predict in/film.mp4 -o in/film.mp4",
        "export saved.npz -o in/film.mp4",
        "export saved.npz -o in/film.tsv",
        "predict in -o in --format tsv",
    ):
        assert run(*command.split()).status == 2, command
    assert {path: path.read_bytes() for path in Path("in").iterdir()} == before
    assert run("export", "saved.npz", "-o", "in/film.tsv", "--force").status == 2


@pytest.mark.usefixtures("film")
def test_outputs_among_the_inputs_are_never_taken_for_stimuli_or_transcripts(run):
    outputs = [
        part for name in ("film.csv", "x.tsv", "x.png", "x.mp4", "x.html") for part in ("-o", f"in/{name}")
    ]
    for _ in range(2):
        assert run("predict", "in/film.mp4", *outputs).status == 0
    result = run("predict", "in", "-o", "out", "--dry-run")
    assert (result.out.count("\n"), "Passing over" in result.err) == (1, False)
    for name in ("x.tsv", "x.png", "x.mp4"):
        assert "one of tribe's outputs" in run("predict", f"in/{name}", "-o", "a.npy").err
    assert "one of tribe's outputs" in run("predict", "in/film.mp4", "--words", "in/x.tsv", "-o", "a.npy").err


@pytest.mark.usefixtures("film")
def test_an_exported_page_equals_the_direct_one_given_the_stimulus(run):
    run("predict", "in/film.mp4", "-o", "direct.html", "-o", "saved.npz")
    assert tribe.load_prediction("saved.npz").words[1].text == "there."
    run("export", "saved.npz", "--stimulus", "in/film.mp4", "-o", "exported.html")
    assert Path("exported.html").read_bytes() == Path("direct.html").read_bytes()


@pytest.mark.usefixtures("film")
def test_ablation_is_the_prediction_minus_that_without_and_extracts_once(run, files, monkeypatch):
    extract, calls = Extractor.extract_with_vectors, []
    monkeypatch.setattr(Extractor, "extract_with_vectors", lambda *given: calls.append(1) or extract(*given))
    assert run("predict", "in/film.mp4", "--ablate", "--no-cache", "-o", "a.npz").status == 0
    assert len(calls) == 1
    assert files()[:5] == [
        "a.npz",
        *(f"a_ablate-{end}" for end in ("audio.npz", "rgb.png", "text.npz", "video.npz")),
    ]
    model = tribe.load()
    for name, rest in {"text": "audio,video", "audio": "text,video", "video": "text,audio"}.items():
        expected = model.predict("in/film.mp4").data - model.predict("in/film.mp4", modalities=rest).data
        change = tribe.load_prediction(f"a_ablate-{name}.npz")
        assert np.abs(expected).max() > 1e-3
        assert np.array_equal(change.data, expected)
        assert change.quantity == f"With {name} minus without it"
    assert list(next(model.predict_many("in", ablate=True)).prediction.ablations) == [
        "text",
        "audio",
        "video",
    ]
    assert (
        "only audio" in run("predict", "in/film.mp4", "--ablate", "--modalities", "audio", "-o", "b.npy").err
    )


@pytest.mark.usefixtures("folder")
def test_a_folder_is_redone_only_in_the_formats_that_an_option_changes(run):
    command = ["predict", "in", "-o", "out", "--format", "nii.gz,tsv,func.gii"]

    def changed(*options):
        before = {path: path.stat().st_mtime_ns for path in Path("out").glob("a*")}
        assert run(*command, *options).status == 0
        return sorted(
            path.name for path in Path("out").glob("a*") if before.get(path) != path.stat().st_mtime_ns
        )

    assert changed() == ["a.L.func.gii", "a.R.func.gii", "a.json", "a.nii.gz", "a.tsv"]
    assert changed("--atlas", "HCP", "--resolution", 2) == []
    assert changed("--atlas", "yeo7") == ["a.tsv"]
    assert changed("--atlas", "yeo7", "--resolution", 8) == ["a.json", "a.nii.gz"]
    assert (
        nibabel.load("out/cortex_mask.nii.gz").shape == nibabel.load("out/b.nii.gz").shape[:3] == (23, 28, 23)
    )
    Path("out/a.R.func.gii").unlink()
    assert changed("--atlas", "yeo7", "--resolution", 8) == ["a.L.func.gii", "a.R.func.gii"]


@pytest.mark.usefixtures("folder")
def test_ablation_in_a_folder_keeps_clear_of_other_files(run):
    command = ["predict", "in", "-o", "out", "--format", "npy", "--ablate"]
    Path("out").mkdir()
    Path("out/a_ablate-rgb.png").write_text("mine")
    assert "a_ablate-rgb.png exists and was not written by" in run(*command).err
    assert np.load("out/b_ablate-text.npy").shape == (2, 20484)
    shutil.copy("in/a.npz", "in/b_ablate-text.npz")
    assert "would both be written" in run(*command).err


@pytest.mark.usefixtures("folder")
def test_bids_names_for_surfaces_and_tables(run, files):
    from bids import BIDSLayout

    assert (
        run(
            "predict",
            "in/a.npz",
            "-o",
            "out",
            "--bids",
            "--format",
            "nii.gz,func.gii,dtseries.nii,tsv",
            "--resolution",
            7.5,
        ).status
        == 0
    )
    assert {
        name.removeprefix("out/sub-average/func/sub-average_task-a_") for name in files() if "func/" in name
    } == {
        *(
            f"hemi-{side}_space-fsaverage_den-10k_desc-tribev2_bold.{end}"
            for side in "LR"
            for end in ("func.gii", "json")
        ),
        *(f"space-fsaverage_den-10k_desc-tribev2_bold.{end}" for end in ("dtseries.nii", "json")),
        *(f"seg-hcp_desc-tribev2_timeseries.{end}" for end in ("tsv", "json")),
        *(
            f"space-MNI152NLin6Asym_res-7p5_desc-{end}"
            for end in ("tribev2_bold.nii.gz", "tribev2_bold.json", "cortex_mask.nii.gz", "cortex_mask.json")
        ),
    }
    (right,) = BIDSLayout("out", validate=False, is_derivative=True).get(hemi="R", extension=".func.gii")
    assert right.get_metadata()["RepetitionTime"] == 1


@pytest.mark.usefixtures("folder")
def test_the_subcortex_alone_merged_afterwards_and_merged_at_once(run, deep_weights, subcortical_mask):
    mask = ["--subcortical-mask", subcortical_mask]
    assert "--subcortical-mask" in run("predict", "in/a.npz", "--weights", deep_weights, "-o", "d.nii").err
    assert run("predict", "in/a.npz", "--weights", deep_weights, "-o", "deep.npz").status == 0
    run("predict", "in/a.npz", "-o", "cortex.npz")
    assert (
        run(
            "export", "cortex.npz", "--merge", "deep.npz", "-o", "both.nii.gz", "-o", "both.png", *mask
        ).status
        == 0
    )
    assert (
        run("predict", "in/a.npz", "--subcortical-weights", deep_weights, "-o", "once.nii.gz", *mask).status
        == 0
    )
    for suffix in (".nii.gz", ".json"):
        assert Path(f"both{suffix}").read_bytes() == Path(f"once{suffix}").read_bytes()
    run("predict", "in", "-o", "out", *mask)
    assert run("predict", "in", "-o", "out", "--subcortical-weights", deep_weights, *mask).status == 0
    filled = nibabel.load("out/a.nii.gz").get_fdata().any(axis=-1)
    assert np.array_equal(filled, nibabel.load("out/brain_mask.nii.gz").get_fdata())
    assert (
        "does not predict the cortex"
        in run(
            "predict",
            "in/a.npz",
            "-o",
            "x.npy",
            "--weights",
            deep_weights,
            "--subcortical-weights",
            deep_weights,
        ).err
    )


@pytest.mark.usefixtures("folder")
def test_the_grids_image_and_a_users_mask_are_never_replaced(run):
    Path("out").mkdir()
    for name in ("out/a.nii.gz", "out/cortex_mask.nii.gz"):
        affine = nibabel.affines.from_matvec(10 * np.eye(3), (-90, -126, -72))
        nibabel.save(nibabel.Nifti1Image(np.ones((19, 23, 19), np.uint8), affine), name)
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    for given in ("in", "in/a.npz"):
        assert "is an input" in run("predict", given, "--like", "out/a.nii.gz", "-o", "out", "--force").err
    for given in (["in/b.npz"], ["in/b.npz", "clip.npz"]):
        assert "mask.nii.gz exists and was not written by tribe" in run("predict", *given, "-o", "out").err
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.usefixtures("film")
def test_a_comma_in_a_name_does_not_part_it(run):
    for suffix in (".mp4", ".tsv"):
        Path(f"in/film{suffix}").rename(f"in/Smith, J. talk{suffix}")
    run("predict", "in/Smith, J. talk.mp4", "-o", "a.npz", "-o", "a.html")
    assert "<title>Smith, J. talk.mp4<" in Path("a.html").read_text()
    assert "is an input" in run("export", "a.npz", "-o", "in/Smith, J. talk.mp4").err


def test_ablations_of_one_row_are_still_over_time_and_older_ones_are_removed(run, files):
    np.savez("short.npz", **random_features(2))
    command = ["predict", "short.npz", "--ablate", "-o", "out", "--bids", "--format", "nii.gz,tsv"]
    assert run(*command).status == 0
    assert nibabel.load(next(name for name in files() if name.endswith("Text_bold.nii.gz"))).shape[3:] == (1,)
    assert [Path(name).name for name in files() if name.endswith(".png")] == [
        "sub-average_task-short_desc-tribev2AblateRgb_bold.png"
    ]
    assert run(*command, "--modalities", "audio,video").status == 0
    assert [name for name in files() if "AblateText" in name] == []


def test_a_merged_prediction_is_drawn_without_the_mask(run):
    np.save("whole.npy", np.ones((1, 29292), np.float32))
    assert run("export", "whole.npy", "-o", "a.png", "-o", "a.html", "-o", "a.func.gii").status == 0


def test_pulling_subcortical_weights_asks_nilearn_for_the_mask(run, deep_weights, monkeypatch):
    def fetch(name, verbose):
        return SimpleNamespace(filename=f"fetched-{name}")

    monkeypatch.setattr("nilearn.datasets.fetch_atlas_harvard_oxford", fetch)
    assert "fetched-sub-maxprob-thr50-2mm" in run("weights", "pull", deep_weights).err


def test_contrast_of_real_predictions(run, shared, files):
    speech, food = (shared / f"real/pred_{name}_video.npz" for name in ("speech", "food"))
    result = run("contrast", speech, food, "-o", "out", "--format", "npy", "--json")
    names = [row["region"][2:] for row in json.loads(result.out)["strongest"]]
    assert (names[0], names[-1]) == ("STSdp", "VMV3")
    assert files() == ["clip.npz", "out/contrast.npy", "out/contrast_regions.tsv"]
    assert "START:END" in run("contrast", speech, food, "-o", "a.npy", "--window", "3").err


@pytest.mark.usefixtures("folder")
def test_contrast_of_folders_without_arrays_says_what_to_do(run):
    run("predict", "in", "-o", "out", "--format", "tsv")
    assert "predict with --format npz" in run("contrast", "out", "in", "-o", "a.npy").err


def test_score_never_replaces_its_recording(run):
    rows = np.random.default_rng(0).standard_normal((40, 20484), dtype=np.float32)
    np.save("p.npy", rows[5:])
    np.save("r_mse.npy", rows)
    assert "is an input" in run("score", "p.npy", "r_mse.npy", "--tr", 1, "-o", "r.npy").err
    result = run("score", "p.npy", "r_mse.npy", "--tr", 1, "--json")
    assert ("Mean r 1.000" in result.err, json.loads(result.out)["outputs"]) == (True, [])
