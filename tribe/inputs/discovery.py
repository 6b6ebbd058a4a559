"""Find the stimuli among files and folders."""

import os
import re
import reprlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from tribe.core.errors import TribeError
from tribe.core.files import PathName, as_path, walk
from tribe.inputs import suffixes
from tribe.inputs.events.reading import is_events_table, read_events
from tribe.inputs.modality_files import find_modality_files
from tribe.inputs.ownership import (
    holds_a_prediction,
    is_head,
    is_manifest,
    is_written_by_tribe,
    output_folder_of,
)
from tribe.inputs.transcripts import beside, corrections

_README = re.compile(r"(?i)[\W\d_]*read[ _-]?me([\W_].*)?|.*[\W_]readme")
_WINDOWS_FILES = ("thumbs.db", "desktop.ini")  # Windows leaves these in folders of pictures
_PAPERWORK = ("license", "licence", "copying", "notice", "changelog")


@dataclass(frozen=True, slots=True)
class InputFiles:
    """The files of one stimulus, before any of them is read."""

    path: Path  # the main file, or the folder that holds one file for each modality
    files: tuple[Path, ...]  # if one of these changes, the stimulus's outputs are out of date
    arrays: dict[str, Path] | None = None  # each modality's file, if they are separate
    error: str | None = None  # why the stimulus cannot be read, if that is known already
    outputs: tuple[Path, ...] = ()  # corrected words are looked for beside these, too
    is_events: bool = False  # if True, `path` is an events table, and `files` include those of its trials
    text: str | None = None  # the stimulus itself, if it was typed; then `path` is only a name

    @classmethod
    def of_file(cls, path: Path) -> "InputFiles":
        is_media = path.suffix.lower() in suffixes.MEDIA
        return cls(path, (path, *beside.candidates_beside(path)) if is_media else (path,))

    @classmethod
    def of_events(cls, table: Path, folder: PathName | None) -> "InputFiles":
        """List a table and every file that its run depends on. `folder` is where its trials' files lie."""
        try:
            trials = [cls.of_file(file).with_corrections(()) for file in read_events(table, folder).files]
        except TribeError as error:
            return cls(table, (table,), error=str(error), is_events=True)
        files = dict.fromkeys([table, *(file for trial in trials for file in trial.files)])
        return cls(table, tuple(files), is_events=True)

    @classmethod
    def of_arrays(cls, path: Path, arrays: dict[str, Path]) -> "InputFiles":
        shapes = (file.with_suffix(".json") for file in arrays.values() if file.suffix.lower() == ".bin")
        return cls(path, (*arrays.values(), *filter(os.path.exists, shapes)), arrays)

    def with_corrections(self, outputs: tuple[Path, ...]) -> "InputFiles":
        """Add the table of corrected words beside one of the outputs or the stimulus, if there is one."""
        has_speech = self.may_have_sound and not self.is_events
        table = corrections.find_corrected([*outputs, self.path]) if has_speech else None
        return (
            replace(self, files=(*self.files, table), outputs=outputs)
            if table and table not in self.files
            else self
        )

    @property
    def may_have_sound(self) -> bool:
        return self.is_events or self.suffix in (*suffixes.VIDEO, *suffixes.SOUND)

    @property
    def suffix(self) -> str:
        return self.path.suffix.lower()


@dataclass
class Discovery:
    """A search for stimuli. It counts the files that it skips but that the user may have meant."""

    include_features: bool = True
    # Where the files of events tables lie. Only with this does a search take the tables inside folders,
    # since a BIDS data set has one for every run of every subject.
    trials_folder: PathName | None = None
    n_skipped_tables: int = 0
    skipped: Counter[str] = field(default_factory=Counter)  # by suffix

    def stimuli(self, names: Iterable[PathName]) -> Iterator[InputFiles]:
        """Yield each named file, and the stimuli below each named folder in order of name."""
        for name in names:
            try:
                path = as_path(name)
            except (TribeError, TypeError):
                yield InputFiles(Path(repr(name)), (), error=f"{reprlib.repr(name)} is not a path")
                continue
            if os.path.isdir(path):
                yield from sorted(self._stimuli_below(path), key=lambda stimulus: stimulus.path.parts)
            elif is_events_table(path):
                yield InputFiles.of_events(path, self.trials_folder)
            else:
                yield InputFiles.of_file(path)

    def _stimuli_below(self, top: Path) -> Iterator[InputFiles]:
        for folder, files, unreadable in walk(top):
            if unreadable:
                yield InputFiles(folder, (), error=unreadable)
            taken: tuple[Path, ...] = ()
            try:
                named = find_modality_files(files).items()
                arrays = {modality: file for modality, file in named if not holds_a_prediction(file)}
                if arrays and self.include_features:
                    yield (stimulus := InputFiles.of_arrays(folder, arrays))
                    taken = stimulus.files
            except TribeError as error:
                yield InputFiles(folder, (), error=f"{folder}: {error}")
            suffixes_by_stem = defaultdict(list)
            for file in files:
                suffixes_by_stem[file.stem].append(file.suffix.lower())
            for file in files:
                if is_events_table(file):
                    if self.trials_folder is None:
                        self.n_skipped_tables += 1
                    else:
                        yield InputFiles.of_events(file, self.trials_folder)
                elif file not in taken and self._is_stimulus(file, suffixes_by_stem, top.absolute()):
                    yield InputFiles.of_file(file)

    def _is_stimulus(self, file: Path, suffixes_by_stem: Mapping[str, list[str]], top: Path) -> bool:
        """Decide about one file, given the other files in its folder and the `top` folder of the search."""
        suffix = file.suffix.lower()
        if suffixes.is_media(file):
            return not is_written_by_tribe(file)
        if suffix in suffixes.FEATURES and self.include_features:
            if holds_a_prediction(file) or is_head(file):
                return False
            # Features that `extract` wrote into a subfolder would repeat the media that they came from.
            if not (written_to := output_folder_of(file)) or top not in written_to.parents:
                return True
        elif _README.fullmatch(file.stem) or file.name.endswith(corrections.SUFFIX):
            return False
        elif suffix in (*suffixes.TIMED_WORDS, *suffixes.PLAIN_TEXT):
            if is_manifest(file) or is_written_by_tribe(file):
                return False
            # Subtitles may have a language in their name: clip.en.srt belongs to clip.mp4.
            stems = {file.stem, Path(file.stem).stem if suffix in suffixes.SUBTITLES else file.stem}
            namesakes = [
                file.with_name(stem + end) for stem in stems for end in suffixes_by_stem.get(stem, ())
            ]
            if any(
                other.suffix in suffixes.MEDIA and file in beside.candidates_beside(other)
                for other in namesakes
            ):
                return False
            is_alone = not any(other.suffix in (*suffixes.MEDIA, *suffixes.FEATURES) for other in namesakes)
            if is_alone and file.stem.lower() not in _PAPERWORK and beside.may_be_transcript(file):
                return True
        elif file.name.lower() in _WINDOWS_FILES or output_folder_of(file) or is_written_by_tribe(file):
            return False
        self.skipped[suffix or file.name] += 1
        return False
