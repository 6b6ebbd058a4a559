"""Make a design from a folder that has a subfolder for each condition."""

import math
import random
from numbers import Integral
from pathlib import Path

from tribe.core.arrays import MAX_HOURS
from tribe.core.errors import TribeError, prefix_errors, warn
from tribe.core.text import name_as_text
from tribe.inputs import suffixes
from tribe.inputs.discovery import Discovery
from tribe.inputs.events.lengths import own_length
from tribe.inputs.events.reading import is_events_table, parse_condition
from tribe.inputs.events.trials import Design, Trial

FIRST_ONSET = 16  # seconds of blank, which keep the trials clear of the run's biased start
IMAGE_SECONDS, IMAGE_PERIOD = 1.0, 8  # the protocol of the TRIBE v2 paper
PAUSE_SECONDS = 8  # after a video, sound or text


def design_from_folder(folder: Path, seed: int = 0) -> Design:
    """Present every stimulus once, in a random order that depends only on the seed and the files' names."""
    if not isinstance(seed, Integral) or seed < 0:
        raise TribeError(f"the seed is {seed!r}; give a whole number from 0")
    files = _stimuli_below(folder)
    # Unlike `shuffle`, `random` is promised to give the same numbers in every version of Python.
    generator = random.Random(int(seed))
    files.sort(key=lambda _: generator.random())
    trials, onset = [], FIRST_ONSET
    for row, file in enumerate(files, start=2):  # as in the saved table, below its header
        name, is_image = file.relative_to(folder), suffixes.is_image(file)
        with prefix_errors(folder / name.parts[0]):
            condition = parse_condition(name_as_text(name.parts[0]))
        duration = IMAGE_SECONDS if is_image else own_length(file)
        trials.append(
            Trial(row, float(onset), duration, condition, file, None, name_as_text(name.as_posix()))
        )
        # Whole seconds give every trial the same position among the time points.
        onset += IMAGE_PERIOD if is_image else math.ceil(round(duration, 3)) + PAUSE_SECONDS
        if onset > MAX_HOURS * 3600:
            raise TribeError(f"{folder}: its run would last over {MAX_HOURS} hours, the limit; split it")
    return Design(tuple(trials), folder)


def _stimuli_below(folder: Path) -> list[Path]:
    """Return the stimuli in the subfolders, in order of name. Transcripts beside media are not stimuli."""
    discovery, files, loose = Discovery(include_features=False), list[Path](), list[Path]()
    for found in discovery.stimuli([folder]):
        if found.error:
            raise TribeError(found.error)
        if not is_events_table(found.path):
            (loose if found.path.parent == folder else files).append(found.path)
    if not files:
        raise TribeError(
            f"{folder}: it has no subfolder with images, videos, sounds or texts; "
            "put each condition's stimuli in a subfolder, or name an events table"
        )
    if loose:
        warn(f"{folder}: skipping {len(loose)} outside the conditions' subfolders, such as {loose[0].name}")
    if discovery.skipped:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in discovery.skipped.most_common(5))
        warn(f"{folder}: skipping files that are not stimuli: {kinds}")
    return sorted(files, key=lambda file: [name_as_text(part) for part in file.parts])
