"""Open a user's NIfTI, GIFTI or CIFTI file with nibabel."""

import logging
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.cifti2.cifti2 import Cifti2Image
from nibabel.cifti2.parse_cifti2 import Cifti2Extension
from nibabel.filebasedimages import ImageFileError
from nibabel.nifti1 import Nifti1Header, Nifti1Pair
from nibabel.nifti2 import Nifti2Header
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from tribe.brain.templates import check_mni
from tribe.brain.volume import MAX_VOXELS, Grid
from tribe.core.errors import TribeError
from tribe.core.files import DAMAGED, open_input
from tribe.core.metadata import check_metadata_size
from tribe.core.series import MAX_TIME_POINTS

_COMPRESSED = (".gz", ".bz2", ".zst")
_CIFTI_INTENTS = range(3000, 3100)
_FIRST_READ_BYTES = 2**23  # so that a small file fails its checksum before a damaged header is believed


@contextmanager
def open_image(path: Path, expected: str, *, header_only: bool = False) -> Iterator[Any]:
    """Yield the nibabel image. A failure to open or read it becomes a TribeError that names the file.

    `expected` describes the file for that error. A compressed image stays open, or nibabel would decompress
    it from the start for every volume. Afterwards it is read to its end, because its checksum comes last,
    unless the caller needs the `header_only`.
    """
    log = logging.getLogger("nibabel.global")
    with open_input(path), warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", module="nibabel")
        was_disabled, log.disabled = log.disabled, True
        try:
            image, streams = _load(path, expected), []
            is_streamed = hasattr(image, "dataobj") and not header_only  # a GIFTI is read already
            if is_streamed and path.suffix.lower() in _COMPRESSED:
                for holder in (file_map := image.file_map).values():
                    holder.fileobj = stack.enter_context(ImageOpener(holder.filename)).fobj
                    streams.append(holder.fileobj)
                is_cifti = isinstance(image, Cifti2Image)
                image = _load_cifti(streams[0]) if is_cifti else type(image).from_file_map(file_map)
            yield image
            for stream in streams:
                while stream.read(2**20):
                    pass
        except (ValueError, OverflowError, zlib.error, HeaderDataError) as error:
            raise TribeError(DAMAGED) from error
        finally:
            log.disabled = was_disabled


def grid_of(image: Any) -> Grid:
    """Return the voxel grid of a volume, or raise if its name or header shows that it is not in MNI space."""
    if not isinstance(image, Nifti1Pair) or len(image.shape) < 3 or min(image.shape) < 1:
        raise TribeError("this is not a NIfTI volume; give a 3D or 4D .nii or .nii.gz in MNI space")
    space_code = int(image.header["sform_code"]) or int(image.header["qform_code"])
    affine = np.array(image.affine, np.float64)
    if not space_code or not np.isfinite(affine).all() or abs(np.linalg.det(affine)) < 1e-6:
        raise TribeError("its header does not say where its voxels lie; give an image in MNI space")
    x, y, z = map(int, image.shape[:3])
    if (grid := Grid((x, y, z), affine)).n_voxels > MAX_VOXELS:
        raise TribeError(
            f"its grid has {grid.n_voxels:,} voxels, beyond the limit of {MAX_VOXELS:,}; resample it to "
            "larger voxels"
        )
    check_mni(Path(image.get_filename() or "").name, space_code, grid)
    return grid


def check_volume_count(count: int) -> None:
    if count > MAX_TIME_POINTS:
        raise TribeError(f"it has {count:,} volumes, beyond the limit of {MAX_TIME_POINTS:,}; give one run")


def _load(path: Path, expected: str) -> Any:
    try:
        with ImageOpener(str(path)) as file:
            _check_declared_sizes(start := file.read(_FIRST_READ_BYTES)[:4096])
        return _load_cifti(str(path)) if _is_cifti(start) else nibabel.load(path)
    except (ImageFileError, HeaderDataError) as error:
        raise TribeError(f"this is not {expected}, or it is damaged") from error
    except (TribeError, MemoryError):
        raise
    except Exception as error:  # nibabel's XML parsers can raise nearly anything
        raise TribeError(DAMAGED) from error


def _is_cifti(start: bytes) -> bool:
    if not Nifti2Header.may_contain_header(start):
        return False
    if re.search(rb'<CIFTI[^>]*Version="1', start):
        raise TribeError("it is CIFTI-1; convert it with `wb_command -file-convert -cifti-version-convert`")
    return int(Nifti2Header(start[: Nifti2Header.sizeof_hdr], check=False)["intent_code"]) in _CIFTI_INTENTS


def _load_cifti(source: Any) -> Cifti2Image:
    """Open a file name or a stream. nibabel's own loader can refuse HCP's files, whose voxel sizes are 0."""
    with ImageOpener(source) as file:
        header = Nifti2Header.from_fileobj(file, check=False)
    (axes,) = (each.get_content() for each in header.extensions if isinstance(each, Cifti2Extension))
    values = ArrayProxy(source, header).reshape(header.get_data_shape()[4:])
    file_map = Cifti2Image.make_file_map({"image": source})
    return Cifti2Image(values, axes, file_map=file_map)


def _check_declared_sizes(start: bytes) -> None:
    """Check the sizes of what nibabel reads on opening: a NIfTI's whole header, and a GIFTI's arrays."""
    kinds: tuple[Any, ...] = (Nifti1Header, Nifti2Header)
    for kind in kinds:
        if kind.may_contain_header(start):
            check_metadata_size("its header", kind(start[: kind.sizeof_hdr], check=False).get_data_offset())
    if count := re.search(rb'NumberOfDataArrays="(\d+)"', start):
        check_volume_count(int(count[1]))
