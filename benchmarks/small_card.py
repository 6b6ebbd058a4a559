"""Predict three minutes of video with speech, on a GPU whose memory is capped at 8 GB.

The cap is on PyTorch's allocator, and leaves room for the CUDA context. The peak memory covers three inputs:
the video (360p, with a transcript), a short excerpt that goes through a Whisper of the default model's size,
and a text of 1,060 words. Only the video is timed.
"""

from __future__ import annotations

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

import tribe
from figures import Figure, format_time, time_call
from films import read_speech, write_film
from stand_ins import Bench, prose
from tribe.core.errors import collect_warnings

SECONDS, CARD_BYTES = 180, 8e9


def measure(bench: Bench) -> list[Figure]:
    """Measure in a new process, whose CUDA context holds nothing from the other sections."""
    _ = bench.text, bench.audio, bench.video, bench.speech  # saved here, without the cap
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure_here, bench, total - free).result()


def measure_here(bench: Bench, bytes_of_others: int) -> list[Figure]:
    """Measure time and peak memory. Other processes hold `bytes_of_others` on the card."""
    speech = read_speech()
    film = write_film(bench.scratch / "talk.mp4", SECONDS, 360, speech)
    models = {"text_model": bench.text, "audio_model": bench.audio, "video_model": bench.video}
    model = tribe.load("untrained", cache=False, speech_model=bench.speech, **models)  # type: ignore[arg-type]
    excerpt = write_film(bench.scratch / "excerpt.mp4", 7, 360, speech)
    excerpt.with_suffix(".tsv").unlink()

    (essay := bench.scratch / "essay.txt").write_text(" ".join(prose(1060)))  # needs the largest batches

    def bytes_outside_allocator() -> int:
        free, total = torch.cuda.mem_get_info()
        return total - free - bytes_of_others - torch.cuda.memory_reserved()

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    margin = 4e8  # for the kernels that are still to be loaded
    torch.cuda.set_per_process_memory_fraction(
        (CARD_BYTES - bytes_outside_allocator() - margin) / torch.cuda.mem_get_info()[1]
    )
    try:
        with collect_warnings([], quietly=True):
            model.predict(excerpt)
            seconds = time_call(lambda: model.predict(film).save(bench.scratch / "talk.nii.gz"))
            model.predict(essay)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    peak_gigabytes = (torch.cuda.max_memory_reserved() + bytes_outside_allocator()) / 1e9
    return [
        Figure("3 minutes of 360p, with 8 GB of GPU memory", format_time(seconds)),
        Figure("peak GPU memory", f"{peak_gigabytes:.1f} GB"),
    ]
