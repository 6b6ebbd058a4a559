"""What a `predict` or `extract` command was asked to do."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tribe.core.files import as_path
from tribe.core.heads import FittedHead, HeadFile
from tribe.core.options import PredictOptions
from tribe.core.spaces import CORTEX, SUBCORTEX, WHOLE_BRAIN, Space
from tribe.engine.loading import LoadOptions
from tribe.inputs.opening import ReadOptions
from tribe.inputs.ownership import holds_features
from tribe.outputs.names import files_of, with_ablations
from tribe.outputs.options import SaveOptions


@dataclass(frozen=True)
class Request:
    """All options of one command. It holds no model, so it can be sent to other processes."""

    command: str  # predict or extract
    loading: LoadOptions
    reading: ReadOptions
    predicting: PredictOptions = field(default_factory=PredictOptions)
    saving: SaveOptions = field(default_factory=SaveOptions)
    bids: bool = False
    adds_npz: bool = False  # True if folders get a .npz by default, because no format was asked for
    named_files: tuple[Path, ...] = ()  # the files that were given to -o

    @property
    def predicts(self) -> bool:
        return self.command == "predict"

    @property
    def possible_spaces(self) -> tuple[Space, ...]:
        """The parts of the brain that may be predicted. Only the weights can tell which."""
        return (WHOLE_BRAIN,) if self.loading.subcortical_weights else (CORTEX, SUBCORTEX)

    def for_other_processes(self) -> "Request":
        """Return a small copy that means the same in another working directory."""
        words, subject = self.reading.words, self.predicting.subject
        if isinstance(words, os.PathLike):
            words = as_path(words).absolute()
        if isinstance(subject, FittedHead) and subject.file:
            subject = HeadFile(subject.file, subject.sha256)
        return replace(
            self,
            loading=self.loading.with_absolute_paths(),
            reading=replace(self.reading, words=words),
            predicting=self.predicting._replace(subject=subject),
        )

    def is_default_npz(self, output: Path) -> bool:
        return self.adds_npz and output.suffix == ".npz" and output not in self.named_files

    def saving_for(self, output: Path) -> SaveOptions:
        """Return the options for one output. The default `.npz` is not resampled, despite --tr."""
        return replace(self.saving, tr=None) if self.is_default_npz(output) else self.saving

    def should_write(self, output: Path, stimulus: Path) -> bool:
        """Return False for a default `.npz` that would replace a feature file."""
        if not (self.is_default_npz(output) and os.path.isfile(output)):
            return True
        return not holds_features(output) and os.path.realpath(stimulus) != os.path.realpath(output)

    def with_ablations(self, paths: Sequence[Path]) -> list[Path]:
        """Return one stimulus's outputs, followed by those that `--ablate` may add."""
        return with_ablations(paths) if self.predicting.ablate else list(paths)

    def files_of(self, path: Path) -> list[Path]:
        """Return every file that may be written for one output."""
        return files_of(self.with_ablations([path])) if self.predicts else [path]
