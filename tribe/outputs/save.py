"""Decide which files a series becomes, and write them. The suffix of each path picks its format."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tribe.core.errors import TribeError
from tribe.core.files import Source
from tribe.core.marks import RECEIPT_FOLDER, npy_record_path
from tribe.core.progress import Progress, ignore_progress, long_step
from tribe.core.series import Series
from tribe.core.spaces import Space
from tribe.core.text import name_as_text
from tribe.core.writing import Writer, write_together
from tribe.inputs.ownership import is_own_header, is_written_by_tribe, output_folder_of
from tribe.outputs import names
from tribe.outputs.checks import check_destinations, check_formats, check_sizes, check_values
from tribe.outputs.context import Listing, WriteContext
from tribe.outputs.formats import arrays, nifti, sidecar, tables
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import Format, format_of, view_writer


def save_series(
    series: Series,
    paths: list[Path],
    options: SaveOptions,
    progress: Progress,
    mask_folders: Sequence[Path] = (),
) -> list[Path]:
    """Write all of the files or none, and return their paths. Each of `mask_folders` also gets a mask."""
    files = names.planned_files(paths, ablate=bool(series.ablations), with_mask=options.with_mask)
    check_destinations(files, inputs_of(series, files, options), options.force)
    writers = series_writers(series, paths, options, progress)
    write_result(writers | mask_writers(mask_folders, series.space, options), stale_ablations(series, paths))
    return visible_files(writers)


def write_result(writers: dict[Path, Writer], stale: Sequence[Path]) -> None:
    """Write a result's files and delete the `stale` ones of an earlier result, as one step."""
    write_together(writers, remove=[*stale, *map(npy_record_path, stale)])
    for file in (file for file in stale if not os.path.lexists(file)):
        logging.getLogger("tribe").info("Deleted %s, which belonged to an earlier result", file)


def inputs_of(series: Series, files: Sequence[Path], options: SaveOptions) -> list[Path]:
    """Return the files that not even `force` may replace.

    A loaded prediction knows only the names of its stimulus's files, so any file with such a name counts.
    """
    namesakes = [file for file in files if name_as_text(file.name) in series.provenance.stimulus_files]
    return [*series.inputs, *options.inputs, *(file for file in namesakes if not is_written_by_tribe(file))]


def series_writers(
    series: Series,
    paths: Sequence[Path],
    options: SaveOptions,
    progress: Progress = ignore_progress,
    listing: Listing | None = None,
    companions: Sequence[Path] = (),
) -> dict[Path, Writer]:
    """Return a writer for each path, and for the sidecars, masks and other files that come with it.

    `companions` are all outputs of the result, if it has more than these.
    """
    check_formats(paths, series.space, options)
    resample = cache(lambda: series.resample(options.tr or series.repetition_time))
    n_time_points = len(resample().data if options.tr else series.data)
    check_sizes(
        names.with_ablations(paths) if series.ablations else paths, n_time_points, series.space, options
    )
    writers: dict[Path, Writer] = {}
    for path in paths:
        file_format = format_of(path)
        content = resample() if options.resamples(file_format.options) and not series.is_map else series
        content = content.without_padding() if file_format.kind == "picture" else content
        for side, file in names.hemisphere_files(path).items():
            context = WriteContext(content, options, file.name, side, progress, listing, companions or paths)
            check_values(path, context)
            writers[file] = partial(_write, file_format, context)
        if file_format.is_volume:
            writers[names.sidecar_of(path)] = partial(sidecar.write, context)
        if file_format.is_volume and options.with_mask:
            writers[names.mask_of(path)] = partial(nifti.write_mask, series.space, options)
        if file_format.suffix == ".npy":
            writers[npy_record_path(path)] = partial(arrays.write_npy_record, content)
        if file_format.kind == "table" and not is_own_header("\t".join(tables.series_header(context))):
            writers[npy_record_path(path)] = partial(tables.write_series_record, context)
        if file_format.suffix in (".html", ".mp4") and not options.force:
            _check_stimulus_is_unchanged(series)
    if series.ablations:
        writers |= _ablation_writers(series, paths, replace(options, with_mask=False), progress)
    return writers


def visible_files(files: Iterable[Path]) -> list[Path]:
    """Return the files without tribe's hidden records."""
    return [file for file in files if file.parent.parent.name != RECEIPT_FOLDER]


def mask_writers(folders: Iterable[Path], space: Space, options: SaveOptions) -> dict[Path, Writer]:
    """Return a writer for each folder's mask of the voxels that its volumes fill."""
    masks = [folder / nifti.mask_name(space) for folder in folders]
    check_destinations(masks, options.inputs, options.force)
    return dict.fromkeys(masks, partial(nifti.write_mask, space, options))


def stale_ablations(series: Series, paths: Sequence[Path]) -> list[Path]:
    """Return the ablations of an earlier result with these names, which would be taken for the new one's."""
    # A loaded prediction has no `ablations`, but those beside its file are still its own.
    source = [path for path in series.inputs[:1] if path.suffix.lower() in (".npz", ".npy")]
    tags = [
        tag
        for modality, tag in names.ABLATION_TAGS.items()
        if modality not in series.ablations
        and not any(map(os.path.exists, names.add_tag_to_all(source, tag)))
    ]
    stale = stale_files((path for tag in tags for path in names.add_tag_to_all(paths, tag)), series.inputs)
    # The picture goes first, because a later run finds it only through the other files.
    if stale and len(tags) == len(names.ABLATION_TAGS):
        return [*stale_files(map(names.ablation_picture_of, paths), series.inputs), *stale]
    return stale


def stale_files(paths: Iterable[Path], inputs: Sequence[Path]) -> list[Path]:
    """Return the files of those outputs that tribe wrote as extras of another, so that they can be deleted.

    An output with a receipt of its own is a stimulus's result, whatever its name looks like, and stays.
    """
    protected = set(map(os.path.realpath, inputs))
    outputs = (path for path in paths if not output_folder_of(path))
    files = [file for file in names.files_of(outputs) if os.path.isfile(file)]
    # In a BIDS data set, every format has a sidecar.
    files += [
        names.sidecar_of(file) for file in files if file.name.startswith("sub-") and file.suffix != ".json"
    ]
    unprotected = (file for file in dict.fromkeys(files) if os.path.realpath(file) not in protected)
    return list(filter(is_written_by_tribe, unprotected))


def _write(file_format: Format, context: WriteContext, path: Path) -> None:
    if file_format.kind in ("volume", "gifti", "cifti") or file_format.suffix == ".mp4":
        file_format.write(context, path)  # these report their own progress
        return
    with long_step(f"Writing {context.name}"):
        file_format.write(context, path)


def _check_stimulus_is_unchanged(series: Series) -> None:
    """Raise if the file that a movie or page would show has changed since it was predicted or attached."""
    path = series.stimulus
    if (
        path
        and series.shown_sha256
        and os.path.isfile(path)
        and Source.of([path]).sha256 != series.shown_sha256
    ):
        raise TribeError(
            f"{path} has changed since the prediction was made, so it would be shown beside another "
            "stimulus's response; predict it again or, for a re-encoded copy, use --force (force=True)"
        )


def _ablation_writers(
    series: Series, paths: Sequence[Path], options: SaveOptions, progress: Progress
) -> dict[Path, Writer]:
    context, writers = (
        WriteContext(series.without_padding(), options, progress=progress),
        dict[Path, Writer](),
    )
    if any(format_of(path).kind == "picture" for path in paths):
        from tribe.outputs.views.colours import scale_limit

        options = replace(options, vmax=scale_limit(context))  # one scale, so that modalities can be compared
    for modality, change in series.ablations.items():
        writers |= series_writers(
            change, names.add_tag_to_all(paths, names.ABLATION_TAGS[modality]), options, progress
        )
    if series.space.has_cortex:
        writers[names.ablation_picture_of(paths[0])] = partial(view_writer("modalities"), context)
    return writers
