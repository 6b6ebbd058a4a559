"""The Python calls in the README and the usage page of version 0.1.0 do what those pages said."""

import csv
import json
import shutil
from pathlib import Path

import av
import nibabel
import numpy as np
import pytest
import torch

import tribe
from checkpoints import BACKBONE_DIMS, random_features

pytestmark = pytest.mark.usefixtures("study")

ARRAYS = random_features(4, BACKBONE_DIMS)
GRID_AT_2_MM, GRID_AT_10_MM, GRID_OF_THE_IMAGE = (91, 109, 91), (19, 22, 19), (16, 19, 16)


@pytest.fixture
def model(study):
    return tribe.load("facebook/tribev2", device="auto", backend="auto", precision="auto")


@pytest.fixture
def prediction(model):
    return model.predict(ARRAYS)


def read_table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def test_the_readme_example():
    model = tribe.load()
    prediction = model.predict("clip.mp4")
    assert isinstance(model, tribe.Model)
    assert isinstance(prediction, tribe.Prediction)
    assert (prediction.data.shape, prediction.data.dtype) == ((2, 20484), np.float32)
    assert prediction.times.tolist() == [0, 1]
    assert prediction.regions("hcp")["L_V1"].shape == (2,)

    provenance = prediction.provenance
    assert provenance.weights == "facebook/tribev2"
    assert len(provenance.revision) == 40
    assert provenance.modalities == ("text", "audio", "video")
    assert provenance.precision == ("fp16" if torch.cuda.is_available() else "fp32")

    prediction.save("brain.nii.gz", "report.html")
    assert nibabel.load("brain.nii.gz").shape == (*GRID_AT_2_MM, 2)
    assert "<canvas" in Path("report.html").read_text(encoding="utf-8")


def test_words_may_be_tuples_or_a_path(model):
    Path("words.tsv").write_text("word\tstart\tduration\nOnce\t0.5\t0.3\nupon\t0.8\t0.3\n")
    from_tuples = model.predict("story.wav", words=[("Once", 0.5, 0.3), ("upon", 0.8, 0.3)])
    assert from_tuples.provenance.modalities == ("text", "audio")
    np.testing.assert_array_equal(model.predict("story.wav", words="words.tsv").data, from_tuples.data)


def test_features_may_be_a_file_a_mapping_or_an_object(model):
    audio, video = ARRAYS["audio"], ARRAYS["video"]
    np.save("video.npy", video)
    tribe.Features(audio=audio, video=video).save("features.npz")
    expected = model.predict(tribe.Features(audio=audio, video=video)).data
    for stimulus in (
        "features.npz",
        Path("features.npz"),
        {"audio": audio, "video": "video.npy"},
        {"audio": torch.from_numpy(audio), "video": video},
    ):
        np.testing.assert_array_equal(model.predict(stimulus).data, expected)
    np.testing.assert_array_equal(model.predict(ARRAYS, modalities=["audio", "video"]).data, expected)

    long_audio = random_features(67, BACKBONE_DIMS)["audio"]
    assert len(model.predict(tribe.Features(audio=long_audio, duration=33.3)).data) == 34


def test_extracted_features_have_their_members_and_predict_as_the_stimulus_does(model):
    features = model.extract("clip.mp4")
    assert isinstance(features, tribe.Features)
    assert [features.text.shape, features.audio.shape, features.video.shape] == [
        (*size, 4) for size in BACKBONE_DIMS.values()
    ]
    assert features.duration == 2
    assert list(features.words) == [("The", 0.25, 0.25), ("river.", 0.75, 0.5)]
    assert set(features.extractors) == {"words", "text", "audio", "video"}
    features.save("features.npz")
    np.testing.assert_array_equal(model.predict("features.npz").data, model.predict("clip.mp4").data)


def test_predict_and_extract_take_the_same_reading_options(model):
    for stimulus, options, modalities, seconds in (
        ("clip.mp4", {"modalities": ["audio"]}, ("audio",), 2),
        ("face.png", {"duration": 3}, ("video",), 3),
        ("story.wav", {"words": [("Once", 0.5, 0.3)]}, ("text", "audio"), 2),
        ("speech.flac", {"language": "en"}, ("text", "audio"), 1),
    ):
        prediction, features = model.predict(stimulus, **options), model.extract(stimulus, **options)
        assert (prediction.provenance.modalities, len(prediction.data)) == (modalities, seconds)
        np.testing.assert_array_equal(model.predict(features).data, prediction.data)
    assert [text for text, _, _ in features.words] == ["Hello", "there."]


def test_a_subject_is_chosen_by_index_or_name(stored):
    model = tribe.load("models/converted.safetensors", device="cpu", backend="torch", precision="fp32")
    average, by_index, by_name = (
        model.predict("features/short.npz", subject=subject).data for subject in ("average", 0, "study/bo")
    )
    np.testing.assert_array_equal(by_index, by_name)
    assert not np.allclose(by_index, average)


def test_load_takes_backbones_and_a_cache_folder(small_backbones, monkeypatch):
    backbones = {
        f"{role}_model": shutil.copytree(folder, f"my-{role}")
        for role, folder in vars(small_backbones).items()
    }
    monkeypatch.setenv("TRIBE_CACHE_DIR", "default-cache")
    features = tribe.load(cache=False, **backbones).extract("clip.mp4")
    for role in ("text", "audio", "video"):
        assert features.extractors[role].startswith(f"my-{role} ")
    tribe.load(cache_dir="my-cache").extract("clip.mp4", modalities=["audio"])
    assert list(Path("my-cache").rglob("*.npz"))
    assert not list(Path("default-cache").rglob("*.npz"))


def test_progress_is_called_with_the_work_done_and_its_total(prediction):
    model = tribe.load(cache=False)
    for call, models_that_run in (
        (lambda progress: model.extract("clip.mp4", progress=progress), 3),
        (lambda progress: model.predict("clip.mp4", progress=progress), 4),
        (lambda progress: model.predict(ARRAYS, progress=progress), 1),
        (lambda progress: prediction.save("brain.nii.gz", progress=progress), 1),
    ):
        reports = []
        call(lambda done, total, reports=reports: reports.append((done, total)))
        assert all(0 <= done <= total for done, total in reports)
        assert sum(done == total for done, total in reports) == models_that_run


def test_ablations_are_predictions_that_save_writes_too(model):
    prediction = model.predict("clip.mp4", ablate=True)
    without_text = model.predict("clip.mp4", modalities=["audio", "video"])
    assert isinstance(prediction.ablations["text"], tribe.Prediction)
    tolerance = 2e-5 if prediction.provenance.precision == "fp32" else 2e-3
    np.testing.assert_allclose(
        prediction.ablations["text"].data, prediction.data - without_text.data, rtol=0, atol=tolerance
    )
    prediction.save("x.npy")
    for modality in ("text", "audio", "video"):
        np.testing.assert_array_equal(
            np.load(f"x_ablate-{modality}.npy"), prediction.ablations[modality].data
        )


def test_predict_many_yields_an_outcome_for_each_stimulus_in_order(model):
    Path("extra.mp4").write_text("not a video")
    outcomes = model.predict_many(["stimuli/", "extra.mp4"])
    film, words, broken = next(outcomes), *outcomes
    assert [outcome.path for outcome in (film, words, broken)] == [
        Path("stimuli/film.mp4"),
        Path("stimuli/words.tsv"),
        Path("extra.mp4"),
    ]
    assert (film.error, words.error, broken.prediction) == (None, None, None)
    assert film.prediction.provenance.modalities == ("text", "audio", "video")
    assert words.prediction.provenance.modalities == ("text",)
    assert isinstance(broken.error, tribe.TribeError)


def test_regions_are_selected_and_pooled(prediction):
    by_side = prediction.regions("hcp", "V1,STS*", pooled=False)
    pooled = prediction.regions("hcp", "V1,STS*", pooled=True)
    assert set(pooled) == {"V1", "STSda", "STSdp", "STSva", "STSvp"}
    assert set(by_side) == {f"{side}_{name}" for side in "LR" for name in pooled}
    np.testing.assert_array_equal(by_side["L_V1"], prediction.regions("hcp")["L_V1"])


def test_to_nifti_takes_the_options_for_grid_and_clock(prediction):
    image = prediction.to_nifti()
    assert isinstance(image, nibabel.Nifti1Image)
    assert (image.shape, image.header["toffset"]) == ((*GRID_AT_2_MM, 2), 0)
    image = prediction.to_nifti(resolution=10, clock="scanner")
    assert (image.shape, image.header["toffset"]) == ((*GRID_AT_10_MM, 7), 0)
    assert prediction.to_nifti(like="grid.nii.gz").shape == (*GRID_OF_THE_IMAGE, 2)


def test_save_takes_the_options_that_shape_files(prediction):
    prediction.save("brain.nii.gz", "brain.npz", "report.html", resolution=3, vmax=1.0)
    assert nibabel.load("brain.nii.gz").header.get_zooms() == (3, 3, 3, 1)
    np.testing.assert_array_equal(tribe.load_prediction("brain.npz").data, prediction.data)

    options = {"dtype": "int16", "clock": "scanner", "atlas": "yeo7", "regions": "Visual", "moment": "mean"}
    prediction.save("x.nii", "x.tsv", like="grid.nii.gz", **options)
    image, table = nibabel.load("x.nii"), read_table("x.tsv")
    assert (image.shape, image.get_data_dtype()) == ((*GRID_OF_THE_IMAGE, 7), np.int16)
    assert json.loads(Path("x.json").read_text())["StartTime"] == 0
    assert list(table[0]) == ["time", "L_Visual", "R_Visual"]
    assert [float(row["time"]) for row in table] == list(range(7))


def test_a_saved_prediction_is_shown_with_its_stimulus(prediction):
    prediction.save("brain.npz")
    tribe.load_prediction("brain.npz").with_stimulus("clip.mp4").save("movie.mp4")
    with av.open("movie.mp4") as movie:
        assert [stream.type for stream in movie.streams] == ["video", "audio"]  # the sound is the clip's


def test_the_subcortex_is_predicted_as_well_or_merged_afterwards(prediction, subcortical_weights):
    subcortex = tribe.load(subcortical_weights).predict(ARRAYS)
    merged = prediction.merge(subcortex)
    np.testing.assert_array_equal(merged.data, np.hstack([prediction.data, subcortex.data]))
    together = tribe.load(subcortical_weights=subcortical_weights).predict(ARRAYS)
    np.testing.assert_array_equal(together.data, merged.data)
    merged.save("x.tsv", regions="thalamus", subcortical_mask="subcortex.nii.gz")
    assert list(read_table("x.tsv")[0]) == ["time", "L_thalamus", "R_thalamus"]


def test_a_contrast_has_maps_regions_and_files(measurements):
    contrast = tribe.contrast("faces/", "places/", window=(0, 1))
    assert isinstance(contrast, tribe.Contrast)
    assert list(contrast.maps) == ["effect", "t", "logq", "fdr"]
    for statistic in contrast.maps.values():
        assert isinstance(statistic, tribe.Prediction)
        assert statistic.data.shape == (1, 20484)
    table = contrast.regions("hcp")
    assert list(table)[:8] == ["region", "vertices", "mean_a", "mean_b", "effect", "t", "p", "q"]
    assert table["effect"][table["region"].index("L_V1")] == pytest.approx(1, abs=0.01)

    contrast.save("found.nii.gz", "found.tsv")
    for name in ("found", "found_t", "found_logq", "found_fdr"):
        assert nibabel.load(f"{name}.nii.gz").shape == GRID_AT_2_MM
    assert [row["region"] for row in read_table("found.tsv")] == table["region"]

    faces, places = (
        [tribe.load_prediction(f"{kind}/{name}.npy") for name in "abc"] for kind in ("faces", "places")
    )
    from_lists = tribe.contrast(faces, places, window=(0, 1))
    np.testing.assert_array_equal(from_lists.maps["t"].data, contrast.maps["t"].data)
    assert list(tribe.contrast(faces[0], places[0]).maps) == ["effect"]


def test_a_score_has_means_maps_regions_and_files(measurements):
    score = tribe.score(tribe.load_prediction("saved.npz"), "bold.nii.gz")
    assert isinstance(score, tribe.Score)
    assert score.r == pytest.approx(0, abs=0.02)  # the two are independent noise of variance 1
    assert score.mse == pytest.approx(2, abs=0.1)
    assert {name: statistic.data.shape for name, statistic in score.maps.items()} == {
        "r": (1, 20484),
        "mse": (1, 20484),
    }
    assert list(score.regions("hcp")) == ["region", "vertices", "r", "mse"]
    score.save("found.nii.gz", "found.tsv")
    assert nibabel.load("found_mse.nii.gz").shape == GRID_AT_2_MM
    assert list(read_table("found.tsv")[0]) == ["region", "vertices", "r", "mse"]


def test_there_is_one_exception_and_one_warning(model):
    with pytest.raises(tribe.TribeError):
        model.predict("absent.mp4")
    with pytest.warns(tribe.TribeWarning):
        model.predict("story.srt")  # subtitles time only phrases
