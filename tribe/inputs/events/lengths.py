"""Find how long a trial's file lasts by itself."""

from dataclasses import replace
from functools import cache
from pathlib import Path

from tribe.core.errors import TribeError, collect_warnings, prefix_errors
from tribe.inputs import suffixes
from tribe.inputs.events.trials import Design, Trial
from tribe.inputs.transcripts.reading import read_transcript


def is_text_file(path: Path) -> bool:
    return path.suffix.lower() in (*suffixes.PLAIN_TEXT, *suffixes.TIMED_WORDS)


def own_length(path: Path) -> float:
    """Return the seconds that a video, sound or text lasts."""
    if suffixes.is_image(path):
        raise TribeError(f"{path}: an image has no length of its own; give the trial a duration")
    if not is_text_file(path):
        from tribe.inputs.media.checks import open_media

        return open_media(path, ("video", "audio"))[1]
    with collect_warnings([], quietly=True):  # they are given when the text is presented
        words = read_transcript(path).words()
    if not words:
        raise TribeError(f"{path}: there are no words in it")
    return max(0.5, round(max(word.end for word in words), 9))


def with_durations(design: Design) -> Design:
    """Give each trial that has a file but no duration the length of that file."""
    length_of = cache(own_length)

    def complete(trial: Trial) -> Trial:
        if trial.duration is not None or not trial.file:
            return trial
        with prefix_errors(f"{design}: row {trial.row}"):
            return replace(trial, duration=length_of(trial.file))

    return replace(design, trials=tuple(map(complete, design.trials)))
