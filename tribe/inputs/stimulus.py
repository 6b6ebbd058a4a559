"""Open and check a stimulus file, and learn all that can be known about it without running a model."""

from __future__ import annotations

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from tribe.core.errors import TribeError, collect_warnings, warn
from tribe.core.files import Source, as_path, stamp_of
from tribe.core.words import Word, Words
from tribe.inputs import suffixes
from tribe.inputs.ownership import is_written_by_tribe
from tribe.inputs.raw import NamedSource, RawStimulus, choose_modalities, modalities_of
from tribe.inputs.transcripts import corrections
from tribe.inputs.transcripts import reading as transcripts
from tribe.inputs.transcripts.beside import times_single_words, transcripts_beside
from tribe.inputs.transcripts.choosing import Candidate, Origin, words_within
from tribe.inputs.transcripts.reading import Transcript
from tribe_weights.config import MODALITIES

_SHORTEST_TEXT = 0.5  # seconds, which is one step of the features


def open_raw_stimulus(
    path: Path,
    modalities: list[str] | None,
    words: Words | None,
    language: str | None,
    duration: float | None,
    align: bool,
    corrected: Path | None,
) -> RawStimulus:
    """Open a stimulus, and warn about each modality that one would expect but that it lacks.

    `corrected` is a table of recognised words that the user may have corrected.
    """
    suffix = path.suffix.lower()
    _check_not_an_output(path)
    language = None if language is None else language_code(language)
    if duration is not None and not suffixes.is_image(path):
        raise TribeError(f"{path}: --duration is for a still image, and this file is not one; leave it out")
    if suffix in (*suffixes.TIMED_WORDS, *suffixes.PLAIN_TEXT):
        if words is not None:
            raise TribeError(f"{path} holds the words itself; leave out --words")
        stimulus = open_text_file(path)
    else:
        stimulus = open_media_file(path, modalities, words, duration, align, corrected)
    has_transcript = stimulus.words is not None
    usually_has_sound = suffix in suffixes.VIDEO and suffix != ".gif"
    expected = modalities or (MODALITIES if usually_has_sound else ["text"] if has_transcript else [])
    no_text = "its transcript has no words" if has_transcript else "it has no sound track"
    chosen = choose_modalities(path, stimulus.modalities, modalities, expected, no_text)
    return replace(stimulus, modalities=chosen, language=language)


def language_code(language: str) -> str:
    """Return Whisper's code for a language, given a code or an English name."""
    if (name := str(language).strip().lower()) in ("en", "english"):
        return "en"
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    if (code := TO_LANGUAGE_CODE.get(name, name)) not in LANGUAGES:
        raise TribeError(f"language {language!r} is unknown; give a code or a name, such as en or French")
    return str(code)


def open_media_file(
    path: Path,
    modalities: list[str] | None,
    words: Words | None,
    duration: float | None,
    align: bool,
    corrected: Path | None,
    *,
    seek_transcripts: bool = True,
) -> RawStimulus:
    """Open a video, sound or image, together with its transcript if it has one.

    The result lists all modalities that the file has, but only those in `modalities` have been checked.
    """
    from tribe.inputs.media.checks import check_image, check_media
    from tribe.inputs.tracks.files import ImageFile, SoundFile, VideoFile

    _check_not_an_output(path)
    stamp, wanted = stamp_of(path), modalities or MODALITIES
    if words is not None and "text" not in wanted:
        raise TribeError(f"{path}: --words has no effect unless --modalities includes text")
    digest, stop, is_image = hashlib.sha256(), Event(), suffixes.is_image(path)
    with ThreadPoolExecutor(1) as thread:  # hashing takes as long as probing
        hashing = thread.submit(lambda: Source.of([path] if path.is_file() else [], digest, stop))
        try:
            if is_image:
                media, (size, duration) = None, check_image(path, duration)
            else:
                media, duration = check_media(path, wanted)
            source = hashing.result()
        finally:
            stop.set()
    transcript, candidates, file_sha256 = None, [], source.sha256
    has_sound = bool(media and media.sound)
    if "text" in wanted and seek_transcripts:
        transcript, to_compare = _find_transcripts(
            path, words, align and has_sound, corrected if has_sound else None, file_sha256
        )
        candidates = [
            Candidate(each, _source_with(path, each.path, digest), origin)
            for each, origin in to_compare
            if each.path
        ]
    for candidate in candidates[:1]:  # an editor's timecode is refused before any model runs
        with collect_warnings([], quietly=True):
            words_within(candidate.transcript, duration)
    timed_words = words_as_timed(transcript, duration) if transcript else None
    if transcript and transcript.path:
        source = _source_with(path, transcript.path, digest)
    elif transcript:  # words given in Python are part of the stimulus too
        digest.update(json.dumps(timed_words).encode())
        source = Source((path,), digest.hexdigest())
    video = VideoFile(media, file_sha256) if media and media.picture else None
    picture = ImageFile(path, file_sha256, size) if is_image else video
    return RawStimulus(
        str(path),
        source,
        duration,
        modalities_of(text=timed_words if transcript else has_sound, audio=has_sound, video=picture),
        picture,
        SoundFile(media, file_sha256) if media and has_sound else None,
        timed_words,
        str(transcript) if transcript else None,
        candidates=tuple(candidates),
        media_sha256=file_sha256,
        stamps={path: stamp},
    )


def open_text_file(path: Path, duration: float | None = None) -> RawStimulus:
    """Open a transcript that is the whole stimulus. Plain text is paced so that it lasts for `duration`."""
    transcript = transcripts.read_transcript(path)
    transcript.check_start()
    if not (words := words_as_timed(transcript, float("inf"))):
        raise TribeError(f"{path}: there are no words in it")
    length, words_from = length_of(words), str(transcript)
    if transcript.is_plain_text and duration and duration != length:
        step = duration / len(words)
        words = tuple(Word(word.text, round(i * step, 9), step) for i, word in enumerate(words))
        length, words_from = duration, str(replace(transcript, is_plain_text=False))
    return RawStimulus(str(path), Source.of([path]), length, ("text",), words=words, words_from=words_from)


def open_text(name: str, text: str, duration: float | None) -> RawStimulus:
    """Open text that has no file. It is spread over `duration`, or else timed as a plain text is."""
    transcript = transcripts.from_text(text, duration, name)
    words = transcript.words()
    source = NamedSource((), hashlib.sha256(json.dumps(words).encode()).hexdigest(), name)
    length = duration or length_of(words)
    return RawStimulus(name, source, length, ("text",), words=words, words_from=str(transcript))


def with_text(stimulus: RawStimulus, label: str, text: str, seconds: float, align: bool) -> RawStimulus:
    """Return a stimulus whose words are this text: aligned to its speech, or spread over `seconds`."""
    return with_transcript(stimulus, transcripts.from_text(text, seconds, label), seconds, align)


def with_transcript(
    stimulus: RawStimulus, transcript: Transcript, seconds: float, align: bool
) -> RawStimulus:
    """Return a stimulus with these words. Phrases are left to be aligned to its speech, if it has sound."""
    digest = hashlib.sha256(json.dumps([stimulus.source.sha256, transcript.spans]).encode())
    source = replace(stimulus.source, sha256=digest.hexdigest())
    stimulus = replace(
        stimulus, source=source, modalities=tuple(dict.fromkeys(("text", *stimulus.modalities)))
    )
    if align and stimulus.sound and transcript.by_phrase:
        with collect_warnings([], quietly=True):  # wrong times are refused before any model runs
            words_within(transcript, seconds)
        return replace(stimulus, words=None, candidates=(Candidate(transcript, source, "given"),))
    return replace(stimulus, words=words_within(transcript, seconds), words_from=str(transcript))


def length_of(words: tuple[Word, ...]) -> float:
    """Return the seconds of a stimulus that has only these words."""
    return max(_SHORTEST_TEXT, round(max(word.end for word in words), 9))


def _check_not_an_output(path: Path) -> None:
    if is_written_by_tribe(path):
        raise TribeError(f"{path}: this is one of tribe's outputs, not a stimulus; name the stimulus itself")


def _find_transcripts(
    path: Path, words: Words | None, align: bool, corrected: Path | None, file_sha256: str
) -> tuple[Transcript | None, list[tuple[Transcript, Origin]]]:
    """Return either a transcript to use as it is, or those to compare with the speech and their origins."""
    if words is not None:
        given = read_given(words)
        return (None, [(given, "given")]) if align and given.path and given.by_phrase else (given, [])
    beside = transcripts_beside(path)
    if beside and times_single_words(beside[0]):
        return beside[0], []
    to_compare: list[tuple[Transcript, Origin]] = []
    if corrected:
        table = transcripts.read_transcript(corrected)  # an emptied table says that nothing is spoken
        if not table.spans or corrections.belongs_to(corrected, file_sha256):
            return table, []
        to_compare.append((table, "corrected"))
    elif beside and not align:
        return beside[0], []
    to_compare += [(each, "beside") for each in beside if align]
    return None, to_compare


def read_given(words: Words) -> Transcript:
    """Read the `words` argument: a transcript's path, a DataFrame, or (text, start, duration) triples."""
    if hasattr(words, "to_csv"):
        return transcripts.from_data_frame(words)
    if not isinstance(words, str | os.PathLike):
        return transcripts.from_triples(words)
    transcript = transcripts.read_transcript(as_path(words))
    if transcript.is_plain_text:
        raise TribeError(
            f"{transcript.path}: its words have no times; give a timed transcript, "
            "or leave it out to have the speech recognised"
        )
    return transcript


def _source_with(path: Path, transcript: Path, digest: Any) -> Source:
    """Return the source of a file and its transcript. `digest` has hashed the file already."""
    return Source((path, transcript), Source.of([transcript], digest.copy()).sha256)


def words_as_timed(transcript: Transcript, duration: float) -> tuple[Word, ...]:
    """Return the words at the transcript's own times, with a warning if it times only phrases."""
    if transcript.by_phrase:
        prefix = f"{transcript.path}: " if transcript.path else ""
        warn(f"{prefix}only phrases are timed, so each phrase's time is shared out among its words")
    return words_within(transcript, duration)
