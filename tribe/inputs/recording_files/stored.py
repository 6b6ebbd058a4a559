"""What every reader returns: a recording's header, and a function that reads its values."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from tribe.brain.parcels import Parcels
from tribe.core.arrays import Array
from tribe.core.progress import ProgressCallback

EXPECTED = "a NIfTI, GIFTI, CIFTI, .npy, .npz, .tsv, .csv or .h5 file"


@dataclass(frozen=True)
class RecordingHeader:
    """What is known of a recording before its values are read."""

    kind: Literal["volume", "gifti", "cifti", "array", "parcels"]
    n_volumes: int
    tr: float | None = None  # in seconds; None if the file does not say
    start: float = 0.0  # when the first volume was taken
    paths: tuple[Path, ...] = ()
    parcels: Parcels | None = None


class StoredRecording(NamedTuple):
    header: RecordingHeader
    read: Callable[[ProgressCallback], Array]
