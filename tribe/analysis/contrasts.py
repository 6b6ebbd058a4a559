"""Compare two predictions, two groups of predictions, or the conditions of an experiment."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tribe.analysis.findings import Columns, Finding
from tribe.analysis.groups import Group, PredictionLike, mean_over_time
from tribe.analysis.settings import check_settings, describe_confounds
from tribe.analysis.sources import check_exists, is_group
from tribe.analysis.statistics import compare_groups, variance
from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.provenance import Provenance
from tribe.core.series import check_window
from tribe.core.spaces import Space
from tribe.outputs.context import StimulusValues
from tribe.outputs.names import add_tag_to_all, files_of
from tribe.outputs.save import stale_files
from tribe.outputs.views.ranking import describe_null_result
from tribe.prediction import Prediction

FDR = 0.05
GROUP_MAPS = ("effect", "t", "logq", "fdr")


def contrast(
    a: PredictionLike | Iterable[PredictionLike],
    b: PredictionLike | Iterable[PredictionLike],
    *,
    window: tuple[float, float] | None = None,
    paired: bool = False,
    fdr: float = FDR,
    mixed: bool = False,
) -> "Contrast":
    """Compare the responses to two stimuli, or to two groups of stimuli: A minus B.

    Each prediction counts with its mean over time. Two groups are also tested at each vertex. That test is
    across stimuli, not across people, and a stimulus counts once in each group.

    Parameters
    ----------
    a : Prediction, str, Path, or list of them
        A prediction, a saved prediction, or a group. A group is a folder, a list, or a pattern such as
        `"out/moving_*"`.
    b : Prediction, str, Path, or list of them
        What is subtracted: one prediction if `a` is one, and a group if `a` is a group.
    window : (float, float), optional
        Average only the time points that start from the first of these seconds and before the second.
    paired : bool
        Use a paired t test. Files in folders are paired by name, those of patterns by what the wildcards
        match, and items in lists by position.
    fdr : float
        The false discovery rate at which the map `fdr` is thresholded. The default is 0.05.
    mixed : bool
        Allow A and B to differ in weights, subject, TR, tiling, `fp8` or `fast`. Each must be uniform.

    Returns
    -------
    Contrast

    Examples
    --------
    >>> result = tribe.contrast("faces/", "places/")
    >>> list(result.maps)
    ['effect', 't', 'logq', 'fdr']
    """
    check_fdr(fdr)
    check_exists(a)
    check_exists(b)
    if is_group(a) != is_group(b):
        raise TribeError(
            "one side is a single prediction and the other a group; give two predictions or two groups"
        )
    if paired and not is_group(a):
        raise TribeError("pairs need two groups, and these are single predictions; leave out --paired")
    span = None if window is None else check_window(window)
    first, second = Group.read(a, "A", span, mean_over_time), Group.read(b, "B", span, mean_over_time)
    if first.space.size != second.space.size:
        raise TribeError(
            f"{first.name} has {first.space.size} vertices and {second.name} {second.space.size}; "
            "they must match"
        )
    if is_group(a):
        _check_groups(first, second)
    mixed_settings = check_settings(first, second, mixed=mixed)
    second = second.paired_with(first) if paired else second
    members = [*first.members, *second.members]
    differences = {"MixedSettings": mixed_settings, "GroupsAlsoDifferIn": describe_confounds(first, second)}
    name = f"{_title(first)} minus {_title(second)}"
    return Contrast(
        [
            Condition(group.name, weight, group.values, [member.label for member in group.members])
            for group, weight in ((first, 1), (second, -1))
        ],
        name=name,
        space=first.space,
        provenance=replace(Provenance.shared_by([member.provenance for member in members]), stimulus=name),
        inputs=[path for member in members for path in member.inputs],
        paired=paired,
        fdr=fdr,
        analysis={"Window": span and [span[0], span[1] if span[1] < math.inf else None]}
        | {key: names for key, names in differences.items() if names},
    )


def check_fdr(fdr: float) -> None:
    if not (isinstance(fdr, Real) and 0 < fdr < 1):
        raise TribeError(f"the false discovery rate is {fdr!r}; give a number between 0 and 1, such as 0.05")


class Condition(NamedTuple):
    """One group of stimuli in a contrast."""

    name: str
    weight: float  # of the group's mean in the effect; not 0
    responses: Array  # (stimuli, vertices), with one row for each distinct stimulus
    stimuli: Sequence[str]  # the name of each row


class Contrast(Finding):
    """The result of `tribe.contrast`. In a notebook it shows its map of the effect.

    Attributes
    ----------
    maps : dict of str to Prediction
        Maps whose `data` has shape (1, vertices). `effect` is the mean of A minus the mean of B. Two groups
        also have `t` (Welch's or the paired t), `logq` (-log10 q, with the sign of t) and `fdr` (t where q
        is at most the chosen rate, and 0 elsewhere). q is the two-sided p after Benjamini and Hochberg's
        correction over all vertices outside the medial wall.

    Examples
    --------
    >>> tribe.contrast("faces/", "places/").maps["effect"].data.shape
    (1, 20484)
    """

    def __init__(
        self,
        conditions: Sequence[Condition],
        *,
        name: str,
        space: Space,
        provenance: Provenance,
        inputs: Sequence[Path] = (),
        paired: bool = False,
        fdr: float = FDR,
        analysis: Mapping[str, Any] | None = None,
    ) -> None:
        """Test the weighted sum of the conditions' means. `analysis` adds keys to the sidecar's."""
        self.name, self._paired, self._fdr = name, paired, fdr
        self.conditions = sorted(conditions, key=lambda condition: condition.weight < 0)
        tested = outside_medial_wall(space)
        statistics = self._compare([condition.responses[:, tested] for condition in self.conditions])
        maps = {"effect": (statistics["effect"], "difference", f"Mean response to {name}")}
        method: dict[str, Any] = {
            "Conditions": [condition.name for condition in self.conditions],
            "Weights": [float(condition.weight) for condition in self.conditions],
            "Stimuli": [len(condition.responses) for condition in self.conditions],
            **(analysis or {}),
        }
        if "t" in statistics:
            t, q = statistics["t"], statistics["q"]
            method |= {"Test": self._test, "FalseDiscoveryRate": float(fdr)}
            maps |= {
                "t": (t, "t", f"t of {name}"),
                "logq": (
                    -np.log10(q.clip(1e-300)) * np.sign(t),
                    "signed -log10 q",
                    f"Significance of {name}",
                ),
                "fdr": (np.where(q <= fdr, t, 0), "t", f"t of {name}, where q is at most {fdr:g}"),
            }
        self.maps = {}
        for key, (values, statistic, quantity) in maps.items():
            row = np.zeros((1, len(tested)), np.float32)
            row[0, tested] = values
            self.maps[key] = Prediction(
                row,
                space=space,
                provenance=provenance,
                inputs=tuple(inputs),
                quantity=quantity,
                analysis={"Statistic": statistic, **method} | ({"Thresholded": True} if key == "fdr" else {}),
            )

    def __repr__(self) -> str:
        if self._is_a_minus_b:
            sides = " minus ".join(f"{each.name} ({len(each.responses)})" for each in self.conditions)
        else:
            sides = f"{self.name} ({', '.join(str(len(each.responses)) for each in self.conditions)})"
        return f"<tribe.Contrast {sides}: {', '.join(self.maps)}>"

    @property
    def _is_a_minus_b(self) -> bool:
        return [condition.weight for condition in self.conditions] == [1, -1]

    @property
    def _test(self) -> str:
        if len(self.conditions) == 1:
            return "one-sample t"
        return "paired t" if self._paired else "Welch's t"

    @property
    def listed_columns(self) -> list[str]:
        return ["t", "effect", "q"] if "t" in self.maps else ["effect"]

    def is_listable(self, row: dict[str, Any]) -> bool:
        return bool(row.get("q", 0) <= self._fdr)

    def notes(self, rows: list[dict[str, Any]]) -> list[str]:
        if "fdr" not in self.maps:
            return []
        has_regions = any(map(self.is_listable, rows))
        if not self.maps["fdr"].data.any():
            return [describe_null_result(self._fdr, has_regions=has_regions)]
        return [] if has_regions else [f"No region survives at q = {self._fdr:g}"]

    def stale_outputs(self, paths: list[Path]) -> list[Path]:
        stale = []
        for path in paths if "t" not in self.maps else ():  # an earlier test's maps would pass for this one's
            maps = [file for name in GROUP_MAPS[1:] for file in add_tag_to_all([path], name)]
            if all(file.exists() for file in files_of(maps)):
                stale += stale_files(maps, self.main_map.inputs)
        return stale

    def stimulus_values(self, atlas: Atlas) -> list[Array]:
        """Return each condition's (stimuli, regions): the values that the table's tests are taken across."""
        counted = atlas.restricted_to(self.counted_vertices)
        return [counted.means(condition.responses) for condition in self.conditions]

    def listed_stimuli(self, atlas: Atlas, rows: list[dict[str, Any]]) -> StimulusValues:
        counted = atlas.restricted_to(self.counted_vertices).regions
        columns = [counted.index(row["region"]) for row in rows]
        bounds = [[row.get(key) for row in rows] for key in ("ci_low", "ci_high")]
        return StimulusValues(
            [condition.name for condition in self.conditions],
            [values[:, columns] for values in self.stimulus_values(atlas)],
            np.array([row["effect"] for row in rows]),
            np.array(bounds) if "t" in self.maps else None,
        )

    def region_statistics(self, atlas: Atlas) -> Columns:
        groups = self.stimulus_values(atlas)
        columns = self._compare(groups)
        if "t" not in columns:
            return columns
        for index, (condition, values) in enumerate(zip(self.conditions, groups, strict=True)):
            n, sd = np.full(values.shape[1], len(values)), np.sqrt(variance(values))
            if self._is_a_minus_b:
                columns |= {f"n_{'ab'[index]}": n, f"sd_{'ab'[index]}": sd}
            else:  # the name comes first, so that a condition named `a` cannot replace `mean_a`
                mean, name = values.mean(axis=0, dtype=np.float64), condition.name
                columns |= {f"{name}_n": n, f"{name}_mean": mean, f"{name}_sd": sd}
        return columns

    def summary(self) -> dict[str, Any]:
        analysis = self.main_map.analysis or {}
        summary: dict[str, Any] = {
            "a": sum(len(condition.responses) for condition in self.conditions if condition.weight > 0),
            "b": sum(len(condition.responses) for condition in self.conditions if condition.weight < 0),
            "mixed": analysis.get("MixedSettings", []),
            "also_differ_in": analysis.get("GroupsAlsoDifferIn", []),
        }
        if "fdr" in self.maps:
            significant = self.maps["fdr"].data
            summary |= {
                "test": self._test,
                "fdr": self._fdr,
                "tested": int(self.counted_vertices.sum()),
                "a_above_b": int((significant > 0).sum()),
                "b_above_a": int((significant < 0).sum()),
            }
        return summary

    def _compare(self, groups: Sequence[Array]) -> Columns:
        return compare_groups(groups, [each.weight for each in self.conditions], paired=self._paired)


def _title(group: Group) -> str:
    """Return a group's name, with the seconds that its predictions were cropped to if they share those."""
    excerpt, *others = {member.excerpt for member in group.members}
    return f"{group.name} ({excerpt[0]:g} to {excerpt[1]:g} s)" if excerpt and not others else group.name


def _check_groups(a: Group, b: Group) -> None:
    for group in (a, b):
        if len(group.members) < 2:
            raise TribeError(
                f"{group.name} holds one stimulus, and a test needs two or more; for their difference alone, "
                "name the two files"
            )
        if not np.ptp(group.values, axis=0).any():
            raise TribeError(
                f"the predictions in {group.name} are all the same, and a test needs them to vary"
            )
    files = [{os.path.realpath(member.file) for member in group.members if member.file} for group in (a, b)]
    if both := files[0] & files[1]:
        raise TribeError(f"{min(both)} is in both groups; give groups that share no file")
