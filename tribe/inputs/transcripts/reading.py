"""Read a transcript with the module for its format."""

import json
import re
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.files import open_input
from tribe.core.text import name_as_text
from tribe.core.words import MAX_WORDS, Word, check_count, check_words, count_words
from tribe.inputs import suffixes
from tribe.inputs.ownership import is_written_by_tribe
from tribe.inputs.transcripts.cleaning import clean
from tribe.inputs.transcripts.drafts import Draft
from tribe.inputs.transcripts.plain_text import WORDS_PER_MINUTE, read_plain_text
from tribe.inputs.transcripts.spans import NotATranscriptError, Span, are_phrases
from tribe.inputs.transcripts.subtitles import TIMING, read_subtitles
from tribe.inputs.transcripts.tables import read_table
from tribe.inputs.transcripts.textgrid import TEXTGRID_OPENINGS, read_textgrid
from tribe.inputs.transcripts.whisper_json import read_json

FIXED_PACE_NOTE = f"timed at {WORDS_PER_MINUTE} words a minute"
MAX_MEGABYTES = 256  # a table may have an embedding beside each word
MAX_TEXT_MEGABYTES = 16  # for plain text and subtitles; a long novel has 3 MB
MAX_LINES = 5_000_000  # a TextGrid or indented JSON has several for each word
_LATEST_FIRST_WORD = 58 * 60  # seconds; a timecode starts up to two minutes before the hour


@dataclass(frozen=True)
class Transcript:
    """Timed text, and where it came from."""

    path: Path | None  # None for words that were passed in from Python
    spans: list[Span]
    is_plain_text: bool = False  # whether the text had no times, and was timed at a fixed pace
    was_repaired: bool = (
        False  # whether version 0.1.0 got other words or times, so that its results are wrong
    )
    label: str = "the caller"  # where it came from, if not from a file

    def __str__(self) -> str:
        name = name_as_text(self.path.name) if self.path else self.label
        return f"{name}, {FIXED_PACE_NOTE}" if self.is_plain_text else name

    @property
    def by_phrase(self) -> bool:
        """Whether the times are mostly those of phrases, rather than of single words."""
        return are_phrases(self.spans)

    def words(self) -> tuple[Word, ...]:
        """Return the words in order of time. Warn about any that are left out."""
        # Sort spans rather than words, so that the phrases of two people who speak at once are not mixed.
        spans = sorted(self.spans, key=lambda span: span.start or 0)
        words = tuple(word for span in spans for word in span.words())
        prefix = f"{self.path}: " if self.path else ""
        if untimed := [text for span in spans if span.start is None for text in span.word_texts]:
            if not words:
                raise TribeError(
                    f"{prefix}none of its words has a time; align them, or save them as plain text"
                )
            warn(f"{prefix}leaving out words without a time, {len(untimed)} in all: {reprlib.repr(untimed)}")
        return words

    def check_start(self) -> None:
        """Raise if the times seem to count from an editor's timecode, which starts at one hour or at ten."""
        starts = (span.start for span in self.spans if span.start is not None and span.word_texts)
        if (first := min(starts, default=0)) >= _LATEST_FIRST_WORD:
            raise TribeError(
                f"{self.path}: the first word comes at {first:,.0f} s, as in an editor's timecode; "
                "export it again with times that start at 00:00:00"
            )


def from_triples(words: Iterable[Any]) -> Transcript:
    """Make a transcript from (text, start, duration) triples. The words are not cleaned."""
    with prefix_errors("words"):
        items = list(islice(words, MAX_WORDS + 1)) if isinstance(words, Iterable) else [words]
        check_count(len(items))
    spans = [Span(*word) for word in check_words(items)]
    with prefix_errors("words"):
        check_count(sum(count_words(span.text) for span in spans))
        return Transcript(None, [span.check() for span in spans])


def from_text(text: str, duration: float | None, label: str) -> Transcript:
    """Make a transcript from text without times. It is one phrase of this duration, or else plain text."""
    check_count(count_words(text))
    spans = read_plain_text(text) if duration is None else [Span(text, 0.0, duration).check()]
    if not any(span.word_texts for span in spans):
        raise TribeError(f"there are no words in the text {reprlib.repr(text)}")
    return Transcript(None, spans, is_plain_text=duration is None, label=label)


def from_data_frame(table: Any) -> Transcript:
    """Read a pandas DataFrame as the same table would be read from a file."""
    with prefix_errors("words"):
        check_count(len(table), "rows")
        content = table.to_csv(sep="\t", index=False, na_rep="n/a").encode(errors="surrogatepass")
        return replace(parse_transcript(content, Path("words.tsv")), path=None)


def read_transcript(path: Path) -> Transcript:
    """Read a transcript in any format, or plain text."""
    with open_input(path) as file:
        if is_written_by_tribe(path):
            raise NotATranscriptError("this is one of tribe's outputs, not a transcript")
        is_text = path.suffix.lower() in (*suffixes.PLAIN_TEXT, *suffixes.SUBTITLES)
        limit = MAX_TEXT_MEGABYTES if is_text else MAX_MEGABYTES
        if path.stat().st_size > limit * 2**20:
            raise NotATranscriptError(
                f"it is over {limit} MB, the limit for a transcript of this format; split it into parts"
            )
        return parse_transcript(file.read(), path)


def parse_transcript(content: bytes, path: Path) -> Transcript:
    """Decode, parse and clean a file's content. The file at `path` is not opened."""
    if content.count(b"\n") > MAX_LINES:
        raise NotATranscriptError(
            f"it has over {MAX_LINES:,} lines, the limit for a transcript; split it into parts"
        )
    try:
        # Bytes that are not UTF-8 matter only inside a word, where `Span.check` refuses them.
        text = content.decode(json.detect_encoding(content), "surrogateescape")
    except UnicodeDecodeError as error:
        raise TribeError("this is not UTF-8 or UTF-16 text, or it is cut off; save it as UTF-8") from error
    del content  # a large file is not held three times over
    text = text.replace("\r\r\n", "\n")  # Python's csv module writes this on Windows
    text = text.replace("\r\n", "\n")
    text = text.replace("\r", "\n").replace("\N{BYTE ORDER MARK}", "")
    draft = _read_timed_format(text, path.suffix.lower())
    if "\0" in text:
        raise TribeError("this is not a text file, or it is damaged; save it as UTF-8")
    if draft is None:
        return Transcript(path, read_plain_text(text), is_plain_text=True)
    spans, was_repaired = clean(draft)
    return Transcript(path, spans, was_repaired=was_repaired)


def _read_timed_format(text: str, suffix: str) -> Draft | None:
    """Choose the format by the content, or else by the suffix. Return None for plain text."""
    opening = text.lstrip()[:100]
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or (suffix == ".json" and opening.startswith(("{", "["))):
        return read_json(text)
    if suffix == ".textgrid" or opening.startswith(TEXTGRID_OPENINGS):
        return read_textgrid(text)
    if opening.startswith("WEBVTT") or ("-->" in text and TIMING.search(text)):
        return read_subtitles(text)
    if suffix in suffixes.UNREAD_SUBTITLES or opening.startswith("[Script Info]"):
        raise TribeError(
            "these are ASS subtitles, which tribe does not read; convert them with `ffmpeg -i in.ass out.srt`"
        )
    # Plain text without a digit has no times, even if one of its lines looks like a table's header.
    if suffix in suffixes.PLAIN_TEXT and not re.search(r"\d", text):
        return None
    try:
        return read_table(text)
    except NotATranscriptError as error:
        if suffix in suffixes.SUBTITLES:
            raise TribeError("it has no cue with times such as 00:00:01,000 --> 00:00:02,500") from error
        if suffix == ".json":
            return read_json(text)  # raises an error that suits a JSON file
        if suffix not in suffixes.PLAIN_TEXT:
            raise
    return None
