"""A command's inputs: opened before any model loads, then taken one by one."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from tribe.arrays import reading
from tribe.cli import console
from tribe.errors import TribeError
from tribe.features import Features
from tribe.prediction import Progress
from tribe.stimuli import as_features, kinds, opened

if TYPE_CHECKING:
    from tribe.stimuli.raw import RawStimulus

_STAGES = {"speech": "Recognising speech", "text": "Reading", "audio": "Listening", "video": "Watching"}


def stage(name: str) -> AbstractContextManager[Progress]:
    return console.progress(_STAGES[name])


@dataclass(frozen=True)
class Inputs:
    names: list[str]
    items: list[Features | RawStimulus | Path | TribeError]  # a batch's feature files are read in their turn
    files: list[Path]  # all that no output may replace

    @classmethod
    def open(
        cls,
        paths: list[Path],
        separate: dict[str, Path],
        modalities: list[str] | None,
        words: Path | None,
        language: str | None,
        duration: float | None,
    ) -> Inputs:
        """`separate` has one stimulus's file for each modality, if `paths` are those."""
        if separate or len(paths) == 1:
            given = opened(
                separate or paths[0], modalities, words=words, language=language, duration=duration
            )
            return cls(
                [", ".join(map(str, paths))], [given], list(given.source.paths) if given.source else paths
            )
        if words:
            raise TribeError("--words is for one input; for several, put each transcript beside its file")
        if duration is not None and not any(path.suffix.lower() in kinds.IMAGE for path in paths):
            raise TribeError("--duration is for still images, and no input is one; leave it out")
        for path in paths:  # a mistyped name stops a batch before it starts
            if not os.path.isfile(path):  # noqa: PTH113 (never raises)
                with reading(path):
                    pass

        def open_one(path: Path) -> Features | RawStimulus | Path | TribeError:
            shown = duration if path.suffix.lower() in kinds.IMAGE else None
            try:
                return (
                    opened(path, modalities, language=language, duration=shown)
                    if kinds.is_raw(path)
                    else path
                )
            except TribeError as error:
                return error

        inputs = cls(list(map(str, paths)), list(map(open_one, paths)), list(paths))
        inputs.files.extend(path for stimulus in inputs._raw for path in stimulus.source.paths[1:])
        return inputs

    @property
    def _raw(self) -> list[RawStimulus]:
        return [item for item in self.items if not isinstance(item, Features | Path | TribeError)]

    @property
    def modalities(self) -> list[str]:
        """Those that need a backbone."""
        return list(dict.fromkeys(name for stimulus in self._raw for name in stimulus.modalities))

    @property
    def needs_recognition(self) -> bool:
        return any(stimulus.needs_recognition for stimulus in self._raw)

    def each(
        self,
        work: Callable[[int, Features | RawStimulus], dict[str, Any]],
        *,
        device: str,
        as_json: bool,
        debug: bool,
    ) -> None:
        """One of several inputs may fail without stopping the rest; the exit status is then 1."""
        results = []
        for index, (name, item) in enumerate(zip(self.names, self.items, strict=True)):
            try:
                if isinstance(item, TribeError):
                    raise item
                result = work(index, as_features(item) if isinstance(item, Path) else item)
            except TribeError as error:
                if len(self.items) == 1:
                    raise
                if debug:
                    traceback.print_exc()
                console.error(str(error))
                result = {"error": str(error)}
            results.append({"input": name, **result})
        if as_json:
            console.print_json({"device": device, "results": results})
        if failed := sum("error" in result for result in results):
            console.error(f"{failed} of {len(results)} inputs failed")
            raise typer.Exit(1)
