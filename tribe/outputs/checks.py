"""Check that files can be written. The checks are separate so that each can run as early as possible."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tribe.brain.anatomy import Anatomy
from tribe.brain.meshes import FSAVERAGE5
from tribe.core.arrays import describe_non_finite, read_header, stored_format
from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import Source, open_input
from tribe.core.marks import FEATURES_RECORD
from tribe.core.series import Series
from tribe.core.spaces import N_VERTICES, SUBCORTEX, Space
from tribe.core.writing import NOT_WRITTEN_BY_TRIBE, check_disk_space, check_replaceable, check_writable
from tribe.inputs.ownership import is_written_by_tribe, output_folder_of
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import arrays, nifti
from tribe.outputs.names import sidecar_of
from tribe.outputs.options import MAX_DRAWN_REGIONS, SaveOptions
from tribe.outputs.registry import Format, format_of

_DAMAGED_SPOT_BYTES = 2**16  # less than one time point, so that an edit does not pass for damage


def check_destinations(files: Sequence[Path], inputs: Sequence[Path], force: bool) -> None:
    """Raise unless these files can be written without destroying one of the user's. Needs only the names."""
    for file in files:
        check_writable(file, inputs)
        check_replaceable(file, reason_result_cannot_replace, force)
    absolute = {file.absolute() for file in files}
    if clashes := absolute & {folder for file in absolute for folder in file.parents}:
        raise TribeError(f"{min(clashes)} would be both a file and a folder; name the outputs differently")


def reason_result_cannot_replace(path: Path) -> str | None:
    """Return why a result must not replace this file, or None if it may.

    A `.npy` that could hold the very values to be written passes for now. `check_values` decides about it.
    """
    if path.suffix.lower() == ".npz" and stored_format(path) == FEATURES_RECORD.name:
        return "holds features"
    if path.suffix.lower() == ".npy":
        with suppress(TribeError), open_input(path) as file:
            shape, dtype = read_header(file)
            if len(shape) == 2 and dtype == "<f4":
                return None
    # Programs such as nilearn copy the header, and with it tribe's mark, into what they derive from a volume.
    is_volume = re.search(r"(?i)(?<!_mask)(?<!\.dtseries)(?<!\.dscalar)\.nii(\.gz)?$", path.name)
    if is_volume and not (is_written_by_tribe(sidecar_of(path)) or output_folder_of(path)):
        return NOT_WRITTEN_BY_TRIBE
    return None if is_written_by_tribe(path) else NOT_WRITTEN_BY_TRIBE


def check_formats(paths: Iterable[Path], space: Space, options: SaveOptions) -> None:
    """Raise unless each path's format can hold values in this space."""
    for path in paths:
        file_format = format_of(path)
        with prefix_errors(path):
            if file_format.kind in ("gifti", "picture") and space == SUBCORTEX:
                raise TribeError(
                    "this format shows the cortex, and the prediction is subcortical; write NIfTI, CIFTI or "
                    "a table, or merge it with a cortical one"
                )
            if file_format.suffix == ".surf.gii" and options.mesh is not FSAVERAGE5:
                raise TribeError(
                    f"tribe has only fsaverage5's surfaces, which do not fit {options.space}; leave this "
                    f"file out, and use {'HCP' if options.space == 'fsLR' else 'FreeSurfer'}'s own surfaces"
                )
            if "regions" in file_format.options:
                options.chosen_regions(space, or_cortex=file_format.kind == "picture")
            elif file_format.kind not in ("array", "methods") and (
                file_format.kind != "gifti" or not space.is_known
            ):
                Anatomy.of(space, options.subcortex)
            if file_format.kind == "picture" and len(options.named_regions) > MAX_DRAWN_REGIONS:
                raise TribeError(
                    f"a picture has room for {MAX_DRAWN_REGIONS} regions, and {len(options.named_regions)} "
                    "are named; name fewer, or write a table"
                )


def check_sizes(paths: Iterable[Path], n_time_points: int, space: Space, options: SaveOptions) -> None:
    """Raise unless the disk has room for a series of this length in each path's format."""

    def size(file_format: Format) -> int:
        is_resampled = "space" in file_format.options and space.has_cortex
        n_values = space.size + (2 * options.mesh.n_vertices - N_VERTICES if is_resampled else 0)
        time_point_bytes = nifti.volume_bytes(options) if file_format.is_volume else 4 * n_values
        return round(n_time_points * file_format.size * time_point_bytes)

    check_disk_space({path: size(format_of(path)) for path in paths})


def check_values(path: Path, context: WriteContext) -> None:
    """Raise unless the series can be written to this file. These checks need the series itself."""
    file_format, series = format_of(path), context.series
    with prefix_errors(path):
        if file_format.kind != "array":
            context.check_finite()
        elif problem := describe_non_finite(series.data):
            raise TribeError(f"not written, because the prediction holds {problem}; predict it again")
        if file_format.suffix == ".mp4" and series.is_map:
            raise TribeError("a single map makes no movie; write .png or .html")
        end = series.start + series.seconds
        for time in context.options.moment_times if "moment" in file_format.options else ():
            if not series.start <= time < end:
                raise TribeError(
                    f"there is no moment at {time:g} s; the prediction runs from {series.start:g} to "
                    f"{end:g} s"
                )
    if file_format.suffix == ".npy":
        check_replaceable(path, lambda path: _reason_to_keep_npy(path, series), context.options.force)


def _reason_to_keep_npy(path: Path, series: Series) -> str | None:
    """Return None if a `.npy` is tribe's own, or holds the values that are to be written.

    A run's output is also its own if it is cut off or has one damaged spot, and otherwise holds those values.
    """
    if is_written_by_tribe(path) or Source.of([path]).sha256 == arrays.npy_sha256(series):
        return None
    header, values = arrays.npy_parts(series)
    if output_folder_of(path) and len(header) < path.stat().st_size <= len(header) + values.nbytes:
        stored = np.fromfile(path, np.uint8, offset=len(header))
        differs = stored != np.frombuffer(values, np.uint8)[: len(stored)]
        spot = len(stored) - differs.argmax() - differs[::-1].argmax() if differs.any() else 0
        if spot <= min(_DAMAGED_SPOT_BYTES, len(stored) // 2):
            return None
    return NOT_WRITTEN_BY_TRIBE
