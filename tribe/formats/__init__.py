"""Prediction -> files. A path's suffix picks the format."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tribe.errors import TribeError, about
from tribe.formats import arrays, nifti, sidecar
from tribe.prediction import Prediction, Progress
from tribe.staging import Writer, check_room, check_writable, write_together


@dataclass(frozen=True)
class Format:
    suffix: str
    write: Callable[[Prediction, Path, Progress | None], None]
    check: Callable[[Prediction], None]  # raises if the prediction cannot take this format
    row_bytes: int | None = None  # for a volume; other formats take the size of the data

    @property
    def is_volume(self) -> bool:
        return self.row_bytes is not None


FORMATS = (
    Format(".nii.gz", nifti.write_compressed, nifti.check, row_bytes=530_000),
    Format(".nii", nifti.write_plain, nifti.check, row_bytes=nifti.VOLUME_BYTES),
    Format(".npy", arrays.write_npy, arrays.check),
    Format(".npz", arrays.write_npz, arrays.check),
)
MASK_NAME = "cortex_mask.nii.gz"
# Refused by name, so that they are not taken for a NIfTI volume.
_CIFTI = (".dtseries.nii", ".dscalar.nii", ".ptseries.nii")


def format_of(path: Path) -> Format:
    name = path.name.lower()
    found = next((known for known in FORMATS if name.endswith(known.suffix)), None)
    if found is None or name.endswith(_CIFTI):
        suffixes = ", ".join(known.suffix for known in FORMATS)
        raise TribeError(f"{path}: unknown format; end the name in {suffixes} (or in / for a folder)")
    return found


def sidecar_of(path: Path) -> Path | None:
    known = format_of(path)
    return path.with_name(path.name[: -len(known.suffix)] + ".json") if known.is_volume else None


def check_destinations(paths: Iterable[Path], inputs: tuple[Path, ...]) -> None:
    """Everything that can be told before there is a prediction."""
    files = set()
    for path in paths:
        companion = sidecar_of(path)
        check_writable(path, inputs)
        files.add(path.absolute())
        if companion:
            check_writable(companion, inputs)
            sidecar.check_replaceable(companion)
            files.add(companion.absolute())
    if both := files & {folder for file in files for folder in file.parents}:
        raise TribeError(f"{min(both)} would be both a file and a folder; name the outputs differently")


def check_fit(paths: Iterable[Path], n_vertices: int) -> None:
    for path in paths:
        if format_of(path).is_volume:
            with about(path):
                nifti.check_vertices(n_vertices)


def check_sizes(paths: Iterable[Path], n_rows: int, n_vertices: int) -> None:
    """What can be told once the prediction's shape is known."""
    check_room({path: n_rows * (format_of(path).row_bytes or 4 * n_vertices) for path in paths})


def save(prediction: Prediction, paths: list[Path], progress: Progress | None) -> list[Path]:
    check_destinations(paths, prediction.inputs)
    check_sizes(paths, *prediction.data.shape)
    write_together(files := writers(prediction, paths, progress))
    return list(files)


def writers(prediction: Prediction, paths: list[Path], progress: Progress | None) -> dict[Path, Writer]:
    """For each path, and for its sidecar."""
    writers: dict[Path, Writer] = {}
    for path in paths:
        known = format_of(path)
        with about(path):
            known.check(prediction)
        writers[path] = partial(_write, known, prediction, progress)
        if companion := sidecar_of(path):
            writers[companion] = partial(sidecar.write, prediction, companion.name)
    return writers


def _write(known: Format, prediction: Prediction, progress: Progress | None, path: Path) -> None:
    known.write(prediction, path, progress)
