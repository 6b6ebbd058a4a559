"""The extractor turns a stimulus into Features, using the backbones and the cache.

Each modality has a job, which knows the stimulus and the cache, and an encoder, which knows the model. A
job's `operations` estimates the work that the cache does not cover, and its `run` does that work.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, warn, weights_errors
from tribe.core.features import Features
from tribe.core.options import ExtractOptions
from tribe.core.progress import Progress
from tribe.engine.extractors.audio import job as audio
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.catalogue import Catalogue
from tribe.engine.extractors.estimates import announce_wait
from tribe.engine.extractors.pool import BackbonePool
from tribe.engine.extractors.preloading import Need
from tribe.engine.extractors.speech.transcribing import Transcription
from tribe.engine.extractors.text.job import TextJob, language_model_need
from tribe.engine.extractors.video import job as video
from tribe.engine.extractors.video.skipping import FAST_SHARE
from tribe.engine.isolation import isolated
from tribe.engine.runtime import Runtime
from tribe.inputs.raw import RawStimulus
from tribe_weights.config import MODALITIES

# A GPU encodes the video while the sound is being decoded. Other devices leave the video until last, so that
# an error in another modality does not show only after hours.
STAGE_ORDERS = {"cuda": ("video", "text", "audio")}


class Extracted(NamedTuple):
    features: Features
    word_vectors: Array | None  # (words, groups, width), of which the text features are sums


class Extractor:
    """An extractor keeps its backbones loaded between stimuli. Only one thread may use it at a time."""

    def __init__(self, catalogue: Catalogue, runtime: Runtime, cache: Cache) -> None:
        self.catalogue, self.device = catalogue, str(runtime.device)
        self._pool, self._cache = BackbonePool(runtime), cache
        self._has_suggested_fast = False

    def extract(self, stimulus: RawStimulus, options: ExtractOptions, progress: Progress) -> Features:
        """Return the features of a stimulus. If it has no transcript, recognise its speech first."""
        return self.extract_with_vectors(stimulus, options, progress, lambda: None).features

    def extract_with_vectors(
        self,
        stimulus: RawStimulus,
        options: ExtractOptions,
        progress: Progress,
        meanwhile: Callable[[], object],
    ) -> Extracted:
        """Return what `extract` does, and the words' vectors.

        `meanwhile` prepares what follows. It may be called on another thread, while backbones are loaded.
        """
        with isolated(self._pool.runtime.device), ExitStack() as threads:
            return self._extract(stimulus, options, progress, meanwhile, threads)

    def announce_total_wait(self, lengths: Iterable[tuple[float, Iterable[str]]], fast: bool) -> None:
        """Warn if stimuli with these (seconds, modalities) will take long together.

        Text is left out of the estimate, because the words are not known yet.
        """
        costs = {"audio": audio.estimate_operations, "video": video.estimate_operations}
        operations = [
            (name, costs[name](self.catalogue.find(name), seconds))
            for seconds, modalities in lengths
            for name in modalities
            if name in costs and name in self.catalogue.recipes
        ]
        exact_total = sum(count for _, count in operations)
        fast_total = sum(count * (FAST_SHARE if name == "video" else 1) for name, count in operations)
        self._announce_wait(
            fast_total if fast else exact_total, fast_total, "all stimuli together, unless they are cached"
        )

    def _extract(
        self,
        stimulus: RawStimulus,
        options: ExtractOptions,
        progress: Progress,
        meanwhile: Callable[[], object],
        threads: ExitStack,
    ) -> Extracted:
        modalities, runtime = self._usable_modalities(stimulus), self._pool.runtime
        self.catalogue.check(modalities, stimulus.needs_recognition)
        speech, order = None, STAGE_ORDERS.get(runtime.device.type, MODALITIES)
        with weights_errors():
            if "text" in modalities and stimulus.words is None:
                speech = Transcription(stimulus, self.catalogue.find("speech"), self._pool, self._cache)
            if speech and not speech.operations:  # cached words show whether the language model is needed
                stimulus, speech = speech.run(progress), None
            jobs = {name: self._make_job(name, stimulus, options) for name in order if name in modalities}
            self._announce([*jobs.values(), speech], stimulus)
            needs = self._needs(speech, jobs)
            self.catalogue.download(needs)
        if not threads.enter_context(self._pool.preloading(list(needs.values()), meanwhile)):
            # Only loading shows a broken language model, and that should not wait for the video.
            jobs = dict(sorted(jobs.items(), key=lambda item: item[0] != "text"))
        for name in jobs.keys() - {"text"}:
            jobs[name].start_decoding(threads)

        def report(stage: str, done: int, total: int) -> None:
            """Pass progress on. A failure in the background should not wait for the running stage to end."""
            self._pool.check_preloading()
            if "audio" in jobs:
                jobs["audio"].waves.check()
            progress(stage, done, total)

        if speech:
            progress("speech", 0, 0)
            stimulus = speech.run(report)
            with weights_errors():
                jobs["text"] = self._make_job("text", stimulus, options)
            self._announce([jobs["text"]], stimulus)
        if "text" in jobs:
            _check_words(stimulus, is_only_modality=len(jobs) == 1)

        arrays = {}
        extractors = {"words": stimulus.words_from} if stimulus.words and stimulus.words_from else {}
        jobs = {name: job for name, job in jobs.items() if job}
        for name, job in jobs.items():
            progress(name, 0, 0)
            arrays[name] = job.run(report)
            precision = runtime.video_precision if name == "video" else runtime.precision
            extractors[name] = f"{self.catalogue.find(name)} in {precision}"
        is_moving = stimulus.picture and not stimulus.picture.is_still
        features = Features(
            **arrays,
            duration=stimulus.duration,
            words=stimulus.words if "text" in arrays else None,
            extractors=extractors,
            source=stimulus.source,
            recipes={
                name: self.catalogue.recipes[name].describe(self.catalogue.find(name).depth)
                for name in arrays
            },
            video_tiling=options.tiling if "video" in arrays and is_moving else None,
            fast_error={
                name: job.error for name, job in jobs.items() if getattr(job, "error", None) is not None
            }
            if options.fast
            else None,
            media_sha256=stimulus.media_sha256,
            framing=options.framing if "video" in arrays else None,
        )
        return Extracted(features, jobs["text"].vectors if "text" in jobs else None)

    def _usable_modalities(self, stimulus: RawStimulus) -> list[str]:
        """Return the stimulus's modalities that the weights were trained on, and warn about the others."""
        trained = [name for name in MODALITIES if name in self.catalogue.recipes]
        unused = " and ".join(name for name in stimulus.modalities if name not in trained)
        if not (usable := [name for name in trained if name in stimulus.modalities]):
            raise TribeError(
                f"{stimulus.name}: these weights read {' and '.join(trained)}, not {unused}; "
                "use other weights"
            )
        if unused:
            warn(f"{stimulus.name}: these weights were trained without {unused}, so it is not used")
        return usable

    def _make_job(self, modality: str, stimulus: RawStimulus, options: ExtractOptions) -> Any:
        """Return the job for one modality, or None for text without any words."""
        shared = self.catalogue.find(modality), self.catalogue.groups(modality), self._pool, self._cache
        if modality == "text":
            words = stimulus.words
            return TextJob(words, stimulus.duration, options.fast, *shared) if words else None
        return (
            audio.AudioJob(stimulus, *shared)
            if modality == "audio"
            else video.VideoJob(stimulus, options, *shared)
        )

    def _needs(self, speech: Transcription | None, jobs: dict[str, Any]) -> dict[str, Need]:
        """Return the backbones whose results the cache lacks, by role and in the order in which they run."""
        needs = {"speech": speech.need} if speech else {}
        for name, job in jobs.items():
            if job and job.operations:
                needs[name] = job.need
            elif name == "text" and speech:  # its job has to wait for the words
                needs[name] = language_model_need(self.catalogue.find(name), self.catalogue.groups(name))
        return needs

    def _announce(self, jobs: Iterable[Any], stimulus: RawStimulus) -> None:
        counts = [(job.operations, getattr(job, "fast_operations", job.operations)) for job in jobs if job]
        self._announce_wait(
            sum(count for count, _ in counts), sum(count for _, count in counts), stimulus.name
        )

    def _announce_wait(self, operations: float, fast_operations: float, subject: object) -> None:
        suggested = None if self._has_suggested_fast else fast_operations
        self._has_suggested_fast |= announce_wait(operations, self._pool.runtime, subject, suggested)


def _check_words(stimulus: RawStimulus, is_only_modality: bool) -> None:
    """Warn if there are no words, or they are not English. Raise if that leaves nothing to extract."""
    words, language = stimulus.words, stimulus.language
    if not words and is_only_modality:
        raise TribeError(
            f"{stimulus.name}: no words were recognised, so there is no text; choose other modalities"
        )
    if not words:
        warn(f"{stimulus.name}: no words were recognised, so there is no text")
    elif language not in (None, "en"):
        warn(
            f"{stimulus.name}: the language is {language}, not English, and the model was trained on English"
        )
