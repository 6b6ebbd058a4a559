import shutil

import nibabel
import numpy as np
import pytest

import tribe
from checkpoints import random_features
from fitted_heads import planted_head
from scored_studies import StudyFolder, scanned, white, write_fmriprep_table
from tribe.analysis.studies import read_study
from tribe.engine.predictor import Predictor
from tribe.inputs.recordings import read_recording


@pytest.fixture(scope="module")
def model(small_weights):
    return tribe.load(small_weights, device="cpu")


@pytest.fixture
def study(tmp_path):
    study = StudyFolder(tmp_path)
    np.savez(tmp_path / "film.npz", **random_features(80))
    for seed, subject in enumerate("ab"):
        study.add_run(subject, "film.npz", white((45, 50), seed))
    return study


@pytest.fixture
def predicted(monkeypatch):
    """The stimuli that the network has been run on."""
    calls, predict = [], Predictor.predict
    monkeypatch.setattr(
        Predictor, "predict", lambda self, *given: calls.append(given[0]) or predict(self, *given)
    )
    return calls


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"recording": "absent.npy"}, "absent.npy: no such file"),
        ({"stimulus": "absent.mp4"}, "absent.mp4: no such file"),
        ({"confounds": "absent.tsv"}, "absent.tsv: no such file"),
        ({"confounds": "short.tsv"}, "short.tsv has 44 rows, but the recording has 45 volumes"),
        ({"tr": "n/a"}, "run1.npy does not say its TR"),
        ({"onset": 300}, "the recording runs from 0 to 44 s"),
        ({"recording": "run0.npy"}, "is the recording that row 2 has already"),
        ({"recording": "copy.npy"}, "is the recording that row 2 has already"),
    ],
)
def test_a_bad_row_is_refused_before_anything_is_predicted(model, study, predicted, cells, message):
    write_fmriprep_table(study.folder / "short.tsv", 44)
    shutil.copy(study.folder / "run0.npy", study.folder / "copy.npy")
    study.rows = [row | {"onset": 0} for row in study.rows]
    study.rows[1] |= cells
    with pytest.raises(tribe.TribeError, match=f"runs.tsv: row 3: .*{message}"):
        model.score(study.write())
    assert predicted == []


def test_a_recording_in_another_space_is_refused(study):
    name = "sub-01_space-T1w_bold.nii"
    nibabel.save(nibabel.Nifti1Image(white((4, 4, 4, 45), 0), np.eye(4)), study.folder / name)
    study.rows[0]["recording"] = name
    with pytest.raises(tribe.TribeError, match=r"row 2: .*T1w.*MNI"):
        read_study(study.write(), tribe.Prediction(np.zeros((1, 20484))).space)


def test_a_converted_copy_of_a_recording_is_refused(model, study):
    np.savez_compressed(study.folder / "converted.npz", 2 * np.load(study.folder / "run0.npy"))
    study.rows[1]["recording"] = "converted.npz"
    with pytest.raises(tribe.TribeError, match=r"row 3: .*is the recording that row 2 has already"):
        model.score(study.write())


def test_the_same_content_under_two_names_is_predicted_once(model, study, predicted):
    np.savez_compressed(study.folder / "renamed.npz", **random_features(80))
    np.savez(study.folder / "other.npz", **random_features(80, seed=1))
    study.rows[1]["stimulus"] = "renamed.npz"
    study.add_run("a", "other.npz", white((45, 50), 2))
    study.add_run("c", "film.npz", white((45, 50), 3))
    scores = model.score(study.write())
    assert (len(predicted), scores.summary()["stimuli"]) == (2, 2)
    assert "share only 1 of the 2 stimuli" in scores.findings[-1]


def test_features_and_their_saved_prediction_are_one_film(model, study):
    prediction = model.predict(study.folder / "film.npz")
    prediction.save(study.folder / "saved.npz")
    for seed in range(2):
        volumes = scanned(prediction.data)
        np.save(study.folder / f"run{seed}.npy", volumes + volumes.std(axis=0) * white(volumes.shape, seed))
    from_features = model.score(study.write())
    study.rows[1]["stimulus"] = "saved.npz"
    assert model.score(study.write()).summary() == from_features.summary()
    assert from_features.ceiling > 0.5
    with pytest.raises(tribe.TribeError, match=r"row 3: .*saved.npz is a saved prediction"):
        read_study(study.write(), prediction.space)


def test_a_head_is_not_scored_on_the_recordings_that_it_was_fitted_on(model, study, predicted):
    seen, unseen = (study.folder / name for name in ("run1.npy", "run0.npy"))
    digest = read_recording(seen, model.predict(random_features()).space, None).digest
    head = planted_head(model, recordings=(digest,))
    model.predict(study.folder / "film.npz", subject=head).save(saved := study.folder / "saved.npz")
    predicted.clear()
    with pytest.raises(tribe.TribeError, match="row 3: the subject's head was fitted on this recording"):
        model.score(study.write(), subject=head)
    assert predicted == []
    with pytest.raises(tribe.TribeError, match="fitted on this recording"):
        tribe.score(saved, np.load(seen), tr=1)
    study.rows[1]["stimulus"] = "saved.npz"
    with pytest.raises(tribe.TribeError, match="row 3: the subject's head was fitted on this recording"):
        model.score(study.write())

    del study.rows[1]
    scores = model.score(study.write(), subject=head)
    assert scores.r == pytest.approx(tribe.score(saved, unseen, tr=1).r, abs=1e-6)
    assert scores.r != pytest.approx(model.score(study.write()).r, abs=1e-4)


def test_runs_may_share_an_hdf5_file(study):
    import h5py

    study.add_film("saved.npy", white((40, 20484), 0))
    with h5py.File(study.folder / "bold.h5", "w") as file:
        for seed, row in enumerate(study.rows):
            file[key := f"ses-1/{row['subject']}"] = white((45, 100), seed)
            row |= {"stimulus": "saved.npy", "recording": f"bold.h5:{key}", "atlas": "schaefer100"}
    assert study.score().subjects["volumes"] == [40, 40]
    study.rows[1]["recording"] = "bold.h5:ses-1/a"
    with pytest.raises(tribe.TribeError, match=r"row 3: .*is the recording that row 2 has already"):
        study.read()
