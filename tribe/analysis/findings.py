"""What contrasts and scores have in common: a set of maps, a table of regions, and their files."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas
from tribe.core.errors import TribeError
from tribe.core.files import PathName, as_path
from tribe.core.writing import Writer
from tribe.outputs.checks import check_destinations, check_formats
from tribe.outputs.context import Listing, Response, StimulusValues
from tribe.outputs.formats import tables
from tribe.outputs.names import add_tag, add_tag_to_all, planned_files
from tribe.outputs.options import AtlasName, RegionNames, SaveOptions
from tribe.outputs.registry import format_of
from tribe.outputs.save import inputs_of, series_writers, visible_files, write_result
from tribe.outputs.views import ranking
from tribe.prediction import Prediction

Columns = dict[str, NDArray[Any]]


class Finding(ABC):
    """The base class of `Contrast` and `Score`."""

    maps: dict[str, Prediction]  # each has a single time point; the first is the main map

    def regions(
        self,
        atlas: AtlasName = "hcp",
        select: RegionNames | None = None,
        *,
        pooled: bool = False,
        subcortical_mask: PathName | None = None,
    ) -> dict[str, list[Any]]:
        """Return the result for each region of an atlas, as a table.

        Parameters
        ----------
        atlas : str or Path, or a pair of them
            As in `Prediction.regions`.
        select : str or list of str, optional
            As in `Prediction.regions`.
        pooled : bool
            Join the two hemispheres before the statistics are computed.
        subcortical_mask : str or Path, optional
            As in `Prediction.regions`.

        Returns
        -------
        dict of str to list
            The table by column, ready for `pandas.DataFrame`: `region`, `vertices`, and the statistics.

        Examples
        --------
        >>> finding.regions("hcp", "V1")["region"]
        ['L_V1', 'R_V1']
        """
        options = SaveOptions.parse(
            atlas=atlas, regions=select, pooled=pooled, subcortical_mask=subcortical_mask
        )
        return self.region_table(options)

    def save(self, path: PathName, *more: PathName, **options: Any) -> list[Path]:
        """Write the maps and the table of regions.

        The first map gets each name as it is given, and the others add their own name, as in `x_t.nii.gz`.
        The table goes to a `.tsv` or `.csv` among the paths, or else to `x_regions.tsv`.

        Parameters
        ----------
        path : str or Path
            A file in any format of `Prediction.save`, except `.mp4`.
        *more : str or Path
            Further files.
        **options
            Those of `Prediction.save`, except `clock`, `tr` and `moment`. `vmax` and `threshold` apply to
            the first map only.

        Returns
        -------
        list of Path
            The files that were written.

        Examples
        --------
        >>> files = finding.save("finding.nii.gz", "finding.tsv", atlas="yeo7")
        """
        return self.write_files([as_path(name) for name in (path, *more)], SaveOptions.parse(**options))

    @abstractmethod
    def region_statistics(self, atlas: Atlas) -> Columns:
        """Return the table's columns after `region` and `vertices`."""

    @abstractmethod
    def summary(self) -> dict[str, Any]:
        """Return the facts that `--json` prints."""

    @property
    @abstractmethod
    def listed_columns(self) -> list[str]:
        """The columns of the table that are listed. Regions rank by the first."""

    def is_listable(self, row: dict[str, Any]) -> bool:
        """Return whether a region may be listed without having been named."""
        return True

    def notes(self, rows: list[dict[str, Any]]) -> list[str]:
        """Return what must be said below the listed regions, given the whole table."""
        return []

    def listed_stimuli(self, atlas: Atlas, rows: list[dict[str, Any]]) -> StimulusValues | None:
        """Return each stimulus's value in the regions of these rows of the table, if there are stimuli."""
        return None

    @property
    def main_map(self) -> Prediction:
        return next(iter(self.maps.values()))

    @property
    def counted_vertices(self) -> NDArray[Any]:
        """A mask of the vertices that count towards a region's value."""
        return outside_medial_wall(self.main_map.space)

    def region_table(self, options: SaveOptions) -> dict[str, list[Any]]:
        return self._table_for(options.chosen_regions(self.main_map.space))

    def list_regions(self, options: SaveOptions) -> tuple[Listing, list[dict[str, Any]]]:
        """Return what the terminal and every picture list, and those regions' rows of the table."""
        space, key = self.main_map.space, self.listed_columns[0]
        atlas = options.chosen_regions(space, or_cortex=True)
        table = self._table_for(atlas)
        all_rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        named = {region for name in options.named_regions for region in atlas.matching(name)}
        off_wall = ranking.without_wall_regions(atlas, space).regions
        rows = [
            row
            for row in all_rows
            if row["region"] in named or (row["region"] in off_wall and self.is_listable(row))
        ]
        values, is_named = np.array([row[key] for row in rows]), [row["region"] in named for row in rows]
        rows = [rows[i] for i in ranking.rank(values, is_named, ranking.N_REGIONS_OF_A_MAP, key != "r")]
        columns = {
            name: [f"{row[name]:.2g}" for row in rows]
            if name == "q"
            else ranking.format_apart([row[name] for row in rows])
            for name in self.listed_columns
        }
        responses = [
            Response(name, (name,), np.array([value], np.float32), value, value, 0.0)
            for name, value in ((row["region"], row[key]) for row in rows)
        ]
        stimuli = self.listed_stimuli(atlas, rows)
        # JSON has no NaN.
        rows = [{name: cell if cell == cell else None for name, cell in row.items()} for row in rows]
        return Listing(
            ranking.listing_title(options), responses, columns, self.notes(all_rows), stimuli
        ), rows

    def write_files(self, paths: list[Path], options: SaveOptions) -> list[Path]:
        writers = self.writers(paths, options)
        write_result(writers, self.stale_outputs(paths))
        return visible_files(writers)

    def writers(self, paths: list[Path], options: SaveOptions) -> dict[Path, Writer]:
        """Check that the maps and the table can be written, and return a writer for each of their files."""
        main, files = self.main_map, FindingFiles.of(paths, self.maps)
        if not main.space.is_known:  # it has no regions, which is an error only if a table was asked for
            files = files._replace(tables=[path for path in files.tables if path in paths])
        planned = planned_files(files.paths, ablate=False, with_mask=options.with_mask)
        check_destinations(planned, inputs_of(main, planned, options), options.force)
        check_formats(files.paths, main.space, options)
        writers: dict[Path, Writer] = {}
        is_drawn = any(format_of(path).kind == "picture" for path in paths)
        listing = self.list_regions(options)[0] if is_drawn else None
        for_other_maps = replace(options, vmax=None, threshold=0.0, with_mask=False)
        for name, map_paths in files.maps.items():
            map_options = options if self.maps[name] is main else for_other_maps
            writers |= series_writers(
                self.maps[name], map_paths, map_options, listing=listing, companions=files.paths
            )
        table = self.region_table(options) if files.tables else {}
        rows = [[round_cell(cell) for cell in row] for row in zip(*table.values(), strict=True)]
        for path in files.tables:
            writers[path] = partial(tables.write, name=path.name, header=list(table), rows=rows)
        return writers

    def stale_outputs(self, paths: list[Path]) -> list[Path]:
        """Return the files of an earlier finding with these paths that this one does not replace."""
        return []

    def _table_for(self, regions: Atlas) -> dict[str, list[Any]]:
        atlas = regions.restricted_to(self.counted_vertices)
        columns = {name: values.tolist() for name, values in self.region_statistics(atlas).items()}
        return {"region": list(atlas.regions), "vertices": atlas.sizes.tolist(), **columns}

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from tribe.outputs.views.notebook import mime_bundle

        listing = self.list_regions(SaveOptions())[0] if self.main_map.space.has_cortex else None
        return mime_bundle(self.main_map, repr(self), listing)


class FindingFiles(NamedTuple):
    """The files of each map of a finding, and those of its table."""

    maps: dict[str, list[Path]]
    tables: list[Path]

    @classmethod
    def of(cls, paths: Sequence[Path], map_names: Iterable[str]) -> "FindingFiles":
        """Derive all names from the paths that the user gave."""
        if movies := [path for path in paths if format_of(path).suffix == ".mp4"]:
            raise TribeError(f"{movies[0]}: a single map makes no movie; write .png or .html")
        table_paths = [path for path in paths if format_of(path).kind == "table"]
        map_paths, (main, *others) = [path for path in paths if path not in table_paths], map_names
        # The MSE gets no picture, because the colour scale would show a large error as a strong result.
        numeric = [path for path in map_paths if format_of(path).kind != "picture"]
        tagged = {name: add_tag_to_all(numeric if name == "mse" else map_paths, name) for name in others}
        return cls({main: map_paths} | tagged, table_paths or [add_tag(paths[0], "regions", ".tsv")])

    @property
    def paths(self) -> list[Path]:
        return [*(path for paths in self.maps.values() for path in paths), *self.tables]


def round_cell(cell: Any) -> Any:
    return float(f"{cell:.7g}") if isinstance(cell, float) else cell
