"""Find the words of a stimulus that has sound: recognise its speech, and compare any transcripts with it."""

from dataclasses import replace
from typing import cast

from tribe.core.progress import Progress, ignore_progress
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.pool import BackbonePool
from tribe.engine.extractors.preloading import Need
from tribe.engine.extractors.speech.job import SpeechJob
from tribe.engine.extractors.speech.whisper import Recogniser
from tribe.inputs.raw import RawStimulus, words_of_parts
from tribe.inputs.tracks.base import SoundTrack
from tribe.inputs.transcripts.choosing import choose_transcript
from tribe_weights.backbones import Backbone


class Transcription:
    """The speech jobs of one stimulus. A run has one for each distinct sound, and never hears their mix."""

    def __init__(self, stimulus: RawStimulus, backbone: Backbone, pool: BackbonePool, cache: Cache) -> None:
        self._stimulus, self._model = stimulus, str(backbone)
        spoken = [part.stimulus for part in stimulus.parts] or [stimulus]
        distinct = {_sound_of(each): each for each in spoken if each.needs_recognition}
        self._jobs = {key: SpeechJob(each, backbone, pool, cache) for key, each in distinct.items()}
        self.need = Need(backbone, Recogniser)
        self.operations = sum(job.operations for job in self._jobs.values())

    def run(self, progress: Progress) -> RawStimulus:
        """Return the stimulus with its words."""
        if not (run := self._stimulus).parts:
            return self._with_words(run, progress)
        for count, job in enumerate(self._jobs.values(), 1):
            job.run(progress if len(self._jobs) == 1 else ignore_progress)
            progress("speech", count, len(self._jobs))
        pending = {
            part.stimulus.source: part.stimulus for part in run.parts if part.stimulus.needs_recognition
        }
        done = {source: self._with_words(each, ignore_progress) for source, each in pending.items()}
        parts = [replace(part, stimulus=done.get(part.stimulus.source, part.stimulus)) for part in run.parts]
        languages = (each.language for each in done.values() if each.words and each.language != "en")
        return replace(
            run,
            words=words_of_parts(parts),
            words_from=f"{run.words_from}, heard by {self._model}",
            language=next(filter(None, languages), run.language),
            parts=(),
        )

    def _with_words(self, stimulus: RawStimulus, progress: Progress) -> RawStimulus:
        """Return a stimulus with its words, which are Whisper's unless one of its transcripts is chosen."""
        job = self._jobs[_sound_of(stimulus)]
        words, language = job.run(progress)
        if choice := choose_transcript(stimulus.candidates, words, stimulus.duration, stimulus.name):
            return replace(
                stimulus,
                source=choice.source,
                words=choice.words,
                words_from=choice.words_from,
                language=language if choice.matches_speech else stimulus.language,
            )
        job.warn_about_lost_speech()
        return replace(stimulus, words=words, words_from=self._model, language=language)


def _sound_of(stimulus: RawStimulus) -> str:
    return cast(SoundTrack, stimulus.sound).key[0]
