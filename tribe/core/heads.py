"""A head that was fitted to one person's recordings, and its file."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from tribe.core.arrays import Array, stored_format
from tribe.core.errors import TribeError
from tribe.core.files import PathName, as_path
from tribe.core.marks import RECORD_KEY, RecordFormat
from tribe.core.writing import check_replaceable, check_writable, write_together

HEAD_RECORD = RecordFormat("head", 1)
HEAD_SUFFIX = ".safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class FittedHead:
    """One person's output head, from `Model.fit`. Give it, or its file, as `subject` to predict that person.

    It predicts `gain` times the average subject's response, plus `(embedding - centre) @ change`.

    Attributes
    ----------
    name : str
        The subject, as the table of runs names them.
    score : float
        Pearson's r on held-out data, averaged over vertices or parcels. Neither the weights nor the
        penalties that gave this r had seen that data. The head was then fitted again on all data.
    average_score : float
        The average subject's r on the same data. The fit has helped if `score` exceeds both this and zero
        by 0.005.
    gain : float
        The factor on the average subject's prediction. It is not below zero.
    change : float32 array of shape (hidden, vertices)
        What the ridge regression adds. It is zero if the fit did not help.
    centre : float32 array of shape (hidden,)
        The mean embedding of the stimuli that it was fitted on.

    Examples
    --------
    >>> head = model.fit("runs.tsv")["sub-01"]
    >>> model.predict("clip.mp4", subject=head).data.shape
    (2, 20484)
    """

    name: str
    score: float
    average_score: float
    gain: float
    change: Array
    centre: Array
    weights: str  # the name of the weights that it belongs to
    weights_sha256: str
    recordings: tuple[str, ...]  # the digests of those that it was fitted on
    fingerprint: str  # a hash of all that went into the fit
    held_out_seconds: float
    file: Path | None = None  # where it was read from

    def __post_init__(self) -> None:
        for name in ("score", "average_score", "gain", "held_out_seconds"):
            object.__setattr__(self, name, float(getattr(self, name)))
        for name in ("change", "centre"):  # read-only, because the hash stands for them
            values = np.ascontiguousarray(getattr(self, name), np.float32).view()
            values.flags.writeable = False
            object.__setattr__(self, name, values)

    def save(self, path: PathName, *, force: bool = False) -> Path:
        """Write the head to a file, for `subject=` and `--subject`. It holds no path and no recording.

        Parameters
        ----------
        path : str or Path
            A name that ends in `.safetensors`.
        force : bool
            Replace the file even if it is not a head that tribe wrote.

        Returns
        -------
        Path

        Examples
        --------
        >>> model.fit("runs.tsv")["sub-01"].save("sub-01.safetensors").name
        'sub-01.safetensors'
        """
        check_head_destination(destination := as_path(path), force)
        record = HEAD_RECORD.encode(**self._facts, sha256=self.sha256)
        content = save({"change": self.change, "centre": self.centre}, {RECORD_KEY: record})
        write_together({destination: lambda part: part.write_bytes(content)})
        return destination

    def __repr__(self) -> str:
        return (
            f"<tribe head of {self.name}: held-out r {self.score:.3f}, "
            f"the average subject's {self.average_score:.3f}>"
        )

    @cached_property
    def sha256(self) -> str:
        """A hash of all that the head holds. It identifies the head, and shows damage to its file."""
        digest = hashlib.sha256(json.dumps([self._facts, self.change.shape]).encode())
        digest.update(self.centre.data)
        digest.update(self.change.data)
        return digest.hexdigest()

    @property
    def label(self) -> str:
        """The subject as predictions record it. Two heads for one person get different labels."""
        return f"{self.name} (head {self.sha256[:8]})"

    @property
    def _facts(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "score": self.score,
            "average_score": self.average_score,
            "gain": self.gain,
            "weights": self.weights,
            "weights_sha256": self.weights_sha256,
            "recordings": self.recordings,
            "fingerprint": self.fingerprint,
            "held_out_seconds": self.held_out_seconds,
        }


@dataclass(frozen=True)
class HeadFile:
    """Stands for a head in a message to another process, which reads the file itself."""

    path: Path
    sha256: str


def check_head_destination(path: Path, force: bool) -> None:
    """Raise unless a head may be written at this path."""
    if path.suffix.lower() != HEAD_SUFFIX:
        raise TribeError(f"{path}: a head is saved as {HEAD_SUFFIX}; give it that suffix")
    check_writable(path)
    check_replaceable(path, _reason_to_keep, force)


def _reason_to_keep(path: Path) -> str | None:
    return None if stored_format(path) == HEAD_RECORD.name else "is not a head that tribe wrote"
