"""Read one array of an HDF5 file, named as `FILE.h5:KEY`."""

import difflib
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tribe.core.errors import TribeError
from tribe.core.files import DAMAGED, open_input

SUFFIXES = (".h5", ".hdf5")
MAX_KEYS = 100_000
_WITH_KEY = re.compile(r"(?is)(.*?\.(?:h5|hdf5)):(.*)")
_KEYS_SHOWN = 8
_MAX_CHUNK_BYTES = 2**30


def split_key(path: Path) -> tuple[Path, str]:
    """Return the file and the key in `FILE.h5:KEY`. The key of any other path is empty."""
    named = _WITH_KEY.fullmatch(path.as_posix())
    return (Path(named[1]), named[2].strip().strip("/")) if named else (path, "")


@contextmanager
def open_dataset(path: Path, key: str) -> Iterator[Any]:
    """Yield the h5py dataset. A file with a single array needs no key."""
    import h5py

    with open_input(path) as file:
        try:
            with h5py.File(file, "r") as archive:
                dataset = archive[_checked_key(archive, key)]
                _check_dataset(dataset)
                yield dataset
        except (KeyError, ValueError, RuntimeError, TypeError, OverflowError) as error:
            raise TribeError(DAMAGED) from error


def _checked_key(archive: Any, key: str) -> str:
    import h5py

    item = archive
    for part in key.split("/") if key else ():
        link = item.get(part, getlink=True) if isinstance(item, h5py.Group) and part != "." else None
        if link is not None and not isinstance(
            link, h5py.HardLink
        ):  # a soft link may lead to an external one
            raise TribeError(f"{key} is a link to data elsewhere; give the file and key that hold the values")
        item = None if link is None else item[part]
    if isinstance(item, h5py.Dataset):
        return key
    keys = _list_arrays(archive)
    if not key and len(keys) == 1:
        return keys[0]
    if not keys:
        raise TribeError("it holds no array of (volumes, parcels); check that it is the right file")
    # Algonauts's keys begin with a session, which differs between subjects and which users leave out.
    likely = [each for each in keys if key in each] or difflib.get_close_matches(key, keys, _KEYS_SHOWN)
    shown = list(dict.fromkeys(likely + keys))[:_KEYS_SHOWN]
    more = f" and {len(keys) - len(shown):,} more" if len(keys) > len(shown) else ""
    cause = f"it has no array named {key}" if key else "it holds several arrays"
    raise TribeError(f"{cause}; write FILE.h5:KEY with one of {', '.join(shown)}{more}")


def _list_arrays(archive: Any) -> list[str]:
    """Return the keys of the arrays with two axes. HDF5's walk does not follow links."""
    keys: list[str] = []
    n_seen = 0

    def note(name: str, item: Any) -> bool | None:
        nonlocal n_seen
        n_seen += 1
        if getattr(item, "ndim", 0) == 2:
            keys.append(str(name))
        return True if n_seen > MAX_KEYS else None

    if archive.visititems(note):
        raise TribeError(
            f"it has over {MAX_KEYS:,} keys, too many to list; write FILE.h5:KEY with an exact key"
        )
    return keys


def _check_dataset(dataset: Any) -> None:
    if dataset.external or dataset.is_virtual:
        raise TribeError("its values are stored in other files; save a copy that holds them itself")
    if dataset.shape is None or dataset.dtype.kind not in "fiu":
        raise TribeError("the array does not hold plain numbers; save it as float32")
    if math.prod(dataset.chunks or ()) * dataset.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise TribeError("the array is stored in chunks of over 1 GB; save it with smaller ones")
    if dataset.size and not dataset.id.get_storage_size():
        raise TribeError("the array's values were never written; save it again")
