"""Describe many predictions in one table: each one's response by region, or how their patterns differ."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.findings import round_cell
from tribe.analysis.groups import Member, PredictionLike, mean_over_time, read_members
from tribe.analysis.settings import check_uniform
from tribe.analysis.sources import find_entries, name_of
from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import BACKGROUND, Atlas
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.files import PathName
from tribe.core.marks import SUMMARY_COLUMNS
from tribe.core.progress import long_step
from tribe.core.series import TimeWindow, check_window
from tribe.core.spaces import Space
from tribe.core.text import name_as_text
from tribe.core.writing import Writer, write_together
from tribe.outputs.checks import check_destinations
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import tables
from tribe.outputs.options import AtlasName, RegionNames, SaveOptions
from tribe.prediction import Prediction

RDM_CORNER = "stimulus (1 - r)"  # the first column's heading, by which tribe also knows its own matrices
MAX_RDM_STIMULI = 10_000
_VERTICES_AT_ONCE = 1024


def summarize(
    predictions: PredictionLike | Iterable[PredictionLike],
    *,
    window: tuple[float, float] | None = None,
    atlas: AtlasName = "hcp",
    regions: RegionNames | None = None,
    pooled: bool = False,
    rdm: bool = False,
    subcortical_mask: PathName | None = None,
) -> dict[str, list[Any]]:
    """Put many predictions into one table, with a row for each prediction and region.

    Files are found and checked as in `tribe.contrast`, and read one at a time.

    Parameters
    ----------
    predictions : Prediction, str, Path, or list of them
        Predictions, saved predictions, folders of them, or patterns such as `"out/moving_*"`.
    window : (float, float), optional
        Use only the time points that start from the first of these seconds and before the second.
    atlas : str or Path, or a pair of them
        As in `Prediction.regions`.
    regions : str or list of str, optional
        As `select` in `Prediction.regions`.
    pooled : bool
        Join the two hemispheres, so that `L_V1` and `R_V1` become `V1`.
    rdm : bool
        Return the representational dissimilarity matrix instead: 1 minus Pearson's r between the
        predictions' means over time, across the vertices of the chosen regions.
    subcortical_mask : str or Path, optional
        As in `Prediction.save`.

    Returns
    -------
    dict of str to list
        The table by column, ready for `pandas.DataFrame`: `stimulus`, `region`, `duration`, `mean`, `peak`
        and `peak_time`. Times are seconds of the stimulus. With `rdm`, the first column names the stimuli,
        and a column for each stimulus follows.

    Examples
    --------
    >>> table = tribe.summarize(["faces/", "places/"], regions="FFC", pooled=True)
    >>> table["stimulus"]
    ['faces/a', 'faces/b', 'places/a', 'places/b']
    """
    options = SaveOptions.parse(
        atlas=atlas, regions=regions, pooled=pooled, subcortical_mask=subcortical_mask
    )
    summary = Summary.read(predictions, window, options, rdm=rdm)
    columns: list[list[Any]] = [[] for _ in summary.header]
    for row in summary.rows():
        for column, cell in zip(columns, row, strict=True):
            column.append(cell)
    return dict(zip(summary.header, columns, strict=True))


class _Responses(NamedTuple):
    """One prediction's part of the table, with a value for each region."""

    regions: tuple[str, ...]
    mean: NDArray[np.float64]
    peak: Array
    peak_time: NDArray[np.float64]


@dataclass(frozen=True)
class Summary:
    """What was kept of each prediction. The table's rows are made only as they are needed."""

    names: list[str]
    members: list[Member]
    dissimilarities: NDArray[np.float64] | None  # (stimuli, stimuli), if the table is that matrix

    @classmethod
    def read(cls, source: Any, window: TimeWindow | None, options: SaveOptions, *, rdm: bool) -> "Summary":
        span, name = None if window is None else check_window(window), name_of(source, "the list")
        entries = find_entries(source) if isinstance(source, Iterator) else list(find_entries(source))
        if rdm and isinstance(entries, list):
            _check_rdm_size(len(entries))
        reducer = _Reducer(options)
        members = read_members(entries, name, span, reducer.pattern if rdm else reducer.responses)
        check_uniform(members, name)
        if rdm:
            _check_rdm_size(len(members))
        matrix = _dissimilarities([member.values for member in members]) if rdm else None
        return cls(_name_stimuli(members), members, matrix)

    @property
    def header(self) -> list[str]:
        return list(SUMMARY_COLUMNS) if self.dissimilarities is None else [RDM_CORNER, *self.names]

    def rows(self) -> Iterator[Sequence[Any]]:
        for index, (name, member) in enumerate(zip(self.names, self.members, strict=True)):
            if self.dissimilarities is not None:
                yield [name, *self.dissimilarities[index].tolist()]
                continue
            regions, *columns = member.values
            duration = round(member.length, 6)
            for region, *cells in zip(regions, *(column.tolist() for column in columns), strict=True):
                yield name, region, duration, *cells

    def write_files(self, paths: Sequence[Path], options: SaveOptions) -> None:
        inputs = [path for member in self.members for path in member.inputs]
        check_destinations(paths, [*inputs, *options.inputs], options.force)
        writers: dict[Path, Writer] = {path: partial(self._write, name=path.name) for path in paths}
        write_together(writers)

    def _write(self, path: Path, name: str) -> None:
        with long_step(f"Writing {name}"):
            tables.write(path, name, self.header, (map(round_cell, row) for row in self.rows()))


class _Reducer:
    """Reduce predictions by the chosen regions, which are worked out once and not for each prediction."""

    def __init__(self, options: SaveOptions) -> None:
        self._options = options
        self._atlases: dict[bool, Atlas] = {}
        self._vertices_of = cache(self._find_vertices)

    def responses(self, prediction: Prediction, rows: slice) -> _Responses:
        if prediction.is_map:
            raise TribeError("this is the map of a contrast or a score, and has no time; leave it out")
        context = WriteContext(prediction, self._options)
        if context.has_nan_on_wall not in self._atlases:
            self._atlases[context.has_nan_on_wall] = context.regions()
        atlas = self._atlases[context.has_nan_on_wall]
        curves, seconds = atlas.means(prediction.data[rows]), prediction.times[rows] - prediction.clock_offset
        return _Responses(
            atlas.regions,
            curves.mean(axis=0, dtype=np.float64),
            curves.max(axis=0),
            seconds[curves.argmax(axis=0)].round(6),
        )

    def pattern(self, prediction: Prediction, rows: slice) -> Array:
        pattern = mean_over_time(prediction, rows)[self._vertices_of(prediction.space)]
        if not pattern.size or not np.ptp(pattern):
            raise TribeError(
                "its mean does not vary across the chosen regions' vertices, so it has no correlation; "
                "leave it out, or choose more regions"
            )
        return pattern

    def _find_vertices(self, space: Space) -> NDArray[np.intp]:
        is_chosen = self._options.chosen_regions(space).labels != BACKGROUND
        return np.flatnonzero(is_chosen & outside_medial_wall(space))


def _check_rdm_size(count: int) -> None:
    if not 2 <= count <= MAX_RDM_STIMULI:
        raise TribeError(
            f"a dissimilarity matrix needs from 2 to {MAX_RDM_STIMULI:,} distinct stimuli, and got {count:,}"
        )


def _dissimilarities(patterns: Sequence[Array]) -> NDArray[np.float64]:
    """Return 1 - r for each pair. Similar patterns need float64, which is made in parts to save memory."""
    means = np.array([pattern.mean(dtype=np.float64) for pattern in patterns])
    products, n_vertices = np.zeros((len(patterns), len(patterns))), len(patterns[0])
    with long_step("Correlating the patterns") as report:
        for start in range(0, n_vertices, _VERTICES_AT_ONCE):
            report(start, n_vertices)
            centred = (
                np.stack([pattern[start : start + _VERTICES_AT_ONCE] for pattern in patterns])
                - means[:, None]
            )
            products += centred @ centred.T
    norms = np.sqrt(products.diagonal())
    products /= np.outer(norms, norms)
    np.fill_diagonal(products, 1)
    return np.subtract(1, products.clip(-1, 1, out=products), out=products)


def _name_stimuli(members: Sequence[Member]) -> list[str]:
    """Name files by their paths below the folder that all share, and others by stimulus or position."""
    files = {index: Path(os.path.abspath(member.file)) for index, member in enumerate(members) if member.file}
    top = os.path.commonpath([file.parent for file in files.values()]) if files else ""
    names = []
    for index, member in enumerate(members):
        if index in files:
            names.append(name_as_text(files[index].relative_to(top).with_suffix("").as_posix()))
        else:
            name = next(iter(member.provenance.stimulus_files), str(member.entry.key))
            names.append(f"{name} {member.excerpt[0]:g}-{member.excerpt[1]:g} s" if member.excerpt else name)
    # Names head the matrix's columns, so each must be unique.
    while max((uses := Counter([RDM_CORNER, *names])).values()) > 1:
        names = [name if uses[name] == 1 else f"{name} ({index + 1})" for index, name in enumerate(names)]
    return names
