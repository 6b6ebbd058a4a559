"""The page that goes from an fMRIPrep folder to a fitted head runs, on synthetic data."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
from nibabel.gifti import GiftiDataArray, GiftiImage

import tribe
from checkpoints import random_features
from scored_studies import scanned, white, write_fmriprep_table


def write_run(subject, number, predicted):
    """Write a run as fMRIPrep does. Head motion is much stronger in it than the response."""
    stem = f"fmriprep/sub-0{subject}/func/sub-0{subject}_task-film_run-{number}"
    Path(stem).parent.mkdir(parents=True, exist_ok=True)
    volumes, seed = scanned(predicted / predicted.std(axis=0), tr=2, onset=10), 10 * subject + number
    motion = write_fmriprep_table(Path(f"{stem}_desc-confounds_timeseries.tsv"), len(volumes), seed)[
        "trans_x"
    ]
    volumes += 1000 + white(volumes.shape, seed + 100) / 2 + 5 * motion[:, None]
    for side, values in zip("LR", np.hsplit(volumes, 2), strict=True):
        name = f"{stem}_hemi-{side}_space-fsaverage5_bold"
        arrays = [GiftiDataArray(volume, "time series", encoding="B64BIN") for volume in values]
        GiftiImage(darrays=arrays).to_filename(f"{name}.func.gii")
        Path(f"{name}.json").write_text('{"RepetitionTime": 2}')


def test_the_page_runs(run, cortical_weights, files):
    Path("stimuli").mkdir()
    model = tribe.load(cortical_weights, device="cpu")
    np.savez("stimuli/new.npz", **random_features())
    for number in (1, 2):
        np.savez(film := f"stimuli/film{number}.npz", **random_features(150, seed=number))
        predicted = model.predict(film).data
        for subject in (1, 2):
            write_run(subject, number, predicted)

    text = (Path(__file__).parents[2] / "docs/your-fmri.md").read_text(encoding="utf-8")
    assert "None of it has been tried with the published weights" in text
    commands = []
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", text.replace(".mp4", ".npz"), re.S):
        if language == "python":
            exec(block, {})
        for line in block.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line)
            result = run(*arguments)
            assert (program, result.status) == ("tribe", 0), result.err
            commands.append(arguments[0])
    assert commands == ["score", "fit", "predict"]
    assert {"scores/score.html", "scores/score.png", "scores/score.md", "heads/sub-02.safetensors"} <= set(
        files()
    )
    with Path("scores/score_subjects.tsv").open() as file:
        assert [float(row["r"]) > 0.7 for row in csv.DictReader(file, delimiter="\t")] == [True, True]
    assert tribe.load_prediction("new.npz").provenance.subject.startswith("sub-01")
    refused = run("score", "runs.tsv", "--subject", "heads/sub-01.safetensors")
    assert (refused.status, "row 2: the subject's head was fitted on" in refused.err) == (2, True)
