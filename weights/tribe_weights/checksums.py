"""This module finds damage inside a weights file, which mapping it into memory would not notice."""

import hashlib
import re
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, Protocol

from tribe_weights.errors import DamagedFileError

_BYTES_AT_ONCE, _THREADS = 2**22, 7


class FileStamp(NamedTuple):
    """These numbers change whenever a file is written to or replaced."""

    device: int
    inode: int
    size: int
    modified: int
    changed: int

    @classmethod
    def of(cls, path: Path) -> "FileStamp":
        stat = path.stat()
        return cls(stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


class CheckRecord(Protocol):
    """A record of the files that have passed the check, which spares later runs from reading them whole."""

    def is_checked(self, stamp: FileStamp) -> bool: ...

    def mark_checked(self, stamp: FileStamp) -> None: ...


def check_archive(path: Path) -> None:
    """Raise unless each part of a `torch.save` archive matches the checksum that is stored with it."""

    def read_every_nth(first: int) -> None:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist()[first::_THREADS]:
                if member.CRC:  # torch can be told to store zero instead of a checksum
                    with archive.open(member) as file:
                        while file.read(_BYTES_AT_ONCE):  # the last read compares the checksum
                            pass

    try:
        with ThreadPoolExecutor(_THREADS) as threads:
            list(threads.map(read_every_nth, range(_THREADS)))
    except MemoryError:
        raise
    except Exception as error:  # a damaged archive can raise nearly anything
        raise DamagedFileError.of(path) from error


def check_download(path: Path) -> None:
    """Raise unless a large file in the hub's cache has the SHA-256 that the cache named it after."""
    if re.fullmatch("[0-9a-f]{64}", expected := path.resolve().name):
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != expected:
                raise DamagedFileError.of(path)
