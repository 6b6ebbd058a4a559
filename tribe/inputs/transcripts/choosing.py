"""Choose the words of a sound from its possible transcripts and its recognised speech."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tribe.core.errors import TribeError, warn
from tribe.core.files import Source
from tribe.core.words import Word
from tribe.inputs.transcripts.matching import match_to_speech
from tribe.inputs.transcripts.reading import Transcript

ALIGNED_NOTE = "aligned to the speech"
_SAME_TIME = 0.15  # seconds; two Whisper models agree on a word's onset better than this

Origin = Literal["given", "beside", "corrected"]  # by --words, beside the sound, or saved by `extract`


@dataclass(frozen=True)
class Candidate:
    """A transcript that must be compared with the speech before it is used."""

    transcript: Transcript
    source: Source  # the sound together with this transcript
    origin: Origin


@dataclass(frozen=True)
class Choice:
    """The transcript that was chosen, with its words as they are to be used."""

    source: Source
    words: tuple[Word, ...]
    words_from: str
    matches_speech: bool


def choose_transcript(
    candidates: Sequence[Candidate], heard: Sequence[Word], duration: float, name: str
) -> Choice | None:
    """Return the candidate that agrees best with the `heard` words, or None if those should be used.

    `name` is that of the sound, for messages.
    """
    if not candidates:
        return None
    if candidates[0].origin == "corrected":
        return _check_corrected(candidates[0], heard, duration) or choose_transcript(
            candidates[1:], heard, duration, name
        )
    matches = [match_to_speech(candidate.transcript.spans, heard) for candidate in candidates]
    match, best = max(zip(matches, candidates, strict=True), key=lambda pair: pair[0].share)
    transcript, sound = best.transcript, Path(name).name
    label = transcript.path or transcript
    if match.is_same_speech:
        if match.n_left_out > max(5, len(heard) / 10):
            warn(
                f"{label}: it leaves out about {match.n_left_out} of the {len(heard)} words that "
                f"were recognised in {sound}; to use all of those instead, "
                + ("move it away" if transcript.path else "delete it")
            )
        words = words_within(transcript, duration, aligned=match.words)
        return Choice(best.source, words, f"{transcript}, {ALIGNED_NOTE}", True)
    # Subtitles of a song or of a silent film have no speech to disagree with.
    if best.origin == "given" or (not heard and transcript.by_phrase):
        reason = f"it does not match the speech of {sound}" if heard else f"{sound} has no recognised speech"
        warn(f"{label}: {reason}, so each phrase's time is shared out among its words")
        return Choice(best.source, words_within(transcript, duration), str(transcript), False)
    warn(
        f"{transcript.path}: it does not match the speech of {sound}, so the recognised words are used "
        f"instead ({match.share:.0%} of the words agree); to use it anyway, name it with --words"
    )
    return None


def _check_corrected(candidate: Candidate, heard: Sequence[Word], duration: float) -> Choice | None:
    """Raise unless a table of corrected words fits the speech. Return None if it corrects nothing."""
    transcript = candidate.transcript
    match = match_to_speech(transcript.spans, heard)
    if not match.is_same_speech or abs(match.offset) > _SAME_TIME:
        raise TribeError(
            f"{transcript.path}: its words or times are not those of {candidate.source.paths[0].name}, so it "
            "may belong to an earlier recording; move it away, or use it anyway with --words"
        )
    words = words_within(transcript, duration)
    return None if words == tuple(heard) else Choice(candidate.source, words, str(transcript), True)


def words_within(
    transcript: Transcript, duration: float, aligned: tuple[Word, ...] | None = None
) -> tuple[Word, ...]:
    """Return the words that start before the stimulus ends, and warn about any outside it.

    Words from before the stimulus starts are kept, as context for the later ones. `aligned` are the
    transcript's words with better times.
    """
    own_words, name = transcript.words(), transcript.path or "words"
    words = aligned or own_words
    inside = [word for word in words if (word.end > 0 or word.start == 0) and word.start < duration]
    if words and not inside:
        raise TribeError(f"{name}: no word falls within the stimulus; give seconds from its start")
    if outside := len(words) - len(inside):
        warn(f"{name}: {outside} of its {len(words)} words fall outside the stimulus, and get no features")
    return tuple(word for word in words if word.start < duration)
