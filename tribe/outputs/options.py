"""The options that shape output files. They are checked, and their files read, before any slow work."""

import functools
import hashlib
import math
import os
import reprlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from tribe.brain import images
from tribe.brain.anatomy import Anatomy
from tribe.brain.atlas import Atlas, area_of, load_builtin_atlas
from tribe.brain.atlas_files.opening import AtlasName as AtlasName
from tribe.brain.atlas_files.opening import open_atlas
from tribe.brain.meshes import FSAVERAGE5, MESHES, Mesh
from tribe.brain.selection import RegionNames as RegionNames
from tribe.brain.selection import parse_group, select, split_patterns
from tribe.brain.subcortex import REGIONS, Subcortex, installed_mask, read_subcortex
from tribe.brain.surface import fsaverage5
from tribe.brain.volume import COARSEST_MM, FINEST_MM, MNI152_2MM, Grid, mni152
from tribe.core.errors import TribeError, warn
from tribe.core.files import PathName, as_path
from tribe.core.options import ATLASES, CLOCKS, NIFTI_DTYPES, check_choice
from tribe.core.progress import long_step
from tribe.core.series import check_tr
from tribe.core.spaces import N_VOXELS, WHOLE_BRAIN, Space
from tribe.core.text import name_as_text

MAX_DRAWN_REGIONS, MAX_MOMENTS, MAX_TITLE_LENGTH = 20, 12, 300
STYLES = ("screen", "paper")
VIEWS = ("lateral", "medial", "ventral", "dorsal", "anterior", "posterior")
DEFAULT_VIEWS = VIEWS[:3]

Moment = str | float | tuple[float, ...]  # `peak`, `mean`, a time, or several rising times


@dataclass(frozen=True, eq=False)
class SaveOptions:
    """The checked form of the options of `Prediction.save`. Build one with `SaveOptions.parse`."""

    grid: Grid = MNI152_2MM
    dtype: str = NIFTI_DTYPES[0]
    clock: str = CLOCKS[0]
    atlas: Atlas | None = None  # None for the default
    regions: tuple[str, ...] = ()
    subcortex: Subcortex | None = None
    vmax: float | None = None
    moment: Moment = "peak"
    inputs: tuple[Path, ...] = ()  # the files that were read for these options; no output may replace them
    tr: float | None = None
    with_mask: bool = False
    force: bool = False
    pooled: bool = False
    style: str | None = None  # None for the format's own
    views: tuple[str, ...] = DEFAULT_VIEWS
    threshold: float = 0.0
    title: str | None = None  # None for the default, and "" for no title
    space: str = FSAVERAGE5.name

    @classmethod
    def parse(
        cls,
        *,
        like: Any = None,
        resolution: float | None = None,
        dtype: str | None = None,
        space: str | None = None,
        clock: str | None = None,
        atlas: AtlasName | None = None,
        regions: RegionNames | None = None,
        pooled: bool = False,
        subcortical_mask: PathName | None = None,
        vmax: float | None = None,
        moment: float | str | Iterable[float] | None = None,
        style: str | None = None,
        views: str | Iterable[str] | None = None,
        threshold: float | None = None,
        title: str | None = None,
        tr: float | None = None,
        with_mask: bool = False,
        force: bool = False,
    ) -> "SaveOptions":
        """Check the options as a user gave them. None stands for the default."""
        check_choice("dtype", dtype := dtype or NIFTI_DTYPES[0], NIFTI_DTYPES)
        if tr is not None and clock == "stimulus":
            raise TribeError("--tr samples on the scanner's clock; leave out --clock")
        check_choice("clock", clock := clock or CLOCKS[0], CLOCKS)
        if vmax is not None and not (isinstance(vmax, Real) and 0 < vmax < math.inf):
            raise TribeError(f"vmax is {vmax!r}; it must be a number above zero")
        if style is not None:
            check_choice("style", style, STYLES)
        cortical = _parse_atlas(atlas)
        like_file = like.get_filename() if hasattr(like, "get_filename") else like
        files = (like_file, subcortical_mask, *(cortical.files if cortical else ()))
        options = cls(
            _parse_grid(like, resolution),
            dtype,
            clock,
            cortical,
            split_patterns(regions),
            None if subcortical_mask is None else read_subcortex(as_path(subcortical_mask)),
            None if vmax is None else float(vmax),
            _parse_moment(moment),
            tuple(as_path(name).absolute() for name in files if isinstance(name, str | os.PathLike)),
            None if tr is None else check_tr(tr),
            bool(with_mask),
            bool(force),
            bool(pooled),
            style,
            _parse_views(views),
            _parse_threshold(threshold, vmax),
            _parse_title(title),
            _parse_space(space),
        )
        if options.regions:  # catch a mistyped name now, before it is known which part of the brain comes
            subcortical = Atlas.from_labels("", list(REGIONS.values()), np.arange(len(REGIONS)))
            select(options.cortical_atlas.followed_by(subcortical), options.regions)
        return options

    @property
    def cortical_atlas(self) -> Atlas:
        return self.atlas or load_builtin_atlas(ATLASES[0])

    @property
    def mesh(self) -> Mesh:
        """The mesh of GIFTI and CIFTI files."""
        return MESHES[self.space]

    @property
    def moment_times(self) -> tuple[float, ...]:
        """The times that `moment` names. There are none for `peak` and `mean`."""
        if isinstance(self.moment, str):
            return ()
        return self.moment if isinstance(self.moment, tuple) else (self.moment,)

    @property
    def described(self) -> dict[str, Any]:
        """The options that a methods paragraph reports, although they shape other files."""
        return self.non_default(("grid", "space", "clock", "tr", "atlas", "regions", "pooled", "threshold"))

    def style_for(self, name: str) -> str:
        """Return the style of the figure with this file name."""
        return self.style or ("paper" if name.lower().endswith((".pdf", ".svg")) else "screen")

    @property
    def named_regions(self) -> list[str]:
        """The groups, and the regions that were asked for by name and not by a wildcard."""
        return [name for name in dict.fromkeys(self.regions) if "=" in name or not set(name) & set("*?[")]

    def plain_name(self, region: str) -> str:
        """Return what a region is in plain words, or a group's members. Return "" if its name says it all."""
        if region in self._members_of_groups:
            return self._members_of_groups[region]
        entry = self.cortical_atlas.glossary.get(area_of(region))
        return entry.plain_name if entry and entry.plain_name != area_of(region) else ""

    @functools.cached_property
    def _members_of_groups(self) -> dict[str, str]:
        groups = filter(None, (parse_group(pattern, self.cortical_atlas) for pattern in self.regions))
        members = {group.name: " + ".join(group.members) for group in groups}
        # A group that has no side in its name may have been split by side. L_x and R_x may have been pooled.
        split = {f"{side}_{name}": text for name, text in members.items() for side in "LR"}
        pooled = {
            area_of(name): f"{text} + {members[twin]}"
            for name, text in members.items()
            if name.startswith("L_") and (twin := f"R_{area_of(name)}") in members
        }
        return split | pooled | members

    def resamples(self, format_options: Sequence[str]) -> bool:
        """Return whether a format that takes these options is to hold a scanner's volumes."""
        return bool(self.tr and "tr" in format_options) or (
            self.clock == "scanner" and "clock" in format_options
        )

    def can_locate(self, space: Space) -> bool:
        """Return whether all positions in this space are known. The subcortex needs its mask for that."""
        return space.is_known and (not space.has_subcortex or bool(self.subcortex or installed_mask()))

    def chosen_regions(self, space: Space, *, or_cortex: bool = False) -> Atlas:
        """Return the regions that `atlas` and `regions` select, with their sides joined if `pooled`.

        With `or_cortex`, a missing subcortical mask is no error: only the cortical regions are returned.
        """
        if or_cortex and space == WHOLE_BRAIN and not self.can_locate(space):
            atlas = self.cortical_atlas.followed_by(Atlas("", (), N_VOXELS))
        else:
            atlas = Anatomy.of(space, self.subcortex).atlas(self.cortical_atlas)
        chosen = select(atlas, self.regions) if self.regions else atlas
        return chosen.pooled() if self.pooled else chosen

    def non_default(self, names: Iterable[str]) -> dict[str, Any]:
        """Return those of the named fields that differ from the default, as values that JSON can hold."""
        values, default = {name: getattr(self, name) for name in names}, SaveOptions()
        return {name: _as_json(value) for name, value in values.items() if value != getattr(default, name)}

    def __eq__(self, other: object) -> bool:
        """Compare by content, so that a copy that was sent to another process is still equal."""
        names = [field.name for field in fields(self)]
        return isinstance(other, SaveOptions) and self.non_default(names) == other.non_default(names)


def _as_json(value: Any) -> Any:
    if isinstance(value, Grid):
        return list(value.key)
    if isinstance(value, Atlas):
        return hashlib.sha256(repr((value.regions, value.labels.tolist())).encode()).hexdigest()
    if isinstance(value, Subcortex):
        return [_as_json(value.atlas), hashlib.sha256(value.coordinates.tobytes()).hexdigest()]
    return list(value) if isinstance(value, tuple) else value


def _parse_grid(like: Any, resolution: float | None) -> Grid:
    if like is None:
        if resolution is None:
            return MNI152_2MM
        if not (isinstance(resolution, Real) and FINEST_MM <= resolution <= COARSEST_MM):
            raise TribeError(f"resolution is {resolution!r}; give mm from {FINEST_MM:g} to {COARSEST_MM:g}")
        return mni152(float(resolution))
    if resolution is not None:
        raise TribeError("--like and --resolution each set the grid; give one of them")
    if isinstance(like, str | os.PathLike):
        name = str(path := as_path(like))
        with long_step(f"Checking {path.name}"), images.open_image(path, "a NIfTI volume") as image:
            grid, share = _grid_to_fill(image)
    else:
        name, (grid, share) = "the image", _grid_to_fill(like)
    if share < 0.95:
        warn(f"{name}: its grid holds only {share:.0%} of the cortex; is it in MNI space?")
    return grid


def _grid_to_fill(image: Any) -> tuple[Grid, float]:
    """Return an image's grid, and the share of the cortex that lies inside it."""
    grid = images.grid_of(image)
    if min(grid.zooms) < FINEST_MM:
        raise TribeError(
            f"it has voxels of {min(grid.zooms):g} mm, below the limit of {FINEST_MM:g} mm; resample it to "
            "larger voxels"
        )
    if not (share := float(grid.contains(fsaverage5().coordinates).mean())):
        raise TribeError("its grid holds none of the brain; give an image in MNI space, in mm")
    return grid, share


def _parse_space(space: Any) -> str:
    """Accept the spellings of fMRIPrep and HCP too: fsaverage is fsaverage7, and fs_LR is fsLR."""
    if space is None:
        return FSAVERAGE5.name
    spellings = {name.lower(): name for name in MESHES} | {"fsaverage": "fsaverage7", "fs_lr": "fsLR"}
    check_choice("space", name := spellings.get(str(space).lower(), str(space)), tuple(MESHES))
    return name


def _parse_atlas(atlas: AtlasName | None) -> Atlas | None:
    opened = None if atlas is None else open_atlas(atlas)
    return None if opened is None or opened is load_builtin_atlas(ATLASES[0]) else opened


def _parse_moment(moment: Any) -> Moment:
    if moment is None or (isinstance(moment, str) and moment in ("peak", "mean")):
        return moment or "peak"
    try:
        times = sorted({float(time) for time in _as_list(moment)})
    except (TypeError, ValueError, OverflowError):
        times = []
    if not times or not all(0 <= time < math.inf for time in times):
        raise TribeError(
            f"moment {reprlib.repr(moment)} is unknown; give peak, mean, or seconds from the start, such as "
            "3 or 3,6,9"
        )
    if len(times) > MAX_MOMENTS:
        raise TribeError(f"a figure has room for {MAX_MOMENTS} moments, and {len(times)} are named")
    return times[0] if len(times) == 1 else tuple(times)


def _parse_views(views: Any) -> tuple[str, ...]:
    if views is None:
        return DEFAULT_VIEWS
    names = [str(name).strip().lower() for name in _as_list(views)] or [""]
    for name in names:
        check_choice("view", name, VIEWS)
    return tuple(dict.fromkeys(names))


def _parse_threshold(threshold: Any, vmax: float | None) -> float:
    if threshold is None:
        return 0.0
    if not (isinstance(threshold, Real) and 0 <= float(threshold) < math.inf):
        raise TribeError(f"threshold is {reprlib.repr(threshold)}; it must be a number, zero or above")
    if vmax is not None and float(threshold) >= vmax:
        raise TribeError(f"the threshold of {threshold} leaves no colours; give one below vmax, {vmax}")
    return float(threshold)


def _parse_title(title: Any) -> str | None:
    if title is None:
        return None
    if not isinstance(title, str) or len(title) > MAX_TITLE_LENGTH:
        raise TribeError(f"title is {reprlib.repr(title)}; give text of up to {MAX_TITLE_LENGTH} characters")
    return " ".join(name_as_text(title).split())


def _as_list(value: Any) -> list[Any]:
    """Return the items of a list or of a text with commas. Anything else is a single item."""
    if isinstance(value, str):
        return [*value.split(",")]
    return list(value) if isinstance(value, Iterable) else [value]
