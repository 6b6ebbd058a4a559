"""Time the whole command for a short clip: with a transcript, with speech recognition, and on first use."""

from __future__ import annotations

import os
import statistics
import tempfile
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import stimuli
from agreement import check_against_earlier
from checkouts import PYTHON
from command import Command, backbone_options, time_commands
from figures import Figure, compare_with_earlier, format_time, time_call
from loaded_model import load_model
from processes import run_process
from stand_ins import HEARD, Bench
from stimuli import ALL_MODALITIES, CLIP_SECONDS

_TASK = f"{CLIP_SECONDS} s of 720p"


@cache
def commands(bench: Bench) -> list[Command]:
    """Return each checkout's command for the clip with its transcript."""
    facts = CLIP_SECONDS, ALL_MODALITIES, stimuli.count_words(CLIP_SECONDS)
    options = backbone_options(bench.backbones)
    return [Command(bench, each, _TASK, stimuli.clip(bench), *facts, options) for each in bench.checkouts]


@cache
def speech_commands(bench: Bench) -> list[Command]:
    """Return this checkout's commands for the clip with its transcript, and without it."""
    clip = stimuli.clip_without_transcript(bench)
    facts = CLIP_SECONDS, ALL_MODALITIES, len(HEARD.split())
    options = backbone_options(bench.backbones | {"speech": bench.speech})
    return [commands(bench)[0], Command(bench, bench.this, "with speech recognition", clip, *facts, options)]


def measure(bench: Bench) -> Iterator[Figure]:
    """Time the clip with its transcript, and then its floor.

    The floor is the time of `bare_start.py` plus that of a prediction with the models loaded. A command that
    loads one model while it runs another can come in below it.
    """
    seconds, *earlier = time_commands(commands(bench), bench.rounds)
    yield compare_with_earlier(f"{_TASK} with a transcript, the whole command", seconds, earlier)

    files = [path for folder in bench.backbones.values() for path in folder.glob("*.safetensors")]
    script = Path(__file__).with_name("bare_start.py")
    run_bare = partial(run_process, *PYTHON, script, bench.device, *files, env=bench.this.environment)
    start = statistics.median(time_call(run_bare) for _ in range(bench.rounds))
    with load_model(bench, bench.this, bench.backbones) as model:
        predict = partial(model.predict, stimuli.clip(bench), CLIP_SECONDS, ALL_MODALITIES)
        predict()
        work = statistics.median(bench.this.time_warm("models loaded", predict) for _ in range(bench.rounds))
    gigabytes = sum(path.stat().st_size for path in files) / 1e9
    floor = (
        f"floor: {format_time(start + work)} = {format_time(start)} to start torch and read "
        f"{gigabytes:.1f} GB + {format_time(work)} with the models loaded"
    )
    yield Figure(
        "the same against its floor", format_time(seconds), floor, "", f"{seconds / (start + work):.2f}"
    )
    check_against_earlier([command.folder / "brain.nii.gz" for command in commands(bench)])


def measure_speech(bench: Bench) -> Iterator[Figure]:
    """Time the clip without its transcript. The seeded Whisper writes as many words as the transcript has."""
    plain, seconds = time_commands(speech_commands(bench), bench.rounds)
    yield Figure(
        f"{_TASK} with speech recognition, the whole command",
        format_time(seconds),
        f"with a transcript: {format_time(plain)}",
        f"{seconds / plain - 1:+.0%}",
    )


def measure_first_run(bench: Bench) -> Iterator[Figure]:
    """Time one run with an empty Triton cache. The files and the bytecode are cached."""
    command = commands(bench)[0]
    (warm,) = time_commands([command], bench.rounds)
    os.sync()
    first = command.run(TRITON_CACHE_DIR=(empty := tempfile.mkdtemp(dir=bench.scratch)))
    later = f"later runs: {format_time(warm)}"
    yield Figure(f"{_TASK}, the very first run", format_time(first), later, f"{first - warm:.3g} s more")
    if not any(Path(empty).rglob("*.cubin")) or "Compiling" not in command.messages:
        raise SystemExit(f"expected the first run to compile kernels and to say so:\n{command.messages}")
