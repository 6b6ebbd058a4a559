"""Measure how well a prediction agrees with recorded fMRI."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.findings import Columns, Finding
from tribe.analysis.groups import PredictionLike, as_prediction
from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.files import PathName
from tribe.core.progress import long_step
from tribe.core.text import name_as_text
from tribe.inputs.recordings import Recording, read_recording
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.prediction import Prediction

MAPS = ("r", "mse")
MIN_TIME_POINTS = 5
_RELIABLE_TIME_POINTS = 30
_LONGEST_TR = 30.0  # seconds; a larger number must be in another unit
_VERTICES_AT_ONCE = 512
_VALUES_AT_ONCE = 2**17  # few enough for a CPU's cache, however long the recording is

Values = NDArray[np.float64]


def score(
    prediction: PredictionLike,
    recording: Any,
    *,
    tr: float | None = None,
    onset: float = 0.0,
    lag: float | None = None,
    subcortical_mask: PathName | None = None,
) -> "Score":
    """Correlate a prediction with measured fMRI, at each vertex.

    Each volume of the recording is compared with the prediction for `lag` seconds earlier, which is
    interpolated to the volumes' times. A linear trend is removed from both. No confounds are removed.

    Parameters
    ----------
    prediction : Prediction, str or Path
        A prediction, or a saved one.
    recording : str, Path, list of two paths, nibabel image or array
        A 4D NIfTI in MNI space; one or both files of a GIFTI pair, or a CIFTI file, on fsaverage; or an
        array of shape (volumes, vertices), in memory or as a file.
    tr : float, optional
        The recording's repetition time in seconds. The default comes from its sidecar or header.
    onset : float
        The time in the recording at which the stimulus began, in seconds.
    lag : float, optional
        The haemodynamic lag in seconds. The default is the prediction's `hemodynamic_offset`, 5 s. It is 0
        after `resample`, which has added the lag already.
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
        WriteContext(predicted, options).check_finite()
        if predicted.is_map:
            raise TribeError("this is a single map; scoring needs a prediction over time")
    measured = read_recording(recording, predicted.space, options.subcortex, needs_tr=tr is None)
    with prefix_errors(measured.paths[0] if measured.paths else None):
        if (tr := measured.tr if tr is None else tr) is None:
            raise TribeError("the recording does not say its TR; give it with --tr")
        if not 0 < tr <= _LONGEST_TR:
            raise TribeError(f"a TR of {tr:g} s is implausible; give it in seconds with --tr")
        return Score(
            predicted.without_padding(),
            replace(measured, tr=float(tr)),
            float(onset),
            predicted.hemodynamic_offset - predicted.clock_offset if lag is None else float(lag),
        )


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

    def __init__(self, prediction: Prediction, recording: Recording, onset: float, lag: float) -> None:
        self._timing = {"tr": recording.tr, "onset": onset, "lag": lag}
        volumes, times = _overlap(prediction, recording, onset + lag)
        self._n_time_points, n_vertices = len(times), prediction.data.shape[1]
        r, mse = np.empty(n_vertices), np.empty(n_vertices)
        with long_step("Correlating the vertices") as report:
            for start in range(0, n_vertices, _VERTICES_AT_ONCE):
                report(start, n_vertices)
                part = slice(start, start + _VERTICES_AT_ONCE)
                r[part], mse[part] = _agreement(
                    prediction.interpolate(times, part), recording.values[volumes, part]
                )
        eligible = outside_medial_wall(prediction.space)
        self.scored = eligible & np.isfinite(r)
        if not self.scored.any():
            raise TribeError("there is no vertex at which both the recording and the prediction vary")
        prefix = f"{recording.paths[0]}: " if recording.paths else ""
        if (lost := eligible.sum() - self.scored.sum()) > 0.05 * eligible.sum():
            warn(f"{prefix}{lost:,} of {eligible.sum():,} vertices are constant or NaN, and are left out")
        if (seconds := len(times) * (recording.tr or 1)) < prediction.seconds / 2:
            warn(
                f"{prefix}it covers only {seconds:g} s of the prediction's {prediction.seconds:g} s; "
                "check its TR and onset"
            )
        elif self._n_time_points < _RELIABLE_TIME_POINTS:
            warn(f"{prefix}r over {self._n_time_points} volumes is mostly chance; score a longer stimulus")
        self.r, self.mse = float(r[self.scored].mean()), float(mse[self.scored].mean())
        name = name_as_text(recording.paths[0].name) if recording.paths else "the recording"
        base = replace(
            prediction,
            inputs=prediction.inputs + recording.paths,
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


def _overlap(prediction: Prediction, recording: Recording, delay: float) -> tuple[slice, Values]:
    """Return the volumes that the prediction covers, and the prediction's time for each of them.

    The recording is never interpolated, because that would average its noise and inflate r.
    """
    recorded, first, last = (
        recording.start + np.arange(len(recording.values)) * (recording.tr or 1),
        prediction.start,
        prediction.times[-1],
    )
    covered = np.flatnonzero((recorded - delay > first - 1e-6) & (recorded - delay < last + 1e-6))
    if len(covered) < MIN_TIME_POINTS:
        raise TribeError(
            f"the recording runs from {recorded[0]:g} to {recorded[-1]:g} s and the prediction is for "
            f"{delay + first:g} to {delay + last:g} s; scoring needs {MIN_TIME_POINTS} volumes within that "
            "time"
        )
    return slice(covered[0], covered[-1] + 1), recorded[covered] - delay


def _agreement(predicted: Array, recorded: Array) -> tuple[Values, Values]:
    """Return r and the MSE at each vertex, or NaN where one of the two series is constant."""
    n_parts = min(math.ceil(predicted.size / _VALUES_AT_ONCE), predicted.shape[1])
    parts = map(_agreement_of_part, *(np.array_split(x, n_parts, axis=1) for x in (predicted, recorded)))
    r, mse = map(np.concatenate, zip(*parts, strict=True))
    return r, mse


def _agreement_of_part(predicted: Array, recorded: Array) -> tuple[Values, Values]:
    with np.errstate(invalid="ignore", divide="ignore"):
        x, y = _detrend(predicted.astype(np.float64)), _detrend(recorded.astype(np.float64))
        y /= y.std(axis=0)
        return ((x * y).mean(axis=0) / x.std(axis=0)).clip(-1, 1), ((x - y) ** 2).mean(axis=0)


def _detrend(series: Values) -> Values:
    """Remove each column's mean and linear trend. A column becomes NaN if only rounding error is left."""
    ramp = np.linspace(-1, 1, len(series))[:, None]
    rest = series - series.mean(axis=0)
    rest -= ramp * (ramp * rest).sum(axis=0) / (ramp**2).sum()
    return np.where(rest.std(axis=0) > 2e-7 * np.abs(series).max(axis=0), rest, np.nan)
