"""Open whatever a user gives as a stimulus: a path, a `Stimulus`, a DataFrame, or features."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Protocol, cast

from tribe.core.errors import TribeError, prefix_errors
from tribe.core.features import Features
from tribe.core.files import PathName, as_path
from tribe.core.words import Words
from tribe.inputs import suffixes
from tribe.inputs.discovery import Discovery, InputFiles
from tribe.inputs.events.reading import is_events_table, read_events, times_one_recording
from tribe.inputs.feature_files import features_from_mapping, read_feature_file
from tribe.inputs.in_memory.stimulus import Stimulus, open_in_memory
from tribe.inputs.modality_files import find_modality_files
from tribe.inputs.raw import RawStimulus
from tribe.inputs.stimulus import open_raw_stimulus
from tribe.inputs.transcripts.cells import normalise
from tribe.inputs.transcripts.corrections import check_not_outdated, find_corrected
from tribe.inputs.transcripts.reading import read_transcript


class DataFrame(Protocol):
    """A pandas DataFrame, described without importing pandas."""

    columns: Any
    to_csv: Any


StimulusLike = PathName | Stimulus | DataFrame | Features | Mapping[str, Any]
ListedStimulus = (
    InputFiles | Stimulus | DataFrame | Features | Mapping[str, Any]
)  # one of many, not yet opened
OpenStimulus = Features | RawStimulus

STIMULI_WITHOUT_EVENTS = "--stimuli is for an events table with a stim_file column, and no input is one"


@dataclass(frozen=True)
class ReadOptions:
    """How stimuli are to be read. The fields are arguments of `Model.extract`."""

    modalities: list[str] | None = None
    words: Words | None = None
    language: str | None = None
    duration: float | None = None
    align: bool = True
    stimuli: PathName | None = None

    def open_alone(self, stimulus: StimulusLike, outputs: Iterable[Path] = ()) -> OpenStimulus:
        """Open the only stimulus. An option that does not apply to it is an error.

        Corrected words are looked for beside its `outputs`, as well as beside the stimulus.
        """
        if _is_events(stimulus):
            from tribe.inputs.composing import compose_run

            self._refuse("an events table gives each trial's {option} itself; leave out --{option}")
            design = read_events(stimulus, self.stimuli)
            return compose_run(design, self.modalities, self.language, self.align).stimulus
        if self.stimuli is not None:
            raise TribeError(STIMULI_WITHOUT_EVENTS)
        if _is_data_frame(stimulus):
            stimulus = Stimulus(words=cast(Words, stimulus))
        if isinstance(stimulus, Stimulus):
            self._refuse("{option} has no effect on a Stimulus; give it to tribe.Stimulus instead")
            return open_in_memory(stimulus, self.modalities, self.language, self.align)
        return open_stimulus(
            stimulus,
            self.modalities,
            words=self.words,
            language=self.language,
            duration=self.duration,
            align=self.align,
            outputs=outputs,
        )

    def open_files(self, stimulus: InputFiles, outputs: Iterable[Path]) -> OpenStimulus:
        """Open the only stimulus of a command."""
        if stimulus.text is None:
            return self.open_alone(stimulus.arrays or stimulus.path, outputs)
        if self.words is not None:
            raise TribeError("--text holds the words itself; leave out --words")
        return replace(self, duration=None).open_alone(Stimulus(text=stimulus.text, duration=self.duration))

    def open_listed(self, stimulus: ListedStimulus) -> OpenStimulus:
        """Open one of many stimuli, with only the options that apply to its kind."""
        if not isinstance(stimulus, InputFiles):
            if isinstance(stimulus, Features | Mapping):
                return open_stimulus(stimulus)
            return replace(self, duration=None).open_alone(stimulus)
        if stimulus.error:
            raise TribeError(stimulus.error)
        if stimulus.is_events:
            return replace(self, duration=None).open_alone(stimulus.path)
        if stimulus.arrays or not suffixes.is_raw(stimulus.path):
            return open_stimulus(stimulus.arrays or stimulus.path, words=self.words)
        duration = self.duration if suffixes.is_image(stimulus.path) else None
        return open_stimulus(
            stimulus.path,
            self.modalities,
            words=self.words,
            language=self.language,
            duration=duration,
            align=self.align,
            outputs=stimulus.outputs,
        )

    def _refuse(self, message: str) -> None:
        """Raise if `words` or `duration` is set. Its name takes the place of `{option}` in the message."""
        for name in ("words", "duration"):
            if getattr(self, name) is not None:
                raise TribeError(message.format(option=name))


def _is_data_frame(stimulus: object) -> bool:
    return hasattr(stimulus, "columns") and hasattr(stimulus, "to_csv")


def _is_events(stimulus: Any) -> bool:
    """Return True for a table that has a `stim_file` column. Any other table is a transcript."""
    if isinstance(stimulus, str | os.PathLike):
        return is_events_table(as_path(stimulus))
    names = (normalise(str(name)) for name in stimulus.columns) if _is_data_frame(stimulus) else ()
    return "stimfile" in names and not times_one_recording(stimulus)


def list_stimuli(stimuli: StimulusLike | Iterable[StimulusLike]) -> Iterator[ListedStimulus]:
    """Yield the stimuli one by one, with each folder replaced by the stimuli in it."""
    is_one = (
        isinstance(stimuli, str | Mapping) or _is_data_frame(stimuli) or not isinstance(stimuli, Iterable)
    )
    for stimulus in cast("Iterable[StimulusLike]", [stimuli] if is_one else stimuli):
        if not isinstance(stimulus, str | os.PathLike):
            yield stimulus  # if it is no stimulus at all, opening it says so
        elif (first := next(found := Discovery().stimuli([stimulus]), None)) is None:
            yield InputFiles(Path(stimulus), (), error=f"{stimulus}: there is nothing to predict in it")
        else:
            yield from chain([first], found)


def open_stimulus(
    stimulus: StimulusLike,
    modalities: list[str] | None = None,
    *,
    words: Words | None = None,
    language: str | None = None,
    duration: float | None = None,
    align: bool = True,
    outputs: Iterable[Path] = (),
) -> OpenStimulus:
    """Return the stimulus's features if it is features already, and else a `RawStimulus`. Loads no model."""
    if isinstance(stimulus, str | os.PathLike) and suffixes.is_raw(as_path(stimulus)):
        corrected = find_corrected([*outputs, path := as_path(stimulus)])
        return open_raw_stimulus(path, modalities, words, language, duration, align, corrected)
    if (
        isinstance(stimulus, str | os.PathLike)
        and as_path(stimulus).suffix.lower() in suffixes.UNREAD_SUBTITLES
    ):
        read_transcript(as_path(stimulus))  # raises with the remedy
    features = as_features(stimulus)
    for name, value in {"words": words, "language": language, "duration": duration}.items():
        if value is not None:
            with prefix_errors(features.source):
                raise TribeError(f"these are features already, so --{name} has no effect; leave it out")
    return features


def require_raw(stimulus: OpenStimulus) -> RawStimulus:
    """Return the stimulus, or raise if it is features, from which nothing can be extracted."""
    if isinstance(stimulus, Features):
        with prefix_errors(stimulus.source):
            raise TribeError("these are features already; predict from them as they are")
    return stimulus


def as_features(stimulus: StimulusLike) -> Features:
    """Read a feature file, a folder with a file for each modality, or a mapping of arrays or files."""
    if isinstance(stimulus, Features):
        return stimulus
    if isinstance(stimulus, str | os.PathLike):
        path = as_path(stimulus)
        if os.path.isdir(path):
            return _read_folder(path)
        check_not_outdated(features := read_feature_file(path), path)
        return features
    if isinstance(stimulus, Mapping):
        return features_from_mapping(stimulus)
    raise TribeError(
        f"a {type(stimulus).__name__} is not a stimulus; give a path, tribe.Stimulus, tribe.Features, "
        "or a mapping such as {'audio': array}"
    )


def _read_folder(folder: Path) -> Features:
    with prefix_errors(folder):
        if not (arrays := find_modality_files(sorted(folder.glob("*")))):
            raise TribeError(
                "this is a folder; for its stimuli, give a folder as -o, or use predict_many in Python"
            )
    return features_from_mapping(arrays)
