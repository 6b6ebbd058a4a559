"""From `-o` and `--format` to the files of each input, and writing them."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tribe import formats
from tribe.cli import console
from tribe.errors import TribeError, about
from tribe.formats import nifti
from tribe.options import check_choice
from tribe.prediction import Prediction
from tribe.staging import as_path, check_writable, write_together

MASK_NAME = "cortex_mask.nii.gz"
LARGE_BYTES = 2e9  # in memory, from which a viewer may struggle


@dataclass(frozen=True)
class Destinations:
    files: list[list[Path]]  # for each input
    masks: list[Path]  # one for each folder that gets volumes, until they are written

    @classmethod
    def plan(cls, outputs: list[str], suffixes: list[str] | None, named_after: list[Path]) -> Destinations:
        known = [kind.suffix[1:] for kind in formats.FORMATS]
        return cls(*plan_files(outputs, suffixes, named_after, known, formats.format_of))

    def check(self, inputs: list[Path]) -> None:
        formats.check_destinations((path for paths in self.files for path in paths), tuple(inputs))
        for mask in self.masks:
            check_writable(mask, inputs)

    def check_fit(self, n_vertices: int) -> None:
        for path in self.files[0]:
            if formats.format_of(path).is_volume:
                with about(path):
                    nifti.check_vertices(n_vertices)

    def write(self, index: int, prediction: Prediction) -> dict[str, Any]:
        """Save input `index`'s prediction, say so, and return its summary."""
        paths, n_rows = self.files[index], len(prediction.data)
        in_memory = n_rows * nifti.VOLUME_BYTES
        if in_memory > LARGE_BYTES and any(formats.format_of(path).is_volume for path in paths):
            console.warning(
                f"a program that loads all {n_rows:,} volumes will need {in_memory / 1e9:.1f} GB of memory"
            )
        with console.progress(f"Writing {paths[0].name}") as progress:
            written = prediction.save(*paths, progress=progress)
        write_together(dict.fromkeys(self.masks, nifti.write_mask))
        self.masks.clear()

        made = prediction.provenance
        rows = f"{n_rows} row{'s' * (n_rows != 1)}, TR {prediction.repetition_time:g} s"
        console.say(f"Wrote {', '.join(map(str, written))} ({rows})")
        if made.caveat:
            console.warning(f"{made.caveat}: these numbers say nothing about a brain")
        return {
            "outputs": list(map(str, written)),
            "rows": n_rows,
            "vertices": prediction.data.shape[1],
            "repetition_time": prediction.repetition_time,
            **vars(made),
        }


def plan_files(
    outputs: list[str],
    suffixes: list[str] | None,
    named_after: list[Path],
    known: list[str],
    check_name: Callable[[Path], object],
) -> tuple[list[list[Path]], list[Path]]:
    """Each input's files, and the masks. A folder mirrors `named_after`, by default as `known[0]`."""
    folders = [as_path(output) for output in outputs if _is_folder(output)]
    named = [as_path(output) for output in outputs if not _is_folder(output)]
    for path in named:
        check_name(path)
        if len(named_after) > 1:
            raise TribeError(f"{path} is one file, and there are {len(named_after)} inputs; name a folder")
    if suffixes and not folders:
        raise TribeError("--format applies to an output folder; a file's format comes from its suffix")
    kinds = [kind.strip().lstrip(".").lower() for given in suffixes or known[:1] for kind in given.split(",")]
    for kind in kinds:
        check_choice("format", kind, known)

    files = [
        list(dict.fromkeys([*named, *(folder / f"{stem}.{kind}" for folder in folders for kind in kinds)]))
        for stem in _stems(named_after)
    ]
    masks = [folder / MASK_NAME for folder in folders if {"nii", "nii.gz"} & set(kinds)]
    # Some disks ignore letter case.
    uses = Counter(str(path).casefold() for paths in (*files, set(masks)) for path in paths)
    for path in (path for paths in files for path in paths):
        if uses[str(path).casefold()] > 1:
            raise TribeError(f"{path} would be written twice; give each input and output a name of its own")
    return files, masks


def _is_folder(output: str) -> bool:
    if output in ("", "-"):
        raise TribeError(
            f"-o {output!r} names no file; give a file or a folder, since nothing goes to stdout"
        )
    path = as_path(output)
    return output.endswith(("/", os.sep)) or os.path.isdir(path) or "." not in path.name  # noqa: PTH112 (never raises)


def _stems(inputs: list[Path]) -> list[str]:
    """Each input's path below the folder that they share. Those with one stem keep their extension."""
    absolute = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 (a link keeps its name)
    root = os.path.commonpath([path.parent for path in absolute])
    names = [path.relative_to(root) for path in absolute]
    stems = [str(name.parent / name.stem) for name in names]
    uses = Counter(stem.casefold() for stem in stems)
    return [
        stem if uses[stem.casefold()] == 1 else str(name) for stem, name in zip(stems, names, strict=True)
    ]
