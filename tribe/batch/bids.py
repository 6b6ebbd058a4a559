"""Lay out a folder of predictions as a BIDS derivative data set."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

from tribe.batch.names import bids_label
from tribe.brain import images
from tribe.brain.meshes import FSAVERAGE5, MESHES
from tribe.brain.volume import Grid
from tribe.core.errors import TribeError
from tribe.core.metadata import read_sidecar
from tribe.core.series import Series
from tribe.core.version import __version__
from tribe.core.writing import Writer, write_together
from tribe.inputs.ownership import is_written_by_tribe
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import nifti, sidecar
from tribe.outputs.names import ABLATION_TAGS, add_tag, hemisphere_files, sidecar_of
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import format_of

_DESCRIPTION = "dataset_description.json"
_SURFACES = {name: f"space-{mesh.template}_den-{mesh.density}" for name, mesh in MESHES.items()}
_SURFACE = _SURFACES[FSAVERAGE5.name]
_FOR_READERS = (".png", ".pdf", ".svg", ".mp4", ".html", ".md")
_WITHOUT_SIDECAR = (".npy", ".npz", ".csv", *_FOR_READERS, ".dscalar.nii", ".surf.gii")
# BIDS has no rule yet for time series on surfaces or in tables, so its validator must skip those too.
_IGNORED = (
    "manifest*.tsv",
    *(f"*{suffix}" for suffix in _WITHOUT_SIDECAR),
    *(f"*{entities}_*" for entities in _SURFACES.values()),
    "*_timeseries.tsv",
    "*_timeseries.json",
)


def name_for(subject: str, task: str, suffix: str, options: SaveOptions) -> str:
    """Return an output's path within the data set."""
    resolution = f"{options.grid.zooms[0]:g}".replace(".", "p") if options.grid.is_standard else "custom"
    entities = {
        "volume": f"space-MNI152NLin6Asym_res-{resolution}",
        "gifti": f"hemi-L_{_SURFACES[options.space]}",
        "cifti": _SURFACES[options.space],
        "table": f"seg-{bids_label(options.cortical_atlas.name) or 'custom'}",
    }.get(format_of(Path(f"a.{suffix}")).kind, _SURFACE)
    content = {"tsv": "timeseries", "csv": "timeseries", "surf.gii": "inflated"}.get(suffix, "bold")
    return f"sub-{subject}/func/sub-{subject}_task-{task}_{entities}_desc-tribev2_{content}.{suffix}"


def extra_writers(series: Series, path: Path, options: SaveOptions) -> dict[Path, Writer]:
    """Return writers for what BIDS wants beside an output: a mask for a volume, and else a sidecar."""
    file_format = format_of(path)
    if file_format.is_volume:
        mask = path.with_name(f"{path.name.partition('_desc-')[0]}_desc-{nifti.mask_name(series.space)}")
        return {
            mask: partial(nifti.write_mask, series.space, options),
            sidecar_of(mask): _mask_sidecar_writer(options.grid),
        }
    if file_format.suffix in _WITHOUT_SIDECAR:
        return {}
    series = (
        series.resample(options.tr or series.repetition_time)
        if options.resamples(file_format.options)
        else series
    )
    ablations = {add_tag(path, ABLATION_TAGS[name]): change for name, change in series.ablations.items()}
    density = {} if file_format.kind == "table" else sidecar.mesh_keys(options.mesh)
    return {
        sidecar_of(file): partial(
            sidecar.write_keys, sidecar.describe(WriteContext(content, options, file.name)) | density
        )
        for output, content in ({path: series} | ablations).items()
        for file in hemisphere_files(output).values()
    }


def check_folder(folder: Path) -> None:
    """Raise if the folder is a data set that another program made."""
    if not _has_content(path := folder / _DESCRIPTION):
        return
    with suppress(TypeError, KeyError):
        if any(program["Name"] == "tribe" for program in read_sidecar(path)["GeneratedBy"]):
            return
    raise TribeError(f"{folder} is another data set; choose a folder of its own, such as derivatives/tribe")


def write_description(folder: Path) -> None:
    """Write the data set's description and `.bidsignore`, keeping what users have added to them."""
    description = {
        "Name": "BOLD responses predicted by TRIBE v2",
        "BIDSVersion": "1.10.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "tribe", "Version": __version__, "Description": "Predicted, not measured."}],
    }
    if not _has_content(folder / _DESCRIPTION):
        _write(folder / _DESCRIPTION, (json.dumps(description, indent=2) + "\n").encode())
    _add_missing_sidecars(folder)
    ignore_file = folder / ".bidsignore"
    content = ignore_file.read_bytes() if ignore_file.exists() else b""
    lines = content.decode(json.detect_encoding(content), "surrogateescape").splitlines()
    if missing := [pattern for pattern in _IGNORED if pattern not in lines]:
        _write(ignore_file, "\n".join([*lines, *missing, ""]).encode(errors="surrogateescape"))


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _add_missing_sidecars(folder: Path) -> None:
    """Add the keys that version 0.1.0 left out, without touching any file that a receipt describes."""
    for mask in folder.glob("sub-*/func/*_mask.nii.gz"):
        if not sidecar_of(mask).exists() and is_written_by_tribe(mask):
            writers = {}
            with suppress(TribeError), images.open_image(mask, "a mask") as image:  # a damaged one is redone
                writers[sidecar_of(mask)] = _mask_sidecar_writer(images.grid_of(image))
            write_together(writers)
    inherited = folder / f"{_SURFACE}_bold.json"  # at the top, it applies to every surface file below
    surfaces = filter(is_written_by_tribe, folder.glob(f"sub-*/func/*_{_SURFACE}_*.json"))
    if not inherited.exists() and any("Density" not in read_sidecar(path) for path in surfaces):
        write_together({inherited: partial(sidecar.write_keys, sidecar.mesh_keys(FSAVERAGE5))})


def _mask_sidecar_writer(grid: Grid) -> Writer:
    keys = {
        "Description": "The voxels that tribe's predictions fill.",
        "Type": "ROI",
        "Resolution": sidecar.describe_grid(grid),
    }
    return partial(sidecar.write_keys, keys)


def _write(path: Path, content: bytes) -> None:
    write_together({path: lambda part: part.write_bytes(content)})
