"""The list of output formats. To add one, put its writer in `formats/` or `views/` and add a row here."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Literal

from tribe.core.errors import TribeError
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import arrays, nifti, surfaces, tables

Write = Callable[[WriteContext, Path], None]


@dataclass(frozen=True)
class Format:
    suffix: str
    write: Write
    kind: Literal["volume", "array", "gifti", "cifti", "table", "picture", "methods"]
    options: tuple[str, ...] = ()  # the fields of `SaveOptions` that change such a file
    size: float = 1.0  # the file's size, relative to its values in float32

    @property
    def is_volume(self) -> bool:
        return self.kind == "volume"


def view_writer(module: str) -> Write:
    """Return the writer in `views/<module>.py`. It is imported late, as Pillow and PyAV load slowly."""
    return lambda context, path: import_module(f"tribe.outputs.views.{module}").write(context, path)


def _write_methods(context: WriteContext, path: Path) -> None:
    import_module("tribe.outputs.methods.paragraph").write(context, path)  # it reads this list of formats


_VOLUME = ("grid", "dtype", "clock", "tr", "subcortex")
_REGIONS = ("atlas", "regions", "pooled", "subcortex")
_PICTURE = ("vmax", "title", *_REGIONS)
_FIGURE = ("moment", "style", "views", "threshold", *_PICTURE)
FORMATS = (
    Format(".nii.gz", nifti.write_compressed, "volume", _VOLUME, size=0.147),
    Format(".nii", nifti.write_uncompressed, "volume", _VOLUME),
    Format(".npy", arrays.write_npy, "array", ("tr",)),
    Format(".npz", arrays.write_npz, "array", ("tr",)),
    Format(".func.gii", surfaces.write_gifti, "gifti", ("space", "clock", "tr"), size=1.4),
    Format(".surf.gii", surfaces.write_mesh, "gifti", size=0),
    Format(".dtseries.nii", surfaces.write_dense_series, "cifti", ("space", "clock", "tr", "subcortex")),
    Format(".dscalar.nii", surfaces.write_dense_scalars, "cifti", ("space", "tr", "subcortex")),
    Format(".tsv", tables.write_series, "table", ("clock", "tr", *_REGIONS), size=0.06),
    Format(".csv", tables.write_series, "table", ("clock", "tr", *_REGIONS), size=0.06),
    Format(".png", view_writer("picture"), "picture", _FIGURE, size=0),
    Format(".pdf", view_writer("picture"), "picture", _FIGURE, size=0),
    Format(".svg", view_writer("picture"), "picture", _FIGURE, size=0),
    Format(".mp4", view_writer("movie"), "picture", _PICTURE, size=2),
    Format(".html", view_writer("page"), "picture", _PICTURE, size=0),
    Format(".md", _write_methods, "methods", ("described",), size=0),
)
# These CIFTI suffixes also end in .nii. They are refused, so that they are not written as NIfTI volumes.
_OTHER_CIFTI = re.compile(r"\.(ptseries|pscalar|[dp]label|[dp]conn|sdseries)\.nii$")


def format_of(path: Path) -> Format:
    """Return the format that the end of the name asks for."""
    name = path.name.lower()
    matches = [file_format for file_format in FORMATS if name.endswith(file_format.suffix)]
    if not matches or _OTHER_CIFTI.search(name):
        suffixes = ", ".join(file_format.suffix for file_format in FORMATS)
        raise TribeError(f"{path}: unknown format; end the name in {suffixes} (or in / for a folder)")
    return max(matches, key=lambda file_format: len(file_format.suffix))
