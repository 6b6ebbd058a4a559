"""Describe an output with BIDS keys and tribe's additions to them.

A NIfTI gets the description as a JSON file beside it. GIFTI, CIFTI and PNG files hold it inside.
"""

import json
import re
from pathlib import Path
from typing import Any

from tribe.brain.meshes import FSAVERAGE5, Mesh
from tribe.brain.volume import REACH_MM, Grid
from tribe.core.marks import CONVERTED_MARK, PREDICTION_MARK, SIDECAR_VERSION, SIDECAR_VERSION_KEY
from tribe.core.series import Series
from tribe.core.version import __version__
from tribe.outputs.context import WriteContext


def write(context: WriteContext, path: Path) -> None:
    """Write a volume's JSON file, which also describes the grid and the projection."""
    write_keys(describe(context) | _volume_keys(context), path)


def write_keys(keys: dict[str, Any], path: Path) -> None:
    """Write a JSON file that tribe will recognise as its own."""
    content = keys | {SIDECAR_VERSION_KEY: SIDECAR_VERSION}
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def headline(series: Series) -> str:
    """Say what the values are in at most 80 characters, which is all that a NIfTI header holds."""
    if series.provenance.is_unknown:
        return f"{CONVERTED_MARK}; the origin of the values is not recorded"
    if caveat := series.provenance.caveat:
        return f"{caveat}: meaningless {PREDICTION_MARK}"
    return (
        f"Derived from a {PREDICTION_MARK}"
        if series.description
        else f"{PREDICTION_MARK} of BOLD, not a measurement"
    )


def describe(context: WriteContext) -> dict[str, Any]:
    """Return the keys that every format has: what the values are, their timing, and how they were made."""
    series, provenance = context.series, context.series.provenance
    subjects = {"average": "an average subject", None: "an unrecorded subject"}
    subject = subjects.get(provenance.subject, f"subject {provenance.subject}")
    description = f"BOLD response predicted by TRIBE v2 for {subject}. It is not a measurement."
    if provenance.is_unknown:
        description = f"{series.description + '. ' if series.description else ''}{headline(series)}."
    elif series.description:
        description = f"{series.description}. Derived from a {description}"
    if provenance.caveat:
        description = f"{provenance.caveat}: these numbers say nothing about a brain. {description}"
    first_file = next(iter(provenance.stimulus_files), "")
    # BIDS requires TaskName to match the task in the file's name.
    task_in_name = re.search(r"_task-([A-Za-z0-9]+)_", context.name)
    task = task_in_name[1] if task_in_name else re.sub(r"[\W_]", "", Path(first_file).stem, flags=re.ASCII)
    timing = {
        "RepetitionTime": series.repetition_time,
        "StartTime": series.start,
        "StimulusDuration": series.duration,
        "HemodynamicOffset": series.hemodynamic_offset,
        "TimeReference": series.clock,
    }
    head = {"SHA256": provenance.head_sha256, "FittedOn": provenance.fitted_on}
    return {
        "Description": description,
        **({"Quantity": series.description} if series.description else {}),
        **({"Analysis": series.analysis} if series.analysis else {}),
        **({} if series.is_map else timing),
        "TaskName": task or "unknown",
        "Units": "arbitrary",
        "Untrained": provenance.untrained,
        "MadeUpFeatures": provenance.made_up,
        "Model": {
            "Name": provenance.weights,
            "Revision": provenance.revision,
            "Licence": provenance.licence,
            "SHA256": provenance.weights_sha256,
        },
        "Subject": provenance.subject,
        **({"Head": head} if provenance.head_sha256 else {}),
        "Modalities": provenance.modalities,
        "Stimulus": {"Name": provenance.stimulus, "SHA256": provenance.stimulus_sha256},
        "Extractors": provenance.extractors,
        "Computation": {
            "Software": provenance.software,
            "Backend": provenance.backend,
            "Precision": provenance.precision,
            "Tiling": provenance.tiling,
            "VideoTiling": provenance.video_tiling,
            "Fast": provenance.fast,
            "FastError": provenance.fast_error,
            "Framing": provenance.framing,
        },
        "GeneratedBy": [{"Name": "tribe", "Version": __version__}],
        SIDECAR_VERSION_KEY: SIDECAR_VERSION,
    }


def mesh_keys(mesh: Mesh) -> dict[str, str]:
    """Return the keys that describe the mesh of a GIFTI or CIFTI file."""
    keys = {"Density": f"{mesh.n_vertices:,} vertices in each hemisphere ({mesh.name})"}
    method = "barycentric interpolation from fsaverage5 on the sphere, without the medial wall"
    return keys if mesh is FSAVERAGE5 else keys | {"Resampling": method}


def _volume_keys(context: WriteContext) -> dict[str, Any]:
    anatomy = context.anatomy
    projection: dict[str, Any] = {
        "Space": "MNI152NLin6Asym; the small differences between MNI152 variants are not corrected"
    }
    if anatomy.has_cortex:
        projection |= {
            "Method": "registration fusion (RF-ANTs) from fsaverage5; nearest surface sample, no smoothing",
            "ReachMM": REACH_MM,
            "Citation": "Wu et al. (2018), Human Brain Mapping 39:3793-3808, doi:10.1002/hbm.24213",
        }
    if anatomy.subcortex:
        projection["Subcortex"] = "nearest voxel of Harvard-Oxford sub-maxprob-thr50-2mm; it wins over cortex"
    return {
        "SkullStripped": True,
        "Resolution": describe_grid(context.options.grid),
        "Projection": projection,
    }


def describe_grid(grid: Grid) -> str:
    if grid.is_standard:
        return f"{grid.zooms[0]:g} mm isotropic, on FSL's MNI152NLin6Asym grid"
    sizes = " x ".join(f"{size:g}" for size in grid.zooms)
    return f"{sizes} mm, on the grid of another image, filled by world coordinates"
