"""Turn `-o` and `--format` into file names."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tribe.analysis.findings import FindingFiles
from tribe.cli.flags import MapFlags
from tribe.core.errors import TribeError
from tribe.core.files import as_path
from tribe.core.options import check_choice
from tribe.core.spaces import Space
from tribe.outputs.checks import check_destinations
from tribe.outputs.formats import nifti
from tribe.outputs.names import files_of, name_in_folder
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import FORMATS, format_of

_NEED_A_FORMAT = (
    "grid",
    "dtype",
    "space",
    "clock",
    "tr",
    "vmax",
    "moment",
    "style",
    "views",
    "threshold",
    "title",
)


@dataclass(frozen=True)
class Outputs:
    """The files and folders that were given to `-o`."""

    files: list[Path]
    folders: list[Path]
    formats: list[str]  # the suffixes to write into each folder, without their first dot

    @classmethod
    def parse(
        cls,
        outputs: list[str],
        formats: list[str] | None,
        known_formats: Sequence[str] = tuple(file_format.suffix[1:] for file_format in FORMATS),
        check_name: Callable[[Path], object] = format_of,
    ) -> "Outputs":
        """Check the flags. Without `--format`, a folder gets the first of the `known_formats`."""
        folders = [as_path(output) for output in outputs if _is_folder(output)]
        files = [as_path(output) for output in outputs if not _is_folder(output)]
        for path in files:
            check_name(path)
        if formats and not folders:
            raise TribeError("--format applies to an output folder; a file's format comes from its suffix")
        chosen = [
            name.strip().lstrip(".").lower()
            for flag in formats or known_formats[:1]
            for name in flag.split(",")
        ]
        for name in chosen:
            check_choice("format", name, known_formats)
        return cls(files, list(dict.fromkeys(folders)), list(dict.fromkeys(chosen)))

    @classmethod
    def parse_folder(cls, output: str, formats: list[str] | None) -> "Outputs":
        """Check the flags of a command whose `-o` is always one folder."""
        return cls.parse([output if _is_folder(output) else f"{output}/"], formats)

    @property
    def mask_folders(self) -> list[Path]:
        """The folders that get volumes, and so also a mask."""
        return self.folders if {"nii", "nii.gz"} & set(self.formats) else []

    def save_options(self, flags: MapFlags, force: bool, also_writes: Sequence[Path] = ()) -> SaveOptions:
        """Check the flags that shape files. One that would change none of these outputs is an error."""
        given: dict[str, Any] = {name: None if value == [] else value for name, value in vars(flags).items()}
        options = SaveOptions.parse(**given, force=force)
        used = {name for path in (*self.paths_for("a"), *also_writes) for name in format_of(path).options}
        for name in sorted(options.non_default(_NEED_A_FORMAT).keys() - used):
            flag = ("like" if flags.like else "resolution") if name == "grid" else name
            suffixes = ", ".join(file_format.suffix for file_format in FORMATS if name in file_format.options)
            raise TribeError(f"--{flag} is for {suffixes}, and no output is such a file; leave it out")
        if options.with_mask and "grid" not in used:
            raise TribeError(
                "--with-mask is for .nii.gz and .nii, and no output is such a file; leave it out"
            )
        return options

    def paths_for(self, stem: str) -> list[Path]:
        """Return the named files, and a file with this stem for each folder and format."""
        in_folders = (
            folder / name_in_folder(stem, suffix) for folder in self.folders for suffix in self.formats
        )
        paths = list(dict.fromkeys([*self.files, *in_folders]))
        _check_distinct(paths)
        return paths

    def paths_for_input(self, path: Path) -> list[Path]:
        """Return the outputs of a single input."""
        return self.paths_for(path.absolute().name if os.path.isdir(path) else path.stem)

    def check_masks(self, path: Path, spaces: Sequence[Space], force: bool) -> None:
        """Raise unless the mask of any of these spaces can be written beside this input's volumes."""
        masks = [folder / nifti.mask_name(space) for folder in self.mask_folders for space in spaces]
        _check_distinct([*self.paths_for_input(path), *masks])
        check_destinations(masks, [path], force)

    def paths_for_finding(
        self, stem: str, map_names: Sequence[str], force: bool, inputs: Sequence[Path] = ()
    ) -> list[Path]:
        """Return the outputs of a contrast or score, after checking that each of its maps can be written."""
        if paths := self.paths_for(stem):
            check_destinations(
                files_of(FindingFiles.of(paths, map_names).paths), list(map(as_path, inputs)), force
            )
        return paths


def _check_distinct(paths: list[Path]) -> None:
    uses = Counter(str(path).casefold() for path in paths)  # some disks ignore letter case
    if repeated := [path for path in paths if uses[str(path).casefold()] > 1]:
        raise TribeError(f"{repeated[0]} would be written twice; give each output a name of its own")


def _is_folder(output: str) -> bool:
    if output in ("", "-"):
        raise TribeError(
            f"-o {output!r} names no file; give a file or a folder, since nothing goes to stdout"
        )
    path = as_path(output)
    return output.endswith(("/", os.sep)) or os.path.isdir(path) or "." not in path.name
