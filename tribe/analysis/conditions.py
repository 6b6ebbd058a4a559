"""Test contrasts between the conditions of a run, across its distinct stimuli."""

import reprlib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tribe.analysis.contrasts import FDR, Condition, Contrast, check_fdr
from tribe.analysis.estimates import Estimator, Sampling
from tribe.analysis.expressions import Weights, default_contrasts, parse_contrast
from tribe.analysis.groups import PredictionLike, as_prediction
from tribe.brain.anatomy import outside_medial_wall
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.files import PathName, Source
from tribe.core.options import check_choice
from tribe.inputs.events.lengths import with_durations
from tribe.inputs.events.reading import read_events
from tribe.inputs.events.trials import Design, Trial
from tribe.outputs.context import WriteContext
from tribe.outputs.options import SaveOptions
from tribe.prediction import Prediction

ESTIMATES = ("glm", "onset")
MAX_TRIALS, MAX_CONDITIONS, MAX_CONTRASTS = 5000, 100, 100


def glm(
    prediction: PredictionLike,
    events: Any,
    contrast: str,
    *,
    estimate: str = "glm",
    stimuli: PathName | None = None,
    fdr: float = FDR,
) -> Contrast:
    """Test a contrast between the conditions of a run that you have predicted already.

    Each trial gets an estimate, the trials of one stimulus are averaged, and the test is across stimuli.
    Time points in the run's biased first 4 s and last 3 s are not used.

    Parameters
    ----------
    prediction : Prediction, str or Path
        The run's prediction, of shape (time points, vertices), or its file. It may be cropped or resampled.
    events : str, Path, DataFrame or dict of columns
        A BIDS events table with `onset`, `duration` and `trial_type`, in seconds from the stimulus's start.
        `stim_file`, `word` or `text` tell which trials repeat a stimulus. Without them, each counts as one.
    contrast : str
        An expression over the values of `trial_type`, such as `"faces - (places + tools)/2"`.
    estimate : {"glm", "onset"}
        `glm` fits a regressor for each trial. `onset` averages the time points that the trial covers.
    stimuli : str or Path, optional
        The folder in which `stim_file` is looked up. Files that are not found are told apart by name.
    fdr : float
        The false discovery rate at which the map `fdr` is thresholded. The default is 0.05.

    Returns
    -------
    Contrast

    Examples
    --------
    >>> import numpy as np
    >>> run = tribe.Prediction(np.random.default_rng(0).standard_normal((60, 20484)))
    >>> events = {"onset": [16, 24, 32, 40], "duration": [1] * 4, "trial_type": ["faces", "places"] * 2}
    >>> tribe.glm(run, events, "faces - places").maps["t"].data.shape
    (1, 20484)
    """
    if not isinstance(contrast, str):
        raise TribeError(f"the contrast is {reprlib.repr(contrast)}; give text such as 'faces - places'")
    design, run = read_events(events, stimuli, to_present=False), as_prediction(prediction)
    if run.is_map:
        raise TribeError("this is a single map, which has no trials; give the prediction of the whole run")
    return ContrastPlan.plan(design, contrast, estimate, fdr).fit(Sampling.of(run)).test(run)[contrast]


class Showings(NamedTuple):
    """The trials of one condition that present the same stimulus."""

    name: str
    trials: list[int]  # indices into the modelled trials


Conditions = dict[str, dict[object, Showings]]  # by the condition's name, and then by the stimulus's identity


@dataclass(frozen=True)
class ContrastPlan:
    """The contrasts that are to be tested on a design. Planning and fitting them need no prediction."""

    design: Design
    trials: list[Trial]  # those that are modelled
    conditions: Conditions
    contrasts: dict[str, Weights]
    estimate: str
    fdr: float

    @classmethod
    def plan(
        cls, design: Design, contrasts: str | Iterable[str] | None, estimate: str, fdr: float
    ) -> "ContrastPlan":
        """Group the trials by condition and stimulus, parse the contrasts, and check them."""
        check_choice("estimate", estimate, ESTIMATES)
        check_fdr(fdr)
        # Where a table names stimuli, the rows without one are part of the baseline.
        presented = tuple(trial for trial in design.trials if trial.has_stimulus) or design.trials
        if len(presented) > MAX_TRIALS:
            raise TribeError(f"{design}: it has over {MAX_TRIALS:,} trials, the limit; split it into runs")
        trials = list(with_durations(replace(design, trials=presented)).trials)
        with prefix_errors(design):
            if unknown := [trial.row for trial in trials if trial.duration is None]:
                raise TribeError(f"row {unknown[0]}: it has no duration; give one in seconds")
            _check_spellings(trials)
            conditions = _group_by_stimulus(trials)
            plan = cls(design, trials, conditions, _parse_all(contrasts, list(conditions)), estimate, fdr)
            for name, weights in plan.contrasts.items():
                plan._check_sizes(weights, conditions)
                with prefix_errors(f"contrast {name[:100]!r}"):
                    plan._check_weights(weights)
                    _check_shared_stimuli(weights, conditions)
        return plan

    def fit(self, sampling: Sampling) -> "FittedPlan":
        """Leave out the trials that these time points do not cover, and check that the rest can be tested."""
        kept: Conditions = {name: {} for name in self.conditions}
        for name, stimuli in self.conditions.items():
            for identity, showings in stimuli.items():
                if covered := [index for index in showings.trials if sampling.covers(self.trials[index])]:
                    kept[name][identity] = Showings(showings.name, covered)
        outside = [trial.row for trial in self.trials if trial.condition and not sampling.covers(trial)]
        if outside:
            warn(
                f"{self.design}: leaving out {len(outside)} of {len(self.trials)} trials, such as row "
                f"{outside[0]}, which lie outside {sampling.span[0]:g} to {sampling.span[1]:g} s; "
                "a run's first 4 s and last 3 s are biased"
            )
        with prefix_errors(self.design):
            for weights in self.contrasts.values():
                self._check_sizes(weights, kept, " within {:g} to {:g} s".format(*sampling.span))
            tested = {name for weights in self.contrasts.values() for name in weights}
            wanted = sorted(index for name in tested for each in kept[name].values() for index in each.trials)
            return FittedPlan(
                self, sampling, kept, wanted, Estimator(self.trials, wanted, sampling, self.estimate)
            )

    def _check_sizes(self, weights: Weights, conditions: Conditions, where: str = "") -> None:
        for name in weights:
            if len(conditions[name]) >= 2:
                continue
            row = next(trial.row for trial in self.trials if trial.condition == name)
            raise TribeError(
                f"row {row}: the condition {name!r} has {'one' if conditions[name] else 'no'} stimulus"
                f"{where}, and a test needs two or more; repeats and copies of a file count once"
            )

    def _check_weights(self, weights: Weights) -> None:
        total = sum(weights.values())
        if abs(total) <= 1e-9 * max(map(abs, weights.values())):
            return
        if self.estimate == "onset":
            raise TribeError(
                f"its weights sum to {total:g}, and --estimate onset removes no baseline; make them sum "
                "to 0, as in 'a - (b + c)/2'"
            )
        if min(weights.values()) < 0 < max(weights.values()):
            warn(
                f"a contrast's weights sum to {total:g}, so a response that all conditions share is part of "
                "the effect; to compare with a mean, write it like 'a - (b + c)/2'"
            )


@dataclass(frozen=True)
class FittedPlan:
    """Planned tests, made ready for a run with certain time points."""

    plan: ContrastPlan
    sampling: Sampling
    conditions: Conditions  # with only the trials that the time points cover
    wanted: list[int]  # the trials that the estimator returns
    estimator: Estimator

    def test(self, run: Prediction) -> dict[str, Contrast]:
        """Return each contrast by its name."""
        WriteContext(run, SaveOptions()).check_finite()
        estimates = self.estimator.apply(run.data)
        estimates[:, ~outside_medial_wall(run.space)] = 0  # other programs leave NaN there
        row_of = {trial: row for row, trial in enumerate(self.wanted)}

        @cache  # so that the contrasts share each condition's array
        def responses(condition: str, order: tuple[object, ...]) -> Array:
            showings = (self.conditions[condition][identity].trials for identity in order)
            return np.stack([estimates[[row_of[i] for i in trials]].mean(axis=0) for trials in showings])

        results, design = {}, self.plan.design
        for name, weights in self.plan.contrasts.items():
            paired, groups = _is_paired(weights, self.conditions), []
            for condition, weight in weights.items():
                order = tuple(self.conditions[next(iter(weights)) if paired else condition])
                names = [self.conditions[condition][identity].name for identity in order]
                groups.append(Condition(condition, weight, responses(condition, order), names))
            results[name] = Contrast(
                groups,
                name=name,
                space=run.space,
                provenance=replace(run.provenance, stimulus=name),
                inputs=[*run.inputs, *design.files, *filter(None, [design.path])],
                paired=paired,
                fdr=self.plan.fdr,
                analysis={"Estimate": self.plan.estimate},
            )
        return results


def _check_spellings(trials: Sequence[Trial]) -> None:
    """Raise for names such as `Faces` and `faces`. A slip would silently take trials out of a condition."""
    firsts: dict[str, Trial] = {}
    for trial in (trial for trial in trials if trial.condition):
        folded = unicodedata.normalize("NFKC", trial.condition or "").casefold().rstrip(".")
        if (first := firsts.setdefault(folded, trial)).condition != trial.condition:
            raise TribeError(
                f"rows {first.row} and {trial.row} have the conditions {first.condition!r} and "
                f"{trial.condition!r}; spell them alike, or give them clearly different names"
            )


def _group_by_stimulus(trials: Sequence[Trial]) -> Conditions:
    """Group the trials that have a condition. Files with the same bytes are one stimulus."""

    @cache
    def digest(path: Path) -> str:
        try:
            return Source.of([path]).sha256
        except OSError as error:
            raise TribeError(f"{path} cannot be read: {error.strerror}") from error

    conditions: Conditions = defaultdict(dict)
    for index, trial in enumerate(trials):
        if trial.condition:
            with prefix_errors(f"row {trial.row}"):
                content = digest(trial.file) if trial.file else trial.stim_file
            identity = (content, " ".join((trial.text or "").split())) if trial.has_stimulus else index
            name = trial.stim_file or trial.text or f"row {trial.row}"
            conditions[trial.condition].setdefault(identity, Showings(name, [])).trials.append(index)
    if not conditions:
        raise TribeError("no trial has a condition; name each one's in a column trial_type")
    if len(conditions) > MAX_CONDITIONS:
        raise TribeError(
            f"it has {len(conditions):,} conditions, and the limit is {MAX_CONDITIONS}; a condition is a "
            "kind of stimulus, with many examples"
        )
    return dict(sorted(conditions.items()))


def _parse_all(contrasts: str | Iterable[str] | None, conditions: Sequence[str]) -> dict[str, Weights]:
    if contrasts is None:
        return default_contrasts(conditions)
    is_one = isinstance(contrasts, str | Mapping) or not isinstance(contrasts, Iterable)
    listed: list[Any] = [contrasts] if is_one else list(contrasts)
    if not 0 < len(listed) <= MAX_CONTRASTS:
        raise TribeError(f"there are {len(listed):,} contrasts; give from 1 to {MAX_CONTRASTS}")
    weights = [parse_contrast(expression, conditions) for expression in listed]
    return dict(zip(listed, weights, strict=True))


def _is_paired(weights: Weights, conditions: Conditions) -> bool:
    """Return True for the difference of two conditions that present the very same stimuli."""
    if len(weights) != 2:
        return False
    first, second = weights
    return conditions[first].keys() == conditions[second].keys() and weights[first] == -weights[second]


def _check_shared_stimuli(weights: Weights, conditions: Conditions) -> None:
    """Welch's test takes the conditions to be independent, which they are not if they share a stimulus."""
    if _is_paired(weights, conditions):
        return
    for first, second in combinations(weights, 2):
        shared = [each.name for identity, each in conditions[first].items() if identity in conditions[second]]
        if not shared:
            continue
        problem = f"{shared[0][:100]} is in both {first!r} and {second!r}"
        if weights[first] * weights[second] > 0:
            raise TribeError(
                f"{problem}, so it would count twice on one side; give each stimulus one condition, or "
                "choose another contrast"
            )
        warn(f"{problem}, which makes their test too cautious")
