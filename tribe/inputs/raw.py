"""A stimulus that is open and checked, and whose features have not been extracted yet."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tribe.core.errors import TribeError, warn
from tribe.core.files import Source, Stamp, stamp_of
from tribe.core.words import Word
from tribe.inputs.transcripts.choosing import Candidate
from tribe_weights.config import MODALITIES

if TYPE_CHECKING:
    from tribe.inputs.tracks.base import PictureTrack, SoundTrack


@dataclass(frozen=True)
class NamedSource(Source):
    """The source of a stimulus that is not named after its files, because it has none or very many."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class RawStimulus:
    """A picture, a sound and words, any of which may be absent. They come from files, arrays or trials."""

    name: str  # for messages
    source: Source  # all that it was made from, such as a file together with its transcript
    duration: float
    modalities: tuple[str, ...]  # those that were asked for and that it has
    picture: PictureTrack | None = None
    sound: SoundTrack | None = None
    words: tuple[Word, ...] | None = None  # None if they depend on speech that is still to be recognised
    words_from: str | None = None  # where the words came from, for the provenance
    language: str | None = None  # None if it is to be detected
    candidates: tuple[Candidate, ...] = ()  # transcripts that are still to be compared with the speech
    parts: tuple[Part, ...] = ()  # of a run whose words are not all known yet: the trials that may have some
    media_sha256: str | None = None  # of its file alone, if it is one video, sound or image
    stamps: Mapping[Path, Stamp] = field(default_factory=dict)  # of its media before they were first read

    @property
    def needs_recognition(self) -> bool:
        return "text" in self.modalities and self.words is None

    @property
    def files(self) -> list[Path]:
        """The stimulus's files, and every transcript that may be used with them."""
        return [*self.source.paths, *(path for each in self.candidates for path in each.source.paths[1:])]

    def check_unchanged(self) -> None:
        """Raise if a file has changed since it was hashed, or the wrong features would be cached."""
        for path, stamp in self.stamps.items():
            if stamp_of(path) != stamp:
                raise TribeError(f"{path}: it changed while it was being read; run again")


@dataclass(frozen=True)
class Part:
    """A stimulus within a run. Times are in seconds."""

    onset: float
    duration: float
    stimulus: RawStimulus


def words_of_parts(parts: Iterable[Part]) -> tuple[Word, ...]:
    """Return the words that begin within their trials, at their times in the run."""
    words = (
        word._replace(start=round(part.onset + word.start, 9))
        for part in parts
        for word in part.stimulus.words or ()
        if word.start == 0 or (word.end > 0 and word.start < part.duration)
    )
    return tuple(sorted(words, key=lambda word: word.start))


def choose_modalities(
    name: object, has: Iterable[str], wanted: Iterable[str] | None, expected: Iterable[str], no_text: str
) -> tuple[str, ...]:
    """Return the `wanted` modalities that a stimulus has, or raise if there are none.

    Warn about any `expected` modality that it lacks. `no_text` says why it would have no text.
    """
    causes = {"text": no_text, "audio": "it has no sound track", "video": "it has no picture"}
    has, wanted = set(has), wanted or MODALITIES
    chosen = tuple(each for each in MODALITIES if each in has and each in wanted)
    missing = [each for each in (expected if chosen else wanted) if each not in has]
    reasons = " and ".join(dict.fromkeys(causes[each] for each in missing))
    problem = f"{reasons}, so there is no {' or '.join(missing)}"
    if not chosen:
        raise TribeError(f"{name}: {problem}; choose other modalities")
    if missing:
        warn(f"{name}: {problem}")
    return chosen


def modalities_of(*, text: object, audio: object, video: object) -> tuple[str, ...]:
    """Return the names of the arguments that are true."""
    has = {"text": text, "audio": audio, "video": video}
    return tuple(name for name in MODALITIES if has[name])
