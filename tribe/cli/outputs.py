"""From `-o` and `--format` to files, and writing one stimulus's."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tribe import formats
from tribe.cli import console
from tribe.errors import TribeError
from tribe.formats import nifti
from tribe.options import check_choice
from tribe.prediction import Prediction
from tribe.staging import as_path, check_writable, write_together

LARGE_BYTES = 2e9  # in memory, from which a viewer may struggle


@dataclass(frozen=True)
class Outputs:
    named: list[Path]
    folders: list[Path]
    kinds: list[str]  # the suffixes to write into each folder

    @classmethod
    def parse(
        cls,
        outputs: list[str],
        suffixes: list[str] | None,
        known: list[str],
        check_name: Callable[[Path], object],
    ) -> Outputs:
        """A folder gets the first of the `known` formats by default."""
        folders = [as_path(output) for output in outputs if _is_folder(output)]
        named = [as_path(output) for output in outputs if not _is_folder(output)]
        for path in named:
            check_name(path)
        if suffixes and not folders:
            raise TribeError("--format applies to an output folder; a file's format comes from its suffix")
        kinds = [
            kind.strip().lstrip(".").lower() for given in suffixes or known[:1] for kind in given.split(",")
        ]
        for kind in kinds:
            check_choice("format", kind, known)
        return cls(named, list(dict.fromkeys(folders)), list(dict.fromkeys(kinds)))

    @classmethod
    def of_predictions(cls, outputs: list[str], suffixes: list[str] | None) -> Outputs:
        return cls.parse(outputs, suffixes, [kind.suffix[1:] for kind in formats.FORMATS], formats.format_of)

    def for_one(self, stimulus: Path) -> Destinations:
        stem = stimulus.absolute().name if os.path.isdir(stimulus) else stimulus.stem  # noqa: PTH112 (never raises)
        in_folders = (folder / f"{stem}.{kind}" for folder in self.folders for kind in self.kinds)
        files = list(dict.fromkeys([*self.named, *in_folders]))
        masks = [folder / formats.MASK_NAME for folder in self.folders if {"nii", "nii.gz"} & set(self.kinds)]
        uses = Counter(str(path).casefold() for path in (*files, *masks))  # some disks ignore letter case
        if twice := [path for path in files if uses[str(path).casefold()] > 1]:
            raise TribeError(f"{twice[0]} would be written twice; give each output a name of its own")
        return Destinations(files, masks)


@dataclass(frozen=True)
class Destinations:
    """One stimulus's files."""

    files: list[Path]
    masks: list[Path]  # one for each folder that gets a volume

    def check(self, inputs: Sequence[Path]) -> None:
        formats.check_destinations(self.files, tuple(inputs))
        for mask in self.masks:
            check_writable(mask, inputs)

    def write(self, prediction: Prediction) -> dict[str, Any]:
        """Save the prediction, say so, and return its summary."""
        paths, n_rows = self.files, len(prediction.data)
        in_memory = n_rows * nifti.VOLUME_BYTES
        if in_memory > LARGE_BYTES and any(formats.format_of(path).is_volume for path in paths):
            console.warning(
                f"a program that loads all {n_rows:,} volumes will need {in_memory / 1e9:.1f} GB of memory"
            )
        with console.progress(f"Writing {paths[0].name}") as progress:
            written = prediction.save(*paths, progress=progress)
        write_together(dict.fromkeys(self.masks, nifti.write_mask))

        rows = f"{n_rows} row{'s' * (n_rows != 1)}, TR {prediction.repetition_time:g} s"
        console.say(f"Wrote {', '.join(map(str, written))} ({rows})")
        if caveat := prediction.provenance.caveat:
            console.warning(f"{caveat}: these numbers say nothing about a brain")
        return {"outputs": list(map(str, written)), **prediction._summary()}


def _is_folder(output: str) -> bool:
    if output in ("", "-"):
        raise TribeError(
            f"-o {output!r} names no file; give a file or a folder, since nothing goes to stdout"
        )
    path = as_path(output)
    return output.endswith(("/", os.sep)) or os.path.isdir(path) or "." not in path.name  # noqa: PTH112 (never raises)
