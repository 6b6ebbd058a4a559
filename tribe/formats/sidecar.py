"""The JSON file beside a NIfTI: BIDS keys, then ours."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from tribe import __version__
from tribe.brain.volume import REACH_MM
from tribe.errors import TribeError
from tribe.prediction import Prediction

VERSION_KEY, FORMAT_VERSION = "TribeSidecarVersion", 1


def write(prediction: Prediction, name: str, path: Path) -> None:
    path.write_text(json.dumps(_describe(prediction, name), indent=2) + "\n", encoding="utf-8")


def check_replaceable(path: Path) -> None:
    if path.exists() and not is_ours(path):
        raise TribeError(
            f"{path} is not a sidecar of ours, and would be replaced by one; name the output differently"
        )


def is_ours(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(2**20))
    except (OSError, ValueError, RecursionError):
        return False
    return isinstance(content, dict) and VERSION_KEY in content


def _describe(prediction: Prediction, name: str) -> dict[str, Any]:
    made = prediction.provenance
    subjects = {"average": "an average subject", None: "an unrecorded subject, with unrecorded weights"}
    subject = subjects.get(made.subject, f"subject {made.subject}")
    description = f"BOLD response predicted by TRIBE v2 for {subject}. It is not a measurement."
    if made.caveat:
        description = f"{made.caveat}: these numbers say nothing about a brain. {description}"
    first_file = re.sub(r"(\.\w+), .*", r"\1", made.stimulus or "")
    label = re.search(r"_task-([A-Za-z0-9]+)_", name)  # in BIDS, the two must agree
    task = label[1] if label else re.sub(r"[\W_]", "", Path(first_file).stem, flags=re.ASCII)
    return {
        "Description": description,
        "RepetitionTime": prediction.repetition_time,
        "StartTime": 0.0,
        "TaskName": task or "unknown",
        "SkullStripped": True,
        "Resolution": "2 mm isotropic, on FSL's MNI152NLin6Asym grid",
        "Units": "arbitrary",
        "HemodynamicOffset": prediction.hemodynamic_offset,
        "TimeReference": "stimulus",
        "Untrained": made.untrained,
        "MadeUpFeatures": made.made_up,
        "Model": {"Name": made.weights, "Revision": made.revision, "Licence": made.licence},
        "Subject": made.subject,
        "Modalities": made.modalities,
        "Stimulus": {"Name": made.stimulus, "SHA256": made.stimulus_sha256},
        "Extractors": made.extractors,
        "Computation": {"Software": made.software, "Backend": made.backend, "Precision": made.precision},
        "Projection": {
            "Method": "registration fusion (RF-ANTs) from fsaverage5; nearest surface sample, no smoothing",
            "ReachMM": REACH_MM,
            "Space": "MNI152NLin6Asym; the small differences between MNI152 variants are not corrected",
            "Citation": "Wu et al. (2018), Human Brain Mapping 39:3793-3808, doi:10.1002/hbm.24213",
        },
        "GeneratedBy": [{"Name": "tribe", "Version": __version__}],
        VERSION_KEY: FORMAT_VERSION,
    }
