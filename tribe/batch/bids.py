"""A folder of predictions as a BIDS derivative data set."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path

from tribe import __version__, formats
from tribe.errors import TribeError
from tribe.formats import nifti
from tribe.staging import Writer, write_together

_DESCRIPTION = "dataset_description.json"
_VOLUME, _SURFACE = "space-MNI152NLin6Asym_res-2", "space-fsaverage_den-10k"
_IGNORED = "manifest*.tsv\n*.npy\n*.npz\n"


def name_for(subject: str, task: str, kind: str) -> str:
    space = _VOLUME if formats.format_of(Path(f"a.{kind}")).is_volume else _SURFACE
    return f"sub-{subject}/func/sub-{subject}_task-{task}_{space}_desc-tribev2_bold.{kind}"


def companions(path: Path) -> dict[Path, Writer]:
    if not formats.format_of(path).is_volume:
        return {}
    return {path.with_name(path.name.partition("_desc-")[0] + "_desc-cortex_mask.nii.gz"): nifti.write_mask}


def check_folder(folder: Path) -> None:
    if not (path := folder / _DESCRIPTION).exists():
        return
    with suppress(OSError, ValueError, TypeError, KeyError):
        if any(maker["Name"] == "tribe" for maker in json.loads(path.read_bytes())["GeneratedBy"]):
            return
    raise TribeError(f"{folder} is another data set; choose a folder of its own, such as derivatives/tribe")


def describe(folder: Path) -> None:
    """Files that are there stay, since people add authors and a licence to them."""
    description = {
        "Name": "BOLD responses predicted by TRIBE v2",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "tribe", "Version": __version__, "Description": "Predicted, not measured."}],
    }
    for name, text in ((_DESCRIPTION, json.dumps(description, indent=2) + "\n"), (".bidsignore", _IGNORED)):
        if not (folder / name).exists():
            write_together({folder / name: lambda part: part.write_text(text, encoding="utf-8")})  # noqa: B023
