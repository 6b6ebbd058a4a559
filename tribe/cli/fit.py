"""`tribe fit`."""

import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.sources import Stimuli
from tribe.core.errors import TribeError
from tribe.core.files import as_path


def fit(
    *,
    runs: Annotated[
        Path,
        Argument(
            metavar="RUNS.tsv",
            help="A table with a row for each run: subject, stimulus and recording, and optionally onset, "
            "tr, confounds and atlas.",
            show_default=False,
        ),
    ],
    output: Annotated[
        Path, flags.option(flags.OUTPUT, "FOLDER", "Where the heads go.", False, "--output", "-o")
    ],
    modalities: flags.Modalities = None,
    language: flags.Language = None,
    no_align: flags.NoAlign = False,
    stimuli: Stimuli = None,
    subcortical_mask: Annotated[
        Path | None, flags.option(flags.INPUT, "FILE", "As in `tribe score`, if --weights are subcortical.")
    ] = None,
    model: flags.ModelFlags,
    force: flags.Force = False,
) -> dict[str, Any]:
    """Fit an output head to each subject's own fMRI, for use with --subject.

    Each head is saved as FOLDER/SUBJECT.safetensors when it is done, and kept until its inputs change.

    Its r on held-out data is reported beside the average subject's.

    Examples:
      tribe fit runs.tsv -o heads/
      tribe fit runs.tsv -o heads/ --device cuda:1 --modalities audio,text
    """
    from tribe.analysis.fitting import Fitting, warn_unless_helped
    from tribe.analysis.head_files import check_head_files, head_files
    from tribe.analysis.regression import has_helped
    from tribe.cli.reports import warn_if_meaningless
    from tribe.core.heads import HEAD_SUFFIX
    from tribe.inputs.opening import ReadOptions
    from tribe.outputs.options import SaveOptions

    loading, folder = model.load_options(), as_path(output)
    model.check_one_device("heads are fitted on one device")
    if folder.suffix.lower() == HEAD_SUFFIX and not os.path.isdir(folder):
        raise TribeError(f"{folder}: each subject gets a file of their own; name a folder, such as heads/")
    reading = ReadOptions(
        flags.parse_modality_flags(modalities), language=language, align=not no_align, stimuli=stimuli
    )
    options = model.predict_options(modalities=reading.modalities)
    subcortex = SaveOptions.parse(subcortical_mask=subcortical_mask).subcortex
    fitting = Fitting(as_path(runs), loading.load_predictor, reading, options, subcortex)
    study, predictor = fitting.study, fitting.predictor
    files = head_files(folder, study.subjects)
    n_bytes = 4 * predictor.config.hidden * predictor.config.outputs
    check_head_files(list(files.values()), [*study.inputs, *predictor.checkpoint.files], n_bytes, force)
    warn_if_meaningless(predictor.provenance)

    results = {}
    with console.show_progress() as progress:
        for head in fitting.heads(progress, files):
            path, is_new = files[head.name], head.file is None
            if is_new:
                head.save(path, force=force)
            console.say(
                f"{head.name}: r {head.score:.3f} on {head.held_out_seconds:,.0f} held-out seconds, and "
                f"{head.average_score:.3f} for the average subject; "
                + (f"wrote {path}" if is_new else f"{path} is up to date")
            )
            warn_unless_helped(head)
            results[head.name] = {
                "r": head.score,
                "average_r": head.average_score,
                "helped": has_helped(head.score, head.average_score),
                "held_out_seconds": head.held_out_seconds,
                "gain": head.gain,
                "status": "fitted" if is_new else "up to date",
                "output": str(path),
            }
    return {"device": str(predictor.runtime.device), "subjects": results}
