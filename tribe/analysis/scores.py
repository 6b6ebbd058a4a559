"""Measure how well a prediction agrees with recorded fMRI."""

import math
from collections.abc import Collection
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.alignment import find_overlap
from tribe.analysis.cleaning import Cleaner, column_parts
from tribe.analysis.findings import Columns, Finding
from tribe.analysis.groups import PredictionLike, as_prediction
from tribe.analysis.study_stimuli import check_scorable, timing_of
from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.files import PathName
from tribe.core.progress import long_step
from tribe.core.series import LONGEST_TR
from tribe.core.spaces import Space
from tribe.core.text import name_as_text
from tribe.inputs.confounds import Confounds, read_confounds
from tribe.inputs.recordings import Recording, read_recording
from tribe.outputs.options import AtlasName, SaveOptions
from tribe.prediction import Prediction

MAPS = ("r", "mse")
_RELIABLE_TIME_POINTS = 30
_VERTICES_AT_ONCE = 512

Values = NDArray[np.float64]


def score(
    prediction: PredictionLike,
    recording: Any,
    *,
    tr: float | None = None,
    onset: float = 0.0,
    lag: float | None = None,
    confounds: Any = None,
    atlas: AtlasName | None = None,
    subcortical_mask: PathName | None = None,
) -> "Score":
    """Correlate a prediction with measured fMRI, at each vertex.

    Each volume of the recording is compared with the prediction for `lag` seconds earlier, which is
    interpolated to the volumes' times. A linear trend and any confounds are removed from both.

    Parameters
    ----------
    prediction : Prediction, str or Path
        A prediction, or a saved one.
    recording : str, Path, list of two paths, nibabel image or array
        A 4D NIfTI in MNI space; one or both files of a GIFTI pair, or a CIFTI file, on fsaverage or
        fs_LR; or an array of shape (volumes, vertices) or (volumes, parcels), in memory or as a file.
    tr : float, optional
        The recording's repetition time in seconds. The default comes from its sidecar or header.
    onset : float
        The time in the recording at which the stimulus began, in seconds.
    lag : float, optional
        The haemodynamic lag in seconds. The default is the prediction's `hemodynamic_offset`, 5 s. It is 0
        after `resample`, which has added the lag already.
    confounds : str, Path, DataFrame or array, optional
        A table with a row for each volume. Of fMRIPrep's table, the motion, white matter, CSF and cosine
        columns are regressed out; of any other, all columns.
    atlas : str or Path, or a pair of them, optional
        The atlas that made a recording of parcels. The prediction is averaged over the same parcels.
    subcortical_mask : str or Path, optional
        As in `Prediction.save`.

    Returns
    -------
    Score

    Examples
    --------
    A prediction agrees perfectly with itself:

    >>> round(tribe.score(long_prediction, long_prediction.data, tr=1, lag=0).r, 3)
    1.0
    """
    for name, value in {"tr": tr, "onset": onset, "lag": lag}.items():
        if (value is not None or name == "onset") and not (isinstance(value, Real) and math.isfinite(value)):
            raise TribeError(f"{name} is {value!r}; it must be a number of seconds")
    predicted, options = as_prediction(prediction), SaveOptions.parse(subcortical_mask=subcortical_mask)
    with prefix_errors(predicted.inputs[0] if predicted is not prediction else None):
        check_scorable(predicted)
    regressors = None if confounds is None else read_confounds(confounds)
    measured = read_recording(recording, predicted.space, options.subcortex, needs_tr=tr is None, atlas=atlas)
    with prefix_errors(measured.paths[0] if measured.paths else None):
        if (tr := measured.tr if tr is None else tr) is None:
            raise TribeError("the recording does not say its TR; give it with --tr")
        if not 0 < tr <= LONGEST_TR:
            raise TribeError(f"a TR of {tr:g} s is implausible; give it in seconds with --tr")
        if regressors:
            regressors.check_length(len(measured.values))
        check_unseen(measured, predicted.provenance.fitted_on)
        return Score(
            predicted.without_padding(),
            replace(measured, tr=float(tr)),
            float(onset),
            timing_of(predicted)[2] if lag is None else float(lag),
            regressors,
        )


def check_unseen(recording: Recording, fitted_on: Collection[str] | None) -> None:
    """Raise if a head was fitted on this recording. `fitted_on` holds the digests of its recordings."""
    if fitted_on and recording.digest in fitted_on:
        raise TribeError(
            "the subject's head was fitted on this recording, so its r would be too high; score a run that "
            "the head has not seen, or use the held-out r that `tribe fit` reported"
        )


def warn_if_unreliable(prefix: str, n_volumes: int, tr: float, seconds: float) -> None:
    """Warn if few volumes are compared with a prediction that lasts for `seconds`."""
    if (covered := n_volumes * tr) < seconds / 2:
        warn(
            f"{prefix}it covers only {covered:g} s of the prediction's {seconds:g} s; check its TR and onset"
        )
    elif n_volumes < _RELIABLE_TIME_POINTS:
        warn(f"{prefix}r over {n_volumes} volumes is mostly chance; score a longer stimulus")


def find_scored(r: NDArray[Any], space: Space, prefix: str) -> NDArray[np.bool_]:
    """Return the vertices that have an r and lie outside the medial wall. Warn if many have none."""
    eligible = outside_medial_wall(space)
    scored: NDArray[np.bool_] = eligible & np.isfinite(r)
    if not scored.any():
        raise TribeError("there is no vertex at which both the recording and the prediction vary")
    if (lost := eligible.sum() - scored.sum()) > 0.05 * eligible.sum():
        warn(f"{prefix}{lost:,} of {eligible.sum():,} vertices are constant or NaN, and are left out")
    return scored


def describe_confounds(confounds: Confounds) -> str:
    if confounds.is_fmriprep:
        return "fMRIPrep's motion, white matter, CSF and cosine regressors"
    return f"the {count} columns of a table" if (count := confounds.values.shape[1]) > 1 else "one column"


class Score(Finding):
    """The result of `tribe.score`. In a notebook it shows its map of r.

    Attributes
    ----------
    r : float
        Pearson's correlation, averaged over the scored vertices.
    mse : float
        The mean squared error against the z-scored recording, averaged likewise. Predicting zeros gives 1.
    maps : dict of str to Prediction
        `r` and `mse` at each vertex, with `data` of shape (1, vertices). Unscored vertices are 0.
    scored : bool array of shape (vertices,)
        True outside the medial wall where both the prediction and the recording vary.

    Examples
    --------
    >>> tribe.score(long_prediction, long_prediction.data, tr=1).maps["r"].data.shape
    (1, 20484)
    """

    def __init__(
        self,
        prediction: Prediction,
        recording: Recording,
        onset: float,
        lag: float,
        confounds: Confounds | None = None,
    ) -> None:
        self._timing, tr = {"tr": recording.tr, "onset": onset, "lag": lag}, recording.tr or 1
        first, last, _ = timing_of(prediction)
        volumes, times = find_overlap(len(recording.values), tr, recording.start, onset + lag, first, last)
        self._n_time_points = len(times)
        cleaner = Cleaner(len(times), confounds.values[volumes] if confounds else None)
        if parcels := recording.parcels:
            predicted = parcels.average(prediction.interpolate(times))
            r, mse = parcels.spread(_agreement(predicted, recording.values[volumes], cleaner))
        else:
            r, mse = _agreement_by_vertex(prediction, times, recording.values[volumes], cleaner)
        prefix = f"{recording.paths[0]}: " if recording.paths else ""
        self.scored = find_scored(r, prediction.space, prefix)
        warn_if_unreliable(prefix, len(times), tr, prediction.seconds)
        self.r, self.mse = float(r[self.scored].mean()), float(mse[self.scored].mean())
        name = name_as_text(recording.paths[0].name) if recording.paths else "the recording"
        base = replace(
            prediction,
            inputs=(
                *prediction.inputs,
                *recording.paths,
                *filter(None, [confounds.path if confounds else None]),
            ),
            stimulus=None,
            words=None,
            ablations={},
            uncropped_end=None,
            is_difference=False,
        )
        method = {
            "TR": recording.tr,
            "Onset": onset,
            "Lag": lag,
            "Rows": self._n_time_points,
            "ZeroIsMissing": True,
            **({"Confounds": describe_confounds(confounds)} if confounds else {}),
            **({"Parcels": len(parcels)} if parcels else {}),
            **({"Prediction": prediction.description} if prediction.description else {}),
        }
        self.maps = {
            key: replace(
                base,
                data=np.where(self.scored, values, 0)[None],
                quantity=f"{quantity} {name}",
                analysis={"Statistic": key, **method},
            )
            for key, values, quantity in zip(MAPS, (r, mse), ("Pearson r with", "MSE against"), strict=True)
        }

    def __repr__(self) -> str:
        return f"<tribe.Score r {self.r:.3f}, MSE {self.mse:.3f} over {self._n_time_points} volumes>"

    @property
    def counted_vertices(self) -> NDArray[np.bool_]:
        return self.scored

    @property
    def listed_columns(self) -> list[str]:
        return list(MAPS)

    def region_statistics(self, atlas: Atlas) -> Columns:
        return {name: atlas.means(each_map.data)[0] for name, each_map in self.maps.items()}

    def summary(self) -> dict[str, Any]:
        return {
            "r": self.r,
            "mse": self.mse,
            "rows": self._n_time_points,
            "scored": int(self.scored.sum()),
            **self._timing,
        }


def _agreement_by_vertex(prediction: Prediction, times: Values, recorded: Array, cleaner: Cleaner) -> Values:
    """Return `_agreement`, without holding the whole prediction at the volumes' times."""
    n_vertices = recorded.shape[1]
    results = np.empty((2, n_vertices))
    with long_step("Correlating the vertices") as report:
        for start in range(0, n_vertices, _VERTICES_AT_ONCE):
            report(start, n_vertices)
            part = slice(start, start + _VERTICES_AT_ONCE)
            results[:, part] = _agreement(prediction.interpolate(times, part), recorded[:, part], cleaner)
    return results


def _agreement(predicted: Array, recorded: Array, cleaner: Cleaner) -> Values:
    """Return a row of r and a row of the MSE, with NaN where one of the two series is constant."""
    r, mse = results = np.empty((2, predicted.shape[1]))
    for part in column_parts(predicted):
        (x, x_spread), (y, y_spread) = (cleaner.varying_part(each[:, part]) for each in (predicted, recorded))
        with np.errstate(invalid="ignore"):
            y /= y_spread
            r[part], mse[part] = ((x * y).mean(axis=0) / x_spread).clip(-1, 1), ((x - y) ** 2).mean(axis=0)
    return results
