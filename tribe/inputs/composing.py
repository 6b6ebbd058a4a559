"""Compose a run from the trials of a design. No media file is written, and no model is loaded."""

import hashlib
import json
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, cast

from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.features import check_duration
from tribe.core.progress import long_step
from tribe.core.text import name_as_text
from tribe.inputs import suffixes
from tribe.inputs.events.lengths import is_text_file
from tribe.inputs.events.trials import Design, Trial
from tribe.inputs.media.container import round_duration
from tribe.inputs.raw import NamedSource, Part, RawStimulus, choose_modalities, words_of_parts
from tribe.inputs.stimulus import language_code, open_media_file, open_text, open_text_file, with_text
from tribe.inputs.tracks.base import TIME_TOLERANCE
from tribe.inputs.tracks.composed import ComposedPicture, MixedSound, Played, Shown
from tribe.inputs.tracks.files import ImageFile, SoundFile, VideoFile
from tribe.inputs.transcripts.corrections import find_corrected
from tribe.inputs.transcripts.reading import FIXED_PACE_NOTE
from tribe_weights.config import MODALITIES

TAIL_SECONDS = 8  # of blank after the last trial, which keep its response clear of the run's biased end
WORDS_OF_TRIALS = "the trials"
_SHORTEST_PICTURE = 1 / 16  # seconds between two frames that the model sees
_ROUNDING = 0.005  # seconds; a video's length is rounded to 10 ms, so its end is only this exact


class ComposedRun(NamedTuple):
    """A run that is ready to be predicted."""

    stimulus: RawStimulus
    design: Design  # in which every trial that presents something has a duration


def compose_run(
    design: Design, modalities: list[str] | None = None, language: str | None = None, align: bool = True
) -> ComposedRun:
    """Open and check every trial's file, once each, and put the trials on one timeline."""
    language = None if language is None else language_code(language)
    open_file = cache(partial(_open_file, modalities=modalities, language=language, align=align))
    parts: dict[Trial, Part] = {}
    with prefix_errors(design), long_step("Checking the trials") as report:
        for count, trial in enumerate(design.trials):
            if trial.has_stimulus:
                with prefix_errors(f"row {trial.row}"):
                    parts[trial] = _open_trial(trial, open_file, align)
            report(count, len(design.trials))
        _check_pictures(parts)
        _check_transcripts(parts)
        parts = _without_doubled_words(parts)
        trials = tuple(
            replace(trial, duration=parts[trial].duration) if trial in parts else trial
            for trial in design.trials
        )
        duration = round_duration(check_duration(max(trial.end for trial in trials) + TAIL_SECONDS))
    _warn_about_lengths(design, parts)
    stimulus = _compose(design, list(parts.values()), duration, modalities)
    return ComposedRun(replace(stimulus, language=language), replace(design, trials=trials))


def _open_file(
    path: Path,
    duration: float | None,
    has_text: bool,
    modalities: list[str] | None,
    language: str | None,
    align: bool,
) -> RawStimulus:
    """Open a trial's file. If its row `has_text`, no transcript is looked for."""
    if is_text_file(path):
        return open_text_file(path, duration)
    if not suffixes.is_media(path):
        raise TribeError(f"{path}: this is not a video, sound, image or text; convert it")
    stimulus = open_media_file(
        path, modalities, None, duration, align, find_corrected([path]), seek_transcripts=not has_text
    )
    return replace(stimulus, language=language)


def _open_trial(
    trial: Trial, open_file: Callable[[Path, float | None, bool], RawStimulus], align: bool
) -> Part:
    name = f"row {trial.row}"
    if not trial.file:
        stimulus = open_text(name, trial.text or "", trial.duration)
        return Part(trial.onset, stimulus.duration if trial.duration is None else trial.duration, stimulus)
    if trial.duration == 0:
        raise TribeError(
            f"its duration is 0, so {trial.file.name} would not be presented; give its seconds, "
            "or n/a for the whole of a video, sound or text"
        )
    is_image = suffixes.is_image(trial.file)
    if is_image and trial.duration is None:
        raise TribeError(f"{trial.file}: an image has no length of its own; give the trial a duration")
    stretches = is_image or is_text_file(trial.file)
    stimulus = open_file(trial.file, trial.duration if stretches else None, bool(trial.text))
    duration = trial.duration or stimulus.duration
    if trial.text:
        seconds = min(duration, stimulus.duration) if stimulus.sound else duration
        stimulus = with_text(stimulus, name, trial.text, seconds, align)
    return Part(trial.onset, duration, stimulus)


def _check_pictures(parts: dict[Trial, Part]) -> None:
    """Raise if two pictures would be shown at once."""
    shown = [(trial, part) for trial, part in parts.items() if part.stimulus.picture]
    for (first, part), (second, _) in pairwise(shown):
        end = part.onset + part.duration
        if second.onset < end - _ROUNDING - TIME_TOLERANCE or second.onset == first.onset:
            raise TribeError(
                f"rows {first.row} and {second.row} show two pictures at once: {first.stim_file} lasts until "
                f"{end:g} s, and {second.stim_file} begins at {second.onset:g} s; shorten or move one"
            )


def _check_transcripts(parts: dict[Trial, Part]) -> None:
    """Raise if the rows look like the words of one recording. Each row would play it from its start."""
    first_rows: dict[Path | None, Trial] = {}
    for trial in (trial for trial, part in parts.items() if trial.text and part.stimulus.sound):
        if (first := first_rows.setdefault(trial.file, trial)).text != trial.text:
            raise TribeError(
                f"rows {first.row} and {trial.row} give different words for {trial.stim_file}, which each "
                "row plays from its start. If the table times the words of that file, predict the file and "
                "give the table as --words; for the words alone, delete the column stim_file"
            )


def _without_doubled_words(parts: dict[Trial, Part]) -> dict[Trial, Part]:
    """Take rows of words that lie within a sound as its transcript, or each word would be there twice."""
    onsets = [trial.onset for trial in parts if not trial.file]  # in rising order
    changed = {}
    for trial, part in parts.items():
        n_within = bisect_left(onsets, part.onset + part.duration) - bisect_left(onsets, part.onset)
        if part.stimulus.sound and not trial.text and n_within > 1:
            modalities = tuple(name for name in part.stimulus.modalities if name != "text")
            changed[trial] = replace(part, stimulus=replace(part.stimulus, modalities=modalities))
    return parts | changed


def _warn_about_lengths(design: Design, parts: dict[Trial, Part]) -> None:
    rows_by_problem: dict[str, list[int]] = {}
    for trial, part in parts.items():
        stimulus, problem = part.stimulus, None
        if stimulus.picture and part.duration < _SHORTEST_PICTURE:
            problem = "the model sees 16 frames a second, so it may miss a picture as brief as this"
        elif stimulus.picture and part.duration > stimulus.duration + 1:
            problem = "the video is shorter than its trial, so its last frame stays on"
        if problem:
            rows_by_problem.setdefault(problem, []).append(trial.row)
    for problem, (row, *others) in rows_by_problem.items():
        warn(f"{design}: row {row}{f' and {len(others):,} more' if others else ''}: {problem}")


def _compose(design: Design, parts: list[Part], duration: float, wanted: list[str] | None) -> RawStimulus:
    shown = [
        Shown(part.onset, part.duration, cast(VideoFile | ImageFile, part.stimulus.picture))
        for part in parts
        if part.stimulus.picture
    ]
    played = [
        Played(part.onset, part.duration, cast(SoundFile, part.stimulus.sound))
        for part in parts
        if part.stimulus.sound
    ]
    worded = [part for part in parts if "text" in part.stimulus.modalities]
    is_pending = any(part.stimulus.needs_recognition for part in worded)
    words = None if is_pending else words_of_parts(worded)
    has = {"text": is_pending or words, "audio": played, "video": shown}
    modalities = choose_modalities(
        design, filter(has.get, MODALITIES), wanted, wanted or (), "no trial has words"
    )
    table = [design.path] if design.path and design.path.is_file() else []
    files = dict.fromkeys([*table, *(path for part in parts for path in part.stimulus.files)])
    timeline = [(part.onset, part.duration, _hashes_of(part.stimulus)) for part in parts]
    name = name_as_text(design.path.absolute().name) if design.path else str(design)
    is_paced = any((part.stimulus.words_from or "").endswith(FIXED_PACE_NOTE) for part in worded)
    return RawStimulus(
        str(design),
        NamedSource(tuple(files), _hash([duration, timeline]), name),
        duration,
        modalities,
        picture=ComposedPicture(shown) if shown else None,
        sound=MixedSound(played, duration) if played else None,
        words=words,
        words_from=f"{WORDS_OF_TRIALS}, with plain text {FIXED_PACE_NOTE}" if is_paced else WORDS_OF_TRIALS,
        parts=tuple(worded) if is_pending else (),
        stamps={path: stamp for part in parts for path, stamp in part.stimulus.stamps.items()},
    )


def _hashes_of(stimulus: RawStimulus) -> list[str]:
    return [stimulus.source.sha256, *(each.source.sha256 for each in stimulus.candidates)]


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()
