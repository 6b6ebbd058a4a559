"""Transcripts and plain text -> timed words. The format is told by the content."""

from __future__ import annotations

import json
import os
import re
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tribe.arrays import reading
from tribe.errors import TribeError, warn
from tribe.formats.sidecar import is_ours
from tribe.stimuli import kinds
from tribe.stimuli.transcripts.spans import NotATranscriptError, Span
from tribe.stimuli.transcripts.subtitles import TIMING, read_subtitles
from tribe.stimuli.transcripts.tables import read_table
from tribe.stimuli.transcripts.whisper_json import read_json
from tribe.words import Word, checked_words

WORDS_PER_MINUTE = 150  # for plain text: the pace of an audiobook
_MAX_BYTES = 2**28


@dataclass(frozen=True)
class Transcript:
    path: Path | None
    spans: list[Span]
    plain: bool = False  # timed by us, at a fixed pace

    def __str__(self) -> str:
        name = self.path.name if self.path else "the caller"
        return f"{name}, timed at {WORDS_PER_MINUTE} words a minute" if self.plain else name

    @property
    def by_phrase(self) -> bool:
        counts = [len(span.pieces) for span in self.spans if span.pieces]
        return sum(counts) > 1.5 * len(counts)

    def words(self) -> tuple[Word, ...]:
        """In order of time. What had to be guessed or left out gets a warning."""
        # Phrases stay whole when two overlap, as when two people speak.
        spans = sorted(self.spans, key=lambda span: span.start or 0)
        words = tuple(word for span in spans for word in span.words())
        where = f"{self.path}: " if self.path else ""
        if untimed := [piece for span in spans if span.start is None for piece in span.pieces]:
            if not words:
                raise TribeError(
                    f"{where}none of its words has a time; align them, or save them as plain text"
                )
            warn(f"{where}leaving out words without a time, {len(untimed)} in all: {reprlib.repr(untimed)}")
        if self.by_phrase:
            warn(f"{where}only phrases are timed, so each phrase's time is shared out among its words")
        return words


def from_triples(words: Iterable[Any]) -> Transcript:
    return Transcript(None, [Span(*word) for word in checked_words(words)])


def read_transcript(path: Path) -> Transcript:
    with reading(path) as file:
        content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise NotATranscriptError("this is too large to be a transcript")
        return parse_transcript(content, path)


def parse_transcript(content: bytes, path: Path) -> Transcript:
    text, suffix = _decoded(content), path.suffix.lower()
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or (suffix == ".json" and text.lstrip().startswith(("{", "["))):
        return Transcript(path, read_json(text))
    if TIMING.search(text) or text.lstrip().startswith("WEBVTT"):
        return Transcript(path, read_subtitles(text))
    try:
        return Transcript(path, read_table(text))
    except NotATranscriptError as error:
        if suffix in (".srt", ".vtt"):
            raise TribeError("it has no cue with times such as 00:00:01,000 --> 00:00:02,500") from error
        if suffix == ".json":
            raise TribeError("not valid JSON; save it again") from error
        if suffix not in kinds.PLAIN_TEXT:
            raise
    if re.search(r"^(.*\t)?\d+[.,]\d+[\t;]\d+[.,]\d+\b", text[:10_000], re.MULTILINE):
        raise TribeError("this looks like a table of times; give it a header with text, start and duration")
    pace = 60 / WORDS_PER_MINUTE
    pieces = Span(text, None).pieces
    spans = [Span(piece, round(i * pace, 9), pace).check() for i, piece in enumerate(pieces)]
    return Transcript(path, spans, plain=True)


def transcript_beside(media: Path) -> Transcript | None:
    """Of those with the media's stem, the first that times single words, else the first."""
    names = [media.with_suffix(form) for suffix in kinds.TIMED_WORDS for form in (suffix, suffix.upper())]
    found, others = [], []
    for path in names:
        if os.path.isfile(path) and not is_ours(path):  # noqa: PTH113 (never raises)
            try:
                found.append(read_transcript(path))
            except TribeError as error:
                if not isinstance(error.__cause__, NotATranscriptError):
                    raise
                others.append(str(error))
            if found and not found[-1].by_phrase:
                return found[-1]
    if others and not found:
        warn(f"passing over {others[0]}")
    return found[0] if found else None


def _decoded(content: bytes) -> str:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise TribeError("this is not UTF-8 or UTF-16 text; save it as UTF-8") from error
    if "\0" in text:
        raise TribeError("this is not a text file, or it is damaged; save it as UTF-8")
    return re.sub(r"\r+\n|\r", "\n", text).replace("\N{BYTE ORDER MARK}", "")
