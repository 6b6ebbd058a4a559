"""The marks by which tribe recognises its own files, and the version of each stored format.

Files that users have stored carry these marks, so they must never change.
"""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tribe.core.errors import TribeError
from tribe.core.metadata import MAX_METADATA_BYTES, parse_json

RECORD_KEY = "tribe"  # the entry of a .npz or .safetensors file that holds its record
PREDICTION_KEY = "preds"  # the array of a saved prediction, as Meta's code names it

PREDICTION_MARK = "TRIBE v2 prediction"  # near the start of every image, picture, movie and page
CONVERTED_MARK = "Converted by tribe"  # in its place, if tribe does not know what made the values
MASK_MARK = "that tribe's predictions fill"  # in the header of a mask
HEADER_MARKS = (PREDICTION_MARK, CONVERTED_MARK, MASK_MARK)

SIDECAR_VERSION_KEY, SIDECAR_VERSION = "TribeSidecarVersion", 2
MANIFEST_VERSION_COLUMN, MANIFEST_VERSION = "tribe_manifest", 1
MANIFEST_COLUMNS = ("stimulus", "status", "cause", "duration", "modalities", "words", "outputs", "warnings")
DESIGN_VERSION_COLUMN, DESIGN_VERSION = "tribe_design", 1
DESIGN_COLUMNS = ("onset", "duration", "trial_type", "stim_file", "text", DESIGN_VERSION_COLUMN)
CURVE_COLUMNS = ("condition", "region", "time", "predicted_mean", "sem", "stimuli")  # of an experiment
SUMMARY_COLUMNS = ("stimulus", "region", "duration", "mean", "peak", "peak_time")
COMPARISON_COLUMNS = ("time", "region", "a", "b", "difference", "ranked", "changed_features")
EXPLANATION_COLUMNS = ("modality", "onset", "duration", "word", "effect")
SUBJECT_COLUMNS = ("subject", "runs", "volumes", "scored_vertices", "r")  # of a study's score
# Each of these headers marks a table as tribe's.
TABLE_COLUMNS = (
    DESIGN_COLUMNS,
    CURVE_COLUMNS,
    SUMMARY_COLUMNS,
    COMPARISON_COLUMNS,
    EXPLANATION_COLUMNS,
    SUBJECT_COLUMNS,
)
RECEIPT_FOLDER, RECEIPT_VERSION = ".tribe", 2

DAMAGED_RECORD = f"its '{RECORD_KEY}' entry is damaged; save the file again"


@dataclass(frozen=True)
class RecordFormat:
    """A kind of record: the JSON in an array file that gives its format, its version and its provenance."""

    name: str
    version: int

    def encode(self, **fields: Any) -> str:
        text = json.dumps({"format": self.name, "version": self.version, **fields})
        if len(text) > MAX_METADATA_BYTES:  # it could not be read again
            raise TribeError(
                f"the words and the provenance take {len(text):,} bytes, beyond the limit of "
                f"{MAX_METADATA_BYTES:,}; split the stimulus"
            )
        return text

    def decode(self, text: str | None) -> dict[str, Any]:
        """Return the record's fields, or an empty dict if the file has no record of this kind."""
        if text is None:
            return {}
        try:
            record = dict(parse_json(text))
            is_this_kind, is_too_new = record["format"] == self.name, record["version"] > self.version
        except (ValueError, TypeError, KeyError) as error:
            raise TribeError(DAMAGED_RECORD) from error
        if is_this_kind and is_too_new:
            raise TribeError(f"the file has format version {record['version']}; upgrade tribe to read it")
        return record if is_this_kind else {}


FEATURES_RECORD = RecordFormat("features", 2)
PREDICTION_RECORD = RecordFormat("prediction", 2)
CACHE_RECORD = RecordFormat("cache", 1)  # raise its version when cached numbers change by more than rounding


def receipt_path(folder: Path, name: str) -> Path:
    """Return where the receipt of the output `folder / name` is kept."""
    digest = hashlib.sha256(os.fsencode(name)).hexdigest()
    return folder / RECEIPT_FOLDER / digest[:1] / f"{digest[1:32]}.json"


def npy_record_path(path: Path) -> Path:
    """Return where the record of a `.npy` is kept, since that format has no room for a mark."""
    real = Path(os.path.realpath(path))
    return (
        real.parent
        / RECEIPT_FOLDER
        / "npy"
        / f"{hashlib.sha256(os.fsencode(real.name)).hexdigest()[:32]}.json"
    )
