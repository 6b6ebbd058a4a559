"""Studies with a known signal and known noise, whose stimuli are saved predictions."""

import numpy as np

import tribe
from checkpoints import slow_noise
from tribe.analysis.studies import read_study
from tribe.analysis.study_scores import score_study
from tribe.brain.atlas import Atlas
from tribe.core.options import PredictOptions
from tribe.core.progress import ignore_progress

FMRIPREP = ["global_signal", "csf", "white_matter", "framewise_displacement", "cosine00", "cosine01"]
FMRIPREP += [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"] + ["trans_x_derivative1"]


def smooth(seconds, width, seed, slowness=3):
    """Return slow noise of shape (seconds, width). Its ends are cut off, because they vary more."""
    margin = 3 * slowness
    noise = slow_noise((width, seconds + 2 * margin), slowness, seed)[:, margin:-margin]
    return np.ascontiguousarray(noise.T / noise.std())


def white(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def scanned(response, tr=1.0, onset=0.0):
    """Return the volumes that a scanner would take of a response with a row for each second."""
    times = np.arange(0, onset + 5 + len(response), tr) - onset - 5
    return tribe.Prediction(response).interpolate(times)


def write_fmriprep_table(path, n_volumes, seed=0):
    """Write a table with fMRIPrep's names and `n/a` cells. Return its values by column."""
    columns = dict(zip(FMRIPREP, white((len(FMRIPREP), n_volumes), seed).astype(float).round(5), strict=True))
    columns["white_matter"] += 10000
    columns["rot_x"] = columns["rot_x"] / 1000
    rows = [list(map(str, row)) for row in zip(*columns.values(), strict=True)]
    rows[0][FMRIPREP.index("framewise_displacement")] = rows[0][-1] = "n/a"
    path.write_text("".join("\t".join(row) + "\n" for row in [FMRIPREP, *rows]))
    return columns


class StudyFolder:
    def __init__(self, folder):
        self.folder, self.rows = folder, []
        folder.mkdir(exist_ok=True)

    def add_film(self, name, predicted):
        np.save(self.folder / name, predicted)

    def add_run(self, subject, stimulus, volumes, tr=1.0, **cells):
        np.save(self.folder / (name := f"run{len(self.rows)}.npy"), volumes)
        self.rows.append({"subject": subject, "stimulus": stimulus, "recording": name, "tr": tr, **cells})

    def write(self):
        header = list(dict.fromkeys(name for row in self.rows for name in row))
        rows = [header, *([str(row.get(name, "n/a")) for name in header] for row in self.rows)]
        (path := self.folder / "runs.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
        return path

    def read(self):
        return read_study(self.write(), no_model, allow_predictions=True)

    def score(self):
        return score_study(self.read(), no_model, PredictOptions(), ignore_progress)


def no_model():
    raise AssertionError("a study of saved predictions needs no model")


def by_region(scores, n_regions):
    """Return the table for equal regions of neighbouring vertices."""
    labels = np.arange(width := len(scores.scored)) * n_regions // width
    return scores.region_statistics(Atlas.from_labels("equal", [f"R{i}" for i in range(n_regions)], labels))
