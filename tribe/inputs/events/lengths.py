"""Find how long a trial's file lasts by itself."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tribe.core.errors import TribeError, collect_warnings, prefix_errors
from tribe.inputs import suffixes
from tribe.inputs.events.trials import Design, Trial
from tribe.inputs.transcripts.reading import Transcript, from_text, read_transcript


def is_text_file(path: Path) -> bool:
    return path.suffix.lower() in (*suffixes.PLAIN_TEXT, *suffixes.TIMED_WORDS)


def own_length(path: Path) -> float:
    """Return the seconds that a video, sound or text lasts."""
    if suffixes.is_image(path):
        raise TribeError(f"{path}: an image has no length of its own; give the trial a duration")
    if not is_text_file(path):
        from tribe.inputs.media.checks import open_media

        return open_media(path, ("video", "audio"))[1]
    transcript = read_transcript(path)
    with prefix_errors(path):
        return _length_of_words(transcript)


def with_durations(design: Design) -> Design:
    """Give each trial that has no duration the length of its file or its text."""
    length_of = cache(own_length)

    def complete(trial: Trial) -> Trial:
        if trial.duration is not None or not (trial.file or (trial.text and not trial.stim_file)):
            return trial
        with prefix_errors(f"{design}: row {trial.row}"):
            if trial.file:
                return replace(trial, duration=length_of(trial.file))
            return replace(trial, duration=_length_of_words(from_text(trial.text or "", None, "its text")))

    return replace(design, trials=tuple(map(complete, design.trials)))


def _length_of_words(transcript: Transcript) -> float:
    with collect_warnings([], quietly=True):  # they are given when the text is presented
        words = transcript.words()
    if not words:
        raise TribeError("there are no words in it")
    return max(0.5, round(max(word.end for word in words), 9))
