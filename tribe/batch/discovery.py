"""From files and folders to the stimuli in them."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tribe.arrays import Npz, reading
from tribe.batch import manifest, receipts
from tribe.errors import TribeError
from tribe.formats import sidecar
from tribe.formats.arrays import is_prediction
from tribe.stimuli import kinds, transcripts
from tribe.stimuli.modality_files import arrays_among

_WORDS = (*kinds.TIMED_WORDS, *kinds.PLAIN_TEXT)
_PAPERWORK = re.compile(r"(?i)(.*[\W_])?read[ _-]?me([\W_].*)?|licen[cs]e|copying|notice|changes|changelog")


@dataclass(frozen=True, slots=True)
class Found:
    path: Path
    files: tuple[Path, ...]  # all whose change makes its outputs stale
    arrays: dict[str, Path] | None = None  # for a folder with a file per modality
    error: str | None = None

    @classmethod
    def file(cls, path: Path) -> Found:
        has_words = path.suffix.lower() in kinds.MEDIA
        return cls(path, (path, *transcripts.candidates_beside(path)) if has_words else (path,))

    @classmethod
    def of_arrays(cls, path: Path, arrays: dict[str, Path]) -> Found:
        shapes = (file.with_suffix(".json") for file in arrays.values() if file.suffix.lower() == ".bin")
        return cls(path, (*arrays.values(), *filter(os.path.exists, shapes)), arrays)


@dataclass
class Discovery:
    features: bool = True  # whether feature files count as stimuli
    passed_over: Counter[str] = field(
        default_factory=Counter
    )  # the suffixes of files that might have been meant

    def stimuli(self, paths: Iterable[Path]) -> Iterator[Found]:
        """A file that is named is a stimulus. Folders are walked by name, following links but not loops."""
        for path in paths:
            if os.path.isdir(path):  # noqa: PTH112 (never raises)
                yield from self._walk(path, ())
            else:
                yield Found.file(path)

    def _walk(self, folder: Path, above: tuple[Path, ...]) -> Iterator[Found]:
        real = Path(os.path.realpath(folder))
        if any(visited.is_relative_to(real) for visited in above):
            return
        try:
            with os.scandir(folder) as listing:
                entries = sorted((e.name, os.path.isdir(e)) for e in listing if not e.name.startswith("."))  # noqa: PTH112
        except OSError as error:
            yield Found(folder, (), error=f"{folder}: the folder cannot be read: {error.strerror}")
            return
        files = [folder / name for name, is_folder in entries if not is_folder]
        suffixes = defaultdict(list)
        for file in files:
            suffixes[file.stem].append(file.suffix.lower())
        taken: tuple[Path, ...] = ()
        try:
            arrays = {
                name: file for name, file in arrays_among(files).items() if not receipts.is_output(file)
            }
            if arrays and self.features:
                yield (found := Found.of_arrays(folder, arrays))
                taken = found.files
        except TribeError as error:
            yield Found(folder, (), error=f"{folder}: {error}")
        for name, is_folder in entries:
            if is_folder:
                yield from self._walk(folder / name, (*above, real))
            elif (file := folder / name) not in taken and self._is_stimulus(file, suffixes[file.stem]):
                yield Found.file(file)

    def _is_stimulus(self, file: Path, namesakes: list[str]) -> bool:
        suffix = file.suffix.lower()
        if suffix in kinds.MEDIA:
            return True
        if suffix in kinds.FEATURES and self.features:
            return not _holds_a_prediction(file)
        if _PAPERWORK.fullmatch(file.stem) or file.name.endswith(transcripts.RECOGNISED):
            return False
        if suffix in _WORDS:
            belongs = any(other in (*kinds.MEDIA, *kinds.FEATURES) for other in namesakes)
            if belongs or manifest.is_ours(file) or sidecar.is_ours(file):
                return False
            if transcripts.may_be_transcript(file):
                return True
        if not receipts.is_output(file):
            self.passed_over[suffix or file.name] += 1
        return False


def _holds_a_prediction(file: Path) -> bool:
    with suppress(TribeError), reading(file) as content:  # a damaged file is a stimulus that fails
        return is_prediction(Npz(content))
    return False
