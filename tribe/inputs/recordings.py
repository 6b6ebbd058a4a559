"""Read measured fMRI at the vertices and voxels of a prediction, or in parcels."""

import functools
import hashlib
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.cifti2.cifti2 import Cifti2Image
from nibabel.filebasedimages import FileBasedImage
from nibabel.spatialimages import SpatialImage

from tribe.brain import images
from tribe.brain.anatomy import Anatomy
from tribe.brain.atlas_files.opening import AtlasName
from tribe.brain.hemispheres import find_pair
from tribe.brain.parcels import Parcels
from tribe.brain.subcortex import Subcortex
from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors
from tribe.core.files import as_path
from tribe.core.progress import long_step
from tribe.core.series import Series
from tribe.core.spaces import N_VERTICES, Space
from tribe.inputs.bids_sidecars import SidecarValue, read_timing
from tribe.inputs.recording_files import cifti, gifti, hdf5, matrices, volumes
from tribe.inputs.recording_files.stored import EXPECTED, StoredRecording
from tribe.inputs.recording_files.stored import RecordingHeader as RecordingHeader


@dataclass(frozen=True)
class Recording:
    """One run of measured fMRI, with its timing."""

    values: Array  # (volumes, vertices) or (volumes, parcels); what was not measured is constant or NaN
    tr: float | None = None  # in seconds; None if the file does not say
    start: float = 0.0  # when the first volume was taken
    paths: tuple[Path, ...] = ()
    parcels: Parcels | None = None  # only for a parcel series

    @functools.cached_property
    def digest(self) -> str:
        """A hash of which values rise from each volume to the next.

        Unlike a hash of the file, it stays the same under another name, compression, container or scale.
        """
        digest = hashlib.sha256(repr(self.values.shape).encode())
        for earlier, later in zip(self.values[:-1], self.values[1:], strict=True):
            digest.update(np.packbits(later > earlier).tobytes())
        return digest.hexdigest()


def probe_recording(
    source: Any,
    space: Space,
    subcortex: Subcortex | None,
    *,
    needs_tr: bool = True,
    atlas: AtlasName | None = None,
) -> RecordingHeader:
    """Check a recording as `read_recording` would, as far as its headers and sidecars allow."""
    return _with_sidecars(_open(source, space, subcortex, atlas).header, needs_tr)


def read_recording(
    source: Any,
    space: Space,
    subcortex: Subcortex | None,
    *,
    needs_tr: bool = True,
    atlas: AtlasName | None = None,
) -> Recording:
    """Read a recording from a path, `FILE.h5:KEY`, the paths of a GIFTI pair, a nibabel volume or an array.

    If the caller `needs_tr`, a header and a sidecar that disagree about the TR are an error. `atlas` is the
    one that made a parcel series, and is not used for other recordings.
    """
    stored = _open(source, space, subcortex, atlas)
    header = _with_sidecars(stored.header, needs_tr)
    with long_step(f"Reading {header.paths[0].name if header.paths else 'the recording'}") as report:
        return Recording(stored.read(report), header.tr, header.start, header.paths, header.parcels)


def _open(source: Any, space: Space, subcortex: Subcortex | None, atlas: AtlasName | None) -> StoredRecording:
    if isinstance(source, SpatialImage):
        name = source.get_filename()  # if its voxels are still in that file, it is checked like any other
        path = Path(name) if name and getattr(source.dataobj, "file_like", None) == name else None
        with prefix_errors(path):
            return volumes.open_volume(source, Anatomy.of(space, subcortex), path)
    if isinstance(source, FileBasedImage | Series):
        raise TribeError(
            f"a {type(source).__name__} cannot be used as a recording; give its file, or its array"
        )
    names = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(names, Sequence) and names and all(isinstance(n, str | os.PathLike) for n in names):
        return _open_files([as_path(name) for name in names], space, subcortex, atlas)
    return matrices.open_array(source, space, atlas)


def _open_files(
    paths: list[Path], space: Space, subcortex: Subcortex | None, atlas: AtlasName | None
) -> StoredRecording:
    if all(path.name.lower().endswith((".gii", ".gii.gz")) for path in paths):
        stored = gifti.open_gifti(*find_pair(paths))
        if space.size != N_VERTICES:
            raise TribeError(
                f"{paths[0]} has the cortex alone, and the prediction includes the subcortex; give a NIfTI"
            )
        return stored
    if len(paths) > 1:
        raise TribeError(f"{paths[1]}: only GIFTI comes as two files; score one run at a time")
    path, key = hdf5.split_key(paths[0])
    if path.suffix.lower() in matrices.SUFFIXES:
        return matrices.open_matrix_file(path, key, space, atlas)
    with images.open_image(path, EXPECTED, header_only=True) as image:
        open_format = cifti.open_cifti if isinstance(image, Cifti2Image) else volumes.open_volume
        return open_format(image, Anatomy.of(space, subcortex), path)


def _with_sidecars(header: RecordingHeader, needs_tr: bool) -> RecordingHeader:
    """Apply the timing in BIDS sidecars. It overrides the header, where many programs leave a TR of 1."""
    timing: dict[str, SidecarValue] = {}
    for path in header.paths:
        for key, stated in read_timing(path, needs_tr=needs_tr).items():
            if (left := timing.setdefault(key, stated)).seconds != stated.seconds:
                raise TribeError(
                    f"{left.sidecar} gives a {key} of {left.seconds:g} s, and {stated.sidecar} one of "
                    f"{stated.seconds:g} s; give both hemispheres of one run"
                )
    if tr := timing.get("RepetitionTime"):
        if header.tr and header.tr != 1 and not math.isclose(tr.seconds, header.tr, rel_tol=1e-3):
            raise TribeError(
                f"{header.paths[0]} has a TR of {header.tr:g} s, but {tr.sidecar.name} says "
                f"{tr.seconds:g} s; give the right one with --tr"
            )
        header = replace(header, tr=tr.seconds)
    return replace(header, start=timing["StartTime"].seconds) if "StartTime" in timing else header
