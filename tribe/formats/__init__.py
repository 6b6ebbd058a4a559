"""Prediction -> files. A path's suffix picks the format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal

from tribe.brain.anatomy import PARTS
from tribe.errors import TribeError, about
from tribe.formats import arrays, nifti, ownership, sidecar, surfaces, tables
from tribe.formats.export import Export
from tribe.formats.saving import Saving
from tribe.prediction import Prediction, Progress
from tribe.staging import Writer, check_room, check_writable, write_together
from tribe_weights.config import MODALITIES

__all__ = ["Export", "Saving"]

Write = Callable[[Export, Path], None]


@dataclass(frozen=True)
class Format:
    suffix: str
    write: Write
    kind: Literal["volume", "array", "gifti", "cifti", "table", "picture"]
    choices: tuple[str, ...] = ()  # those of `Saving` that change the file
    size: float = 1.0  # against the float32 values that it holds

    @property
    def is_volume(self) -> bool:
        return self.kind == "volume"


def _view(module: str, function: str = "write") -> Write:
    """Imported when used, since Pillow and PyAV would slow every other command."""
    return lambda export, path: getattr(import_module(f"tribe.views.{module}"), function)(export, path)


_VOLUME, _REGIONS = ("grid", "dtype", "clock", "subcortex"), ("atlas", "regions", "subcortex")
FORMATS = (
    Format(".nii.gz", nifti.write_compressed, "volume", _VOLUME, size=0.147),
    Format(".nii", nifti.write_plain, "volume", _VOLUME),
    Format(".npy", arrays.write_npy, "array"),
    Format(".npz", arrays.write_npz, "array"),
    Format(".func.gii", surfaces.write_gifti, "gifti", size=1.4),
    Format(".surf.gii", surfaces.write_mesh, "gifti", size=0),
    Format(".dtseries.nii", surfaces.write_dense_series, "cifti", ("clock", "subcortex")),
    Format(".dscalar.nii", surfaces.write_dense_scalars, "cifti", ("subcortex",)),
    Format(".tsv", tables.write_series, "table", ("clock", *_REGIONS), size=0.06),
    Format(".csv", tables.write_series, "table", ("clock", *_REGIONS), size=0.06),
    Format(".png", _view("picture"), "picture", ("vmax", "moment", *_REGIONS), size=0),
    Format(".mp4", _view("movie"), "picture", ("vmax", *_REGIONS), size=2),
    Format(".html", _view("page"), "picture", ("vmax", *_REGIONS), size=0),
)
RGB_TAG = "ablate-rgb"
ABLATION_TAGS = {modality: f"ablate-{modality}" for modality in MODALITIES}
# Refused by name, so that they are not taken for a NIfTI volume.
_OTHER_CIFTI = re.compile(r"\.(ptseries|pscalar|[dp]label|[dp]conn|sdseries)\.nii$")
_SIDED = re.compile(r"\.[LR](?=\.\w+\.(?i:gii)$)|(?<=hemi-)[LR](?=[_.])")


def format_of(path: Path) -> Format:
    name = path.name.lower()
    fitting = [known for known in FORMATS if name.endswith(known.suffix)]
    if not fitting or _OTHER_CIFTI.search(name):
        suffixes = ", ".join(known.suffix for known in FORMATS)
        raise TribeError(f"{path}: unknown format; end the name in {suffixes} (or in / for a folder)")
    return max(fitting, key=lambda known: len(known.suffix))


def name_for(stem: str, kind: str) -> str:
    """In a folder. A pair goes by its left file, since the stem itself may end in a side."""
    return f"{stem}.L.{kind}" if kind.endswith(".gii") else f"{stem}.{kind}"


def stem_of(path: Path) -> str:
    return path.name[: -len(format_of(path).suffix)]


def sidecar_of(path: Path) -> Path:
    return path.with_name(stem_of(path) + ".json")


def tagged(path: Path, tag: str, suffix: str | None = None) -> Path:
    """The name of a file that goes with this one: `a_t.nii.gz` for `a.nii.gz`."""
    stem, own = stem_of(path), path.name[len(stem_of(path)) :]
    if label := re.search(r"^sub-.*_desc-[A-Za-z0-9]+(?=_)", stem):  # BIDS fixes the name's end
        stem = label[0] + tag.title().replace("-", "") + stem[label.end() :]
    else:
        side = stem[-2:] if format_of(path).kind == "gifti" and stem.endswith((".L", ".R")) else ""
        stem = f"{stem.removesuffix(side)}_{tag}{'' if suffix else side}"
    return path.with_name(stem + (suffix or own))


def tagged_all(paths: Iterable[Path], tag: str) -> list[Path]:
    """But for a mesh, which holds no values."""
    return [tagged(path, tag) for path in paths if format_of(path).suffix != ".surf.gii"]


def halves(path: Path) -> dict[str, Path]:
    """Each hemisphere's file; or the one file, under no side. A name may have either side in it already."""
    if format_of(path).kind != "gifti":
        return {"": path}
    name, end = path.name, len(stem_of(path))
    if sides := list(_SIDED.finditer(name)):
        before, after = name[: sides[-1].end() - 1], name[sides[-1].end() :]
    else:
        before, after = name[:end] + ".", name[end:]
    return {side: path.with_name(before + side + after) for side in "LR"}


def with_ablations(paths: Sequence[Path]) -> list[Path]:
    """These paths, and all that leaving modalities out could add to them."""
    more = [path for tag in ABLATION_TAGS.values() for path in tagged_all(paths, tag)]
    return [*paths, *more, tagged(paths[0], RGB_TAG, ".png")]


def files_of(paths: Iterable[Path]) -> list[Path]:
    """With both hemispheres, and with sidecars."""
    return list(dict.fromkeys(file for path in paths for file in _files(path)))


def check_destinations(paths: Iterable[Path], inputs: Sequence[Path], stimulus: str | None = None) -> None:
    """Everything that can be told before there is a prediction. `stimulus` is that of its provenance."""
    files = files_of(paths)
    for file in files:
        check_writable(file, inputs)
        ownership.check_replaceable(file, inputs, stimulus)
    places = {file.absolute() for file in files}
    if both := places & {folder for file in places for folder in file.parents}:
        raise TribeError(f"{min(both)} would be both a file and a folder; name the outputs differently")


def check_fit(paths: Iterable[Path], n_columns: int, saving: Saving) -> None:
    """What can be told once the model is known."""
    for path in paths:
        known = format_of(path)
        with about(path):
            if known.kind in ("gifti", "picture") and PARTS.get(n_columns) == "subcortex":
                raise TribeError(
                    "this format shows the cortex, and the prediction is subcortical; write NIfTI, CIFTI or "
                    "a table, or merge it with a cortical one"
                )
            if "regions" in known.choices:
                saving.chosen_regions(n_columns)
            elif known.kind != "array" and (known.kind != "gifti" or n_columns not in PARTS):
                saving.anatomy(n_columns)


def check_sizes(paths: Iterable[Path], shape: tuple[int, ...], saving: Saving) -> None:
    """What can be told once the prediction's shape is known."""
    n_rows, n_columns = shape

    def size(known: Format) -> int:
        return round(n_rows * known.size * (nifti.volume_bytes(saving) if known.is_volume else 4 * n_columns))

    check_room({path: size(format_of(path)) for path in paths})


def save(prediction: Prediction, paths: list[Path], saving: Saving, progress: Progress | None) -> list[Path]:
    planned = with_ablations(paths) if prediction.ablations else paths
    check_destinations(planned, prediction.inputs, prediction.provenance.stimulus)
    check_sizes(planned, prediction.data.shape, saving)
    write_together(files := writers(prediction, paths, saving, progress))
    return list(files)


def writers(
    prediction: Prediction, paths: Sequence[Path], saving: Saving, progress: Progress | None = None
) -> dict[Path, Writer]:
    """For each path, and for the files that go with it."""
    check_fit(paths, prediction.data.shape[1], saving)
    files: dict[Path, Writer] = {}
    for path in paths:
        known = format_of(path)
        for side, file in halves(path).items():
            export = Export(prediction, saving, file.name, side, progress)
            with about(path):
                _check_values(known, export)
            files[file] = partial(known.write, export)
        if known.is_volume:
            files[sidecar_of(path)] = partial(sidecar.write, export)
    if prediction.ablations:
        files |= _ablation_writers(Export(prediction, saving, progress=progress), paths)
    return files


def _ablation_writers(whole: Export, paths: Sequence[Path]) -> dict[Path, Writer]:
    saving, files = whole.saving, dict[Path, Writer]()
    if any(format_of(path).kind == "picture" for path in paths):
        from tribe.views.colours import limit_for

        saving = replace(saving, vmax=limit_for(whole))  # so that the modalities can be compared
    for modality, change in whole.prediction.ablations.items():
        files |= writers(change, tagged_all(paths, ABLATION_TAGS[modality]), saving, whole.progress)
    if PARTS.get(whole.n_columns) in ("cortex", "brain"):
        files[tagged(paths[0], RGB_TAG, ".png")] = partial(_view("modalities"), whole)
    return files


def _check_values(known: Format, export: Export) -> None:
    if known.kind == "array":
        arrays.check(export.prediction)
        return
    export.check_finite()
    seconds, moment = len(export.prediction.data) * export.prediction.repetition_time, export.saving.moment
    if known.suffix == ".mp4" and export.prediction._is_map:
        raise TribeError("a single map makes no movie; write .png or .html")
    if known.suffix == ".png" and isinstance(moment, float) and moment >= seconds:
        raise TribeError(f"there is no moment at {moment:g} s; the prediction ends at {seconds:g} s")


def _files(path: Path) -> Iterator[Path]:
    yield from halves(path).values()
    if format_of(path).is_volume:
        yield sidecar_of(path)
