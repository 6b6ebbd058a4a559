"""The options that say where stimuli come from, and how several are read."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from tribe.cli import flags
from tribe.core.errors import TribeError
from tribe.core.files import as_path

if TYPE_CHECKING:
    from tribe.inputs.discovery import InputFiles
    from tribe.inputs.opening import ReadOptions

Stimuli = Annotated[
    Path | None,
    flags.option(
        flags.INPUT,
        "FOLDER",
        "Where the stim_file of an events table is looked up.",
        "the table's folder, then the data set's stimuli/",
    ),
]


@dataclass
class SourceFlags:
    """Where stimuli come from, besides INPUT."""

    text: Annotated[
        list[str] | None, flags.option(flags.INPUT, "TEXT", "Instead of INPUT: a sentence, in quotes.")
    ] = None
    stimuli: Stimuli = None

    def add_to(self, reading: "ReadOptions") -> "ReadOptions":
        return replace(reading, stimuli=as_path(self.stimuli) if self.stimuli else None)

    def given_text(self, has_other_input: bool) -> "InputFiles | None":
        """Return the stimulus of `--text`, or None if the option was not used."""
        from tribe.inputs.discovery import InputFiles

        if not self.text:
            return None
        if has_other_input or len(self.text) > 1:
            raise TribeError(
                "--text is the whole stimulus, so give it once and without other inputs; "
                "for the words of a video or sound, use --words"
            )
        return InputFiles(Path("text"), (), text=self.text[0])


@dataclass
class StimulusFlags:
    """How the stimuli of a comparison or a study are read, and whose brain is predicted."""

    modalities: flags.Modalities = None
    language: flags.Language = None
    duration: flags.Duration = None
    no_align: flags.NoAlign = False
    stimuli: Stimuli = None
    subject: flags.SubjectFlag = None
    subcortical_weights: flags.SubcorticalWeights = None

    def read_options(self) -> "ReadOptions":
        from tribe.inputs.opening import ReadOptions

        modalities = flags.parse_modality_flags(self.modalities)
        return ReadOptions(modalities, None, self.language, self.duration, not self.no_align, self.stimuli)
