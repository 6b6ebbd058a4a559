"""Compare two predictions second by second. The model has no noise, so nothing is tested."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.comparison_files import ComparisonFiles
from tribe.analysis.comparison_time import SharedTime, check_offset, share_rows
from tribe.analysis.findings import round_cell
from tribe.analysis.groups import Group, PredictionLike, as_prediction
from tribe.analysis.settings import check_settings
from tribe.analysis.sources import is_group, name_of
from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.errors import TribeError
from tribe.core.files import PathName, as_path
from tribe.core.marks import COMPARISON_COLUMNS
from tribe.core.progress import Progress, ignore_progress
from tribe.core.series import TimeWindow
from tribe.core.writing import Writer
from tribe.outputs.checks import check_formats
from tribe.outputs.context import Listing, Response, WriteContext
from tribe.outputs.formats import tables
from tribe.outputs.options import AtlasName, RegionNames, SaveOptions
from tribe.outputs.registry import format_of
from tribe.outputs.save import inputs_of, series_writers, visible_files, write_result
from tribe.outputs.views import ranking
from tribe.prediction import Prediction

if TYPE_CHECKING:
    from tribe.outputs.views.compare_page import Report

N_LISTED_REGIONS = 6

ChangedFeatures = Mapping[str, Sequence[TimeWindow]]


class Ranking(NamedTuple):
    """The regions that differ most, and the time and region of the largest difference, if any is ranked."""

    listing: Listing
    largest: tuple[float, str] | None


class Comparison:
    """Two predictions over the time that they share. `tribe.compare` describes the attributes."""

    def __init__(
        self,
        names: tuple[str, str],
        a: Prediction,
        b: Prediction,
        shared: SharedTime,
        *,
        mixed: bool,
        remarks: Sequence[str] = (),
        changed_features: ChangedFeatures | None = None,
        is_interpolated: bool = False,
    ) -> None:
        """Take two predictions with the same rows, each in the seconds of its own stimulus."""
        self.names, self.a, self.b = names, a, b
        self._shared, self._changed_features = shared, changed_features
        settings = check_settings(_as_group(a, "A"), _as_group(b, "B"), mixed=mixed)
        modalities = ["+".join(part.provenance.modalities or ()) for part in (a, b)]
        is_confounded = all(modalities) and modalities[0] != modalities[1]
        confounds = [f"modalities ({' against '.join(modalities)})"] if is_confounded else []
        self.difference = replace(
            a - replace(b, start=a.start),
            duration=a.duration,
            uncropped_end=a.uncropped_end,
            quantity=f"{names[0]} minus {names[1]}",
            analysis={
                "Method": "comparison",
                "Statistic": "difference",
                "A": names[0],
                "B": names[1],
                "Offset": shared.offset,
                "SharedTime": [shared.start, shared.end],
                "LeftOut": dict(zip("AB", map(sum, shared.left_out), strict=True)),
                "FeaturesCropped": changed_features is not None,
                "Interpolated": is_interpolated,
                "ReliableSpan": list(shared.reliable),
                "MixedSettings": settings,
                "GroupsAlsoDifferIn": confounds,
            },
        )
        self._is_ranked = np.array([not self.difference.is_near_edge(time) for time in a.times])
        # Other tools leave NaN on the medial wall.
        differs = np.abs(self.difference.data).max(axis=1, where=outside_medial_wall(a.space), initial=0) > 0
        self.is_identical = not differs.any()
        self.remarks = [shared.describe(), *self._describe_result(differs), *remarks]
        if others := ", ".join([*settings, *confounds]):
            self.remarks.append(f"A and B also differ in {others}. That is part of the difference.")

    def regions(
        self,
        atlas: AtlasName = "hcp",
        select: RegionNames | None = None,
        *,
        pooled: bool = False,
        subcortical_mask: PathName | None = None,
    ) -> dict[str, list[Any]]:
        """Return the summary of each region, as a table by column. The arguments are those of a contrast."""
        options = SaveOptions.parse(
            atlas=atlas, regions=select, pooled=pooled, subcortical_mask=subcortical_mask
        )
        return self._summarise(WriteContext(self.difference, options).regions())

    def save(self, path: PathName, *more: PathName, **options: Any) -> list[Path]:
        """Write all of these files or none, and return their paths. See `tribe.compare`."""
        return self.write_files([as_path(name) for name in (path, *more)], SaveOptions.parse(**options))

    def rank(self, options: SaveOptions) -> Ranking:
        """Order the regions by their largest difference, of either sign, outside the biased edges."""
        space, atlas = self.a.space, WriteContext(self.difference, options).regions(or_cortex=True)
        named = {region for name in options.named_regions for region in atlas.matching(name)}
        off_wall = set(ranking.without_wall_regions(atlas, space).regions)
        table, curves = self._summarise(atlas), atlas.means(self.difference.data).T
        columns = zip(
            atlas.regions, curves, table["difference"], table["largest"], table["largest_time"], strict=True
        )
        responses = [Response(region, (region,), *values) for region, *values in columns]
        responses.sort(key=lambda response: -np.nan_to_num(abs(response.peak)))
        others = [r.region for r in responses if r.region in off_wall - named and abs(r.peak) > 0]
        wanted = {*named, *others[: max(0, N_LISTED_REGIONS - len(named))]}
        listed = [response for response in responses if response.region in wanted]
        peaks = [response for response in listed if abs(response.peak) > 0]
        unranked = ["n/a"] * (len(listed) - len(peaks))
        cells = {
            "A - B": [*ranking.format_apart([response.peak for response in peaks]), *unranked],
            "at": [*(f"{response.peak_time:g} s" for response in peaks), *unranked],
        }
        listing = Listing("Chosen regions" if named else "Largest differences", listed, cells, [])
        largest = (peaks[0].peak_time, peaks[0].region) if peaks else None
        return Ranking(ranking.with_details(listing, options, space), largest)

    def summary(self) -> dict[str, Any]:
        """Return the facts that `--json` prints."""
        shared = self._shared
        return {
            "a": self.names[0],
            "b": self.names[1],
            "offset": shared.offset,
            "shared": [shared.start, shared.end],
            "left_out": dict(zip("ab", map(sum, shared.left_out), strict=True)),
            "identical": self.is_identical,
            "changed_features": self._changed_features,
            "remarks": self.remarks,
            **self.difference.summary(),
        }

    def write_files(
        self, paths: Sequence[Path], options: SaveOptions, progress: Progress = ignore_progress
    ) -> list[Path]:
        files = ComparisonFiles.of(paths)
        files.check(inputs_of(self.difference, files.planned(options), options), options)
        check_formats(files.paths, self.a.space, options)
        writers = self._view_writers(files.views, options) if files.views else {}
        for curves, summary in zip(files.curves, files.summaries, strict=True):
            atlas = WriteContext(self.difference, options).regions()
            writers[curves] = partial(self._write_curves, atlas, curves.name)
            writers[summary] = partial(self._write_summary, atlas, summary.name)
        writers |= series_writers(
            self.difference, files.differences, options, progress, companions=files.paths
        )
        write_result(writers, [])
        return visible_files(writers)

    def _describe_result(self, differs: NDArray[np.bool_]) -> list[str]:
        if self.is_identical:
            return ["The two predictions are the same: their difference is zero everywhere."]
        if not self._is_ranked.any():
            return ["All of the shared time lies in the biased first 4 s or last 3 s, so nothing is ranked."]
        if not differs[self._is_ranked].any():
            return ["The two differ only in the biased first 4 s or last 3 s, which are not ranked."]
        return []

    def _summarise(self, atlas: Atlas) -> dict[str, list[Any]]:
        """Return each region's means and largest difference, outside the biased edges."""
        times = self.a.times[self._is_ranked].round(6)
        a, b, difference = (
            atlas.means(part.data)[self._is_ranked] for part in (self.a, self.b, self.difference)
        )
        columns = dict.fromkeys(
            ("a", "b", "difference", "largest", "largest_time"), np.full(len(atlas.regions), np.nan)
        )
        if len(times):
            rows = np.abs(difference).argmax(axis=0)
            largest = difference[rows, np.arange(len(rows))]
            means = (curves.mean(axis=0, dtype=np.float64) for curves in (a, b, difference))
            values = (*means, largest, np.where(largest == 0, np.nan, times[rows]))
            columns = dict(zip(columns, values, strict=True))
        cells = {name: column.tolist() for name, column in columns.items()}
        return {"region": list(atlas.regions), "vertices": atlas.sizes.tolist(), **cells}

    def _write_summary(self, atlas: Atlas, name: str, path: Path) -> None:
        table = self._summarise(atlas)
        rows = (map(round_cell, row) for row in zip(*table.values(), strict=True))
        tables.write(path, name, list(table), rows)

    def _write_curves(self, atlas: Atlas, name: str, path: Path) -> None:
        curves = np.stack([atlas.means(part.data) for part in (self.a, self.b, self.difference)], axis=-1)
        times = self.a.times.round(6).tolist()
        rows = (
            [time, region, *values, int(is_ranked), changed]
            for time, at_time, is_ranked, changed in zip(
                times, curves, self._is_ranked, self._changed_by_row(), strict=True
            )
            for region, values in zip(atlas.regions, at_time, strict=True)
        )
        tables.write(path, name, COMPARISON_COLUMNS, rows)

    def _changed_by_row(self) -> list[str]:
        """Return for each time point the modalities whose features differ, such as `audio+video`."""
        times, step = self.a.times, self.a.repetition_time
        if self._changed_features is None:
            return ["n/a"] * len(times)
        changed: list[list[str]] = [[] for _ in times]
        for modality, spans in self._changed_features.items():
            for start, end in spans:
                for row in range(times.searchsorted(start - step, side="right"), times.searchsorted(end)):
                    changed[row].append(modality)
        return ["+".join(dict.fromkeys(modalities)) or "none" for modalities in changed]

    def _view_writers(self, paths: Sequence[Path], options: SaveOptions) -> dict[Path, Writer]:
        from tribe.outputs.views import compare_page

        # A view must pass the checks of each side's own, such as that its stimulus has not changed.
        for part in (self.a, replace(self.b, start=self.a.start, duration=self.a.duration)):
            series_writers(part, paths, options)
        report = compare_page.Report(
            self.names,
            self.a,
            self.b,
            self.difference,
            *self.rank(options),
            self._changed_features,
            self.remarks,
        )
        return {
            path: partial(compare_page.write, report, options)
            if format_of(path).suffix == ".html"
            else partial(_write_picture, report, options, path.name)
            for path in paths
        }

    def __repr__(self) -> str:
        caveat = self.difference.provenance.caveat
        details = ["identical" if self.is_identical else "", caveat]
        span = f"from {self._shared.start:g} to {self._shared.end:g} s"
        return f"<Comparison of {' and '.join(self.names)}, {'; '.join(filter(None, [span, *details]))}>"


def compare(a: PredictionLike, b: PredictionLike, *, offset: float = 0.0, mixed: bool = False) -> Comparison:
    """Subtract two predictions second by second, over the time that both cover.

    The model has no noise, so two stimuli allow no test of significance. Position matters to the network,
    so an offset or different lengths alone cause differences. The command `tribe compare` avoids that when
    it is given the stimuli.

    Parameters
    ----------
    a : Prediction, str or Path
        A prediction or its file.
    b : Prediction, str or Path
        The prediction that is subtracted.
    offset : float
        How many seconds later the content comes in `b`. It may be negative. Between time points, `b` is
        interpolated linearly.
    mixed : bool
        Allow predictions that were made with different settings, such as other weights.

    Returns
    -------
    Comparison
        `a`, `b` and `difference` are predictions of shape (shared time points, vertices), and `remarks` says
        what was left out. `regions()` gives a table by column, and takes the arguments of
        `Contrast.regions`. `save()` takes those of `Prediction.save`, except `tr` and `clock`. Pages,
        pictures and tables hold both sides, and the other formats hold the difference.

    Examples
    --------
    >>> comparison = tribe.compare(long_prediction, long_prediction.crop(10, 30))
    >>> comparison.difference.data.shape, comparison.is_identical
    ((20, 20484), True)
    >>> [file.name for file in comparison.save("ab.tsv", regions="V1")]
    ['ab.tsv', 'ab_regions.tsv']
    """
    offset, first, second = check_offset(offset), _read(a), _read(b)
    shared_a, shared_b, shared = share_rows(first, second, offset)
    rows_apart = (shared_b.start - second.start) / second.repetition_time
    is_interpolated = not math.isclose(rows_apart, round(rows_apart), abs_tol=1e-5)
    comparison = Comparison(
        name_both(a, b), shared_a, shared_b, shared, mixed=mixed, is_interpolated=is_interpolated
    )
    if is_interpolated:
        comparison.remarks.append("B was interpolated linearly between its time points.")
    if comparison.is_identical:
        comparison.remarks += describe_unseen_difference(first, second)
    elif offset or not math.isclose(first.stimulus_end, second.stimulus_end, abs_tol=1e-3):
        cause = "offset" if offset else "difference in length"
        comparison.remarks.append(
            f"Position matters to the network, so the {cause} alone makes saved predictions differ. "
            "To avoid that, give `tribe compare` the stimuli or their features."
        )
    return comparison


def name_both(a: Any, b: Any) -> tuple[str, str]:
    """Return what A and B are called. Files with the same name are told apart by their folders."""
    names = name_of(a, "A"), name_of(b, "B")
    if names[0] != names[1] or isinstance(a, Prediction) or isinstance(b, Prediction):
        return names
    folders = [name_of(as_path(file).absolute().parent, "") for file in (a, b)]
    return names if folders[0] == folders[1] else (f"{folders[0]}/{names[0]}", f"{folders[1]}/{names[1]}")


def describe_unseen_difference(a: Prediction, b: Prediction) -> list[str]:
    """Return a remark if two different pictures gave the same prediction from their central squares."""
    files = {part.provenance.media_sha256 for part in (a, b)} - {None}
    if len(files) < 2 or "video" not in (a.provenance.modalities or ()) or a.provenance.framing == "whole":
        return []
    return [
        "They come from different files, which may differ outside the central square that the model sees. "
        "With --framing whole, it sees all of the picture."
    ]


def _write_picture(report: "Report", options: SaveOptions, name: str, path: Path) -> None:
    from tribe.outputs.views import compare_picture  # which loads matplotlib

    compare_picture.write(report, options, name, path)


def _read(source: PredictionLike) -> Prediction:
    if is_group(source):
        raise TribeError("compare takes two single predictions; for folders and lists, use contrast")
    prediction = as_prediction(source)
    if prediction.is_map:
        name = name_of(source, "this")
        raise TribeError(f"{name} is the map of a contrast or a score, and has no time; give a prediction")
    return prediction


def _as_group(prediction: Prediction, name: str) -> Group:
    """Return the prediction in the form that the check of settings takes. Raise if it is not finite."""
    group = Group.read([prediction], name, None, lambda *_: None)
    return replace(group, members=[member._replace(label=name) for member in group.members])
