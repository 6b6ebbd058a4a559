"""Name and check the files of a comparison. This needs only the paths, so it can precede slow work."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tribe.core.errors import TribeError
from tribe.outputs.checks import check_destinations
from tribe.outputs.names import add_tag, planned_files
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import format_of

FOLDER_FORMATS = ("html", "png", "tsv", "nii.gz")
_SIDE_BY_SIDE = (".html", ".png", ".pdf", ".svg")


class ComparisonFiles(NamedTuple):
    """The outputs, by what they hold."""

    views: list[Path]  # A, B and their difference
    curves: list[Path]  # a row for each time point and region
    summaries: list[Path]  # a row for each region
    differences: list[Path]  # the difference alone, as any prediction is saved

    @classmethod
    def of(cls, paths: Sequence[Path]) -> "ComparisonFiles":
        views = [path for path in paths if format_of(path).suffix in _SIDE_BY_SIDE]
        curves = [path for path in paths if format_of(path).kind == "table"]
        summaries = [add_tag(path, "regions") for path in curves]
        if clashes := [path for path in summaries if path in paths]:
            raise TribeError(f"{clashes[0]} would be written twice; leave it out, as it comes with the table")
        return cls(views, curves, summaries, [path for path in paths if path not in (*views, *curves)])

    @property
    def paths(self) -> list[Path]:
        return [*self.views, *self.curves, *self.summaries, *self.differences]

    def planned(self, options: SaveOptions) -> list[Path]:
        """Return every file that is written, with sidecars and both hemispheres."""
        return planned_files(self.paths, ablate=False, with_mask=options.with_mask)

    def check(self, inputs: Sequence[Path], options: SaveOptions) -> None:
        if options.tr or options.clock == "scanner":
            raise TribeError("a comparison takes no tr or clock; save its `difference` with them instead")
        check_destinations(self.planned(options), [*inputs, *options.inputs], options.force)
