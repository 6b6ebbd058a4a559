import csv
import json
from pathlib import Path

import numpy as np
import pytest

import tribe
from browser import HOSTILE, find, open_tab
from checkpoints import write_checkpoint
from scored_studies import StudyFolder, no_model, scanned, white, write_fmriprep_table
from tribe.brain.parcels import match_parcels
from tribe.outputs.options import SaveOptions


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two subjects, whose left hemispheres follow the prediction."""
    study, predicted = StudyFolder(tmp_path_factory.mktemp("study")), white((40, 20484), 0)
    study.add_film("film.npy", predicted)
    write_fmriprep_table(study.folder / "confounds.tsv", 45)
    for seed, subject in enumerate(["01", "=" + HOSTILE.replace('"', "'")], 1):
        volumes = scanned(predicted * (np.arange(20484) < 10242)) + white((45, 20484), seed)
        study.add_run(subject, "film.npy", volumes, confounds="confounds.tsv")
    study.write()
    return study


def rows_of(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_a_study_of_saved_predictions_is_written_without_a_model(run, files, study, monkeypatch):
    monkeypatch.setattr("tribe.engine.loading.LoadOptions.load_predictor", lambda self: no_model())
    arguments = ["-o", "x.npz", "-o", "methods.md", "--atlas", "yeo7", "--json"]
    result = run("score", study.folder / "runs.tsv", *arguments)
    summary = json.loads(result.out)
    maps = ["x.npz", "x_ceiling.npz", "x_group-ceiling.npz", "x_group.npz"]
    assert files() == ["clip.npz", "methods.md", *maps, "x_regions.tsv", "x_subjects.tsv"]
    assert f"The noise ceiling is {summary['ceiling']:.3f} for one subject" in result.err
    first, second = rows_of("x_subjects.tsv")
    assert (first["subject"], first["volumes"], second["subject"][:2]) == ("01", "40", "'=")
    assert float(first["r"]) == pytest.approx(summary["subjects"][0]["r"])
    left, *_, right = rows_of("x_regions.tsv")
    assert [float(left[key]) for key in ("r", "r_01", "ceiling")] == pytest.approx([0.5**0.5] * 3, abs=0.02)
    assert (float(left["p"]), right["ceiling"]) == (1 / 40, "n/a")
    methods = Path("methods.md").read_text()
    assert "2 runs of recorded fMRI from 2 subjects" in methods
    assert "white matter, CSF and cosine regressors in 2 runs" in methods

    Path("one.tsv").write_text(
        f"subject\tstimulus\trecording\ttr\na\t{study.folder}/film.npy\t{study.folder}/run0.npy\t1"
    )
    assert run("score", "one.tsv", *arguments).status == 0
    assert files() == ["clip.npz", "methods.md", "one.tsv", "x.npz", "x_regions.tsv", "x_subjects.tsv"]


def test_the_report_explains_the_ceiling_and_shows_each_subject(study, tmp_path):
    scores = study.score()
    written = scores.save(tmp_path / "x.html")
    assert [path.name for path in written] == ["x_regions.tsv", "x.html", "x_subjects.tsv"]
    with open_tab() as (tab, faults):
        tab.goto((tmp_path / "x.html").as_uri())
        assert f"noise ceiling is {scores.ceiling:.3f}" in tab.inner_text("#finding")
        assert "Judge r against the ceiling" in tab.inner_text("#ceiling")
        assert scores.subjects["subject"][1] in tab.inner_text("#subjects")
        find(tab, "L_V1")
        row = scores.region_table(SaveOptions.parse(regions="L_V1"))
        assert f"r {row['r'][0]:.3f}, ceiling {row['ceiling'][0]:.3f}" in tab.inner_text("#area")
        tab.select_option("#map", "r of subject 01")
        assert tab.inner_text("#title").startswith("r of subject 01")
        assert faults == []


def test_both_forms_score_parcel_series_by_parcel(run, tmp_path):
    study, predicted = StudyFolder(tmp_path / "study"), white((40, 20484), 0)
    parcels = match_parcels("schaefer100", 100, None, 20484)
    study.add_film("film.npy", predicted)
    series = scanned(parcels.average(predicted))
    series[:, 0] *= -1
    study.add_run("a", "film.npy", series, atlas="schaefer100")
    write_fmriprep_table(tmp_path / "confounds.tsv", 45)
    one_run = ["study/film.npy", "study/run0.npy", "--tr", 1, "--confounds", "confounds.tsv"]
    assert "Regressed out fMRIPrep's" in run("score", *one_run, "--atlas", "schaefer100", "-o", "one.npz").err
    assert run("score", study.write(), "-o", "all.npz", "--atlas", "yeo7").status == 0
    expected = np.sign(np.nan_to_num(parcels.spread(np.arange(100) - 0.5)))
    for name in ("one.npz", "all.npz"):
        np.testing.assert_allclose(tribe.load_prediction(name).data[0], expected, atol=1e-5)

    study.add_run("b", "film.npy", white((45, 20484), 1))
    assert "row 3: only one of this row and row 2 holds parcel series" in run("score", study.write()).err


def test_media_are_scored_against_fs_lr_whose_unmeasured_vertices_are_left_out(run, media_weights):
    Path("story.txt").write_text(" ".join(f"word{index % 7} and{index}" for index in range(50)))
    predicted = tribe.load(media_weights, device="cpu").predict("story.txt")
    flipped = tribe.Prediction(scanned(predicted.data) * np.repeat([1, -1], 10242))
    flipped.save("bold.dtseries.nii", space="fsLR")
    Path("runs.tsv").write_text("subject\tstimulus\trecording\na\tstory.txt\tbold.dtseries.nii")
    result = run("score", "runs.tsv", "--weights", media_weights, "-o", "r.npz")
    assert result.status == 0, result.err
    left, right = (side[side != 0] for side in np.split(tribe.load_prediction("r.npz").data[0], 2))
    # The weights are random, so averaging a vertex with its neighbours lowers its r.
    assert (left.mean() > 0.7, right.mean() < -0.7, len(left) > 9000) == (True, True, True)


def test_a_study_scores_the_subcortex_too(run, cortical_weights, subcortical_mask):
    weights = write_checkpoint(Path("subcortical"), outputs=8808)
    np.savez("film.npz", audio=np.tile(np.load("clip.npz")["audio"], 8))
    predicted = tribe.load(cortical_weights, subcortical_weights=weights, device="cpu").predict("film.npz")
    np.save("bold.npy", scanned(predicted.data) * np.repeat([-1, 1], [20484, 8808]))
    Path("runs.tsv").write_text("subject\tstimulus\trecording\ttr\na\tfilm.npz\tbold.npy\t1")
    options = ["--subcortical-weights", weights, "--subcortical-mask", subcortical_mask]
    assert run("score", "runs.tsv", *options, "-o", "r.npz").status == 0
    r = {row["region"]: float(row["r"]) for row in rows_of("r_regions.tsv")}
    assert (r["L_V1"], r["L_thalamus"]) == pytest.approx((-1, 1), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["film.npy"], "needs a RECORDING"),
        (["film.npy", "run0.npy", "--fast"], "--fast has no effect"),
        (["runs.tsv", "--tr", "2"], "give it in a column named tr"),
        (["runs.tsv", "--subject", "head.safetensors"], "--subject has no effect"),
        (["runs.tsv", "-o", "runs.tsv", "--force"], "input"),
        (["runs.tsv", "-o", "confounds.tsv", "--force"], "input"),
        (["film.npy", "run0.npy", "--confounds", "confounds.tsv", "-o", "confounds.tsv", "--force"], "input"),
    ],
)
def test_a_mistake_is_refused(run, study, monkeypatch, arguments, message):
    monkeypatch.chdir(study.folder)
    result = run("score", *arguments)
    assert result.status == 2
    assert message in result.err
