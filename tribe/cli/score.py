"""`tribe score`, for one run or for a study."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.sources import StimulusFlags
from tribe.core.errors import TribeError
from tribe.core.files import as_path

if TYPE_CHECKING:
    from tribe.analysis.study_scores import StudyScore
    from tribe.cli.outputs import Outputs

_ONE_RUN = "One run"  # a panel of `--help`
_LISTED_SUBJECTS = 20
_ARRAYS = (".npy", ".npz")


@dataclass
class RunFlags:
    """What a study's table says about each run in its columns."""

    tr: Annotated[
        float | None, flags.option(_ONE_RUN, "SECONDS", "The recording's TR.", "from its sidecar or header")
    ] = None
    onset: Annotated[
        float, flags.option(_ONE_RUN, "SECONDS", "When the stimulus began in the recording.")
    ] = 0.0
    lag: Annotated[float | None, flags.option(_ONE_RUN, "SECONDS", "The haemodynamic lag.", "5")] = None
    confounds: Annotated[
        Path | None,
        flags.option(
            _ONE_RUN, "FILE", "fMRIPrep's table of confounds, or any table with a row for each volume."
        ),
    ] = None


def score(
    *,
    source: Annotated[
        Path,
        Argument(
            metavar="PREDICTION",
            help="A saved prediction (.npz or .npy), or a study's table of runs.",
            show_default=False,
        ),
    ],
    recording: Annotated[
        list[Path] | None,
        Argument(
            metavar="[RECORDING]",
            help="For a prediction: a NIfTI in MNI space, GIFTI, CIFTI, an array, or parcels with --atlas.",
            show_default=False,
        ),
    ] = None,
    output: flags.OptionalOutputs = None,
    formats: Annotated[
        list[str] | None, flags.format_option("nii.gz; for a study also html, png and md")
    ] = None,
    run: RunFlags,
    reading: StimulusFlags,
    model: flags.ModelFlags,
    shaping: flags.MapFlags,
    force: flags.Force = False,
) -> dict[str, Any]:
    """Correlate predictions with measured fMRI, for one run or a whole study.

    A study also gets the r against the group's mean, the noise ceiling, and p from circular shifts.

    Examples:
      tribe score saved.npz bold.nii.gz
      tribe score saved.npz bold.L.func.gii --tr 1.5 --onset 12 -o r.png
      tribe score runs.tsv -o scores/
    """
    from tribe.cli.outputs import Outputs

    outputs = Outputs.parse(output or [], formats)
    if recording:
        flags.refuse_if_given(
            "this is a prediction already, so --{} has no effect; leave it out", reading, model
        )
        return _score_run(source, recording, run, outputs, shaping, force)
    if source.suffix.lower() in _ARRAYS:
        raise TribeError(f"{source} needs a RECORDING to be scored against; name it after the prediction")
    if run.lag is not None:
        raise TribeError("--lag is for one run; in a study, add the extra delay to the column onset")
    flags.refuse_if_given("--{0} is for one run; in a study, give it in a column named {0}", run)
    if not formats:
        from tribe.analysis.study_scores import FOLDER_FORMATS

        outputs = replace(outputs, formats=list(FOLDER_FORMATS))
    return _score_study(as_path(source), reading, model, outputs, shaping, force)


def _score_run(
    prediction: Path,
    recording: list[Path],
    run: RunFlags,
    outputs: "Outputs",
    shaping: flags.MapFlags,
    force: bool,
) -> dict[str, Any]:
    from tribe.analysis import scores
    from tribe.cli.reports import save_and_report

    options = outputs.save_options(shaping, force)
    inputs = [prediction, *recording, *filter(None, [run.confounds])]
    paths = outputs.paths_for_finding("score", scores.MAPS, force, inputs)
    with console.show_progress("Scoring"):
        result = scores.score(
            prediction,
            recording,
            **vars(run),
            atlas=shaping.atlas or None,
            subcortical_mask=shaping.subcortical_mask,
        )
    summary = result.summary()
    if regressed := (result.main_map.analysis or {}).get("Confounds"):
        console.say(f"Regressed out {regressed}")
    console.say(
        f"Mean r {result.r:.3f}, MSE {result.mse:.3f}, over {summary['scored']:,} vertices and "
        f"{summary['rows']:,} volumes (TR {summary['tr']:g} s, lag {summary['lag']:g} s)"
    )
    return save_and_report(result, paths, options)


def _score_study(
    table: Path,
    given: StimulusFlags,
    model: flags.ModelFlags,
    outputs: "Outputs",
    shaping: flags.MapFlags,
    force: bool,
) -> dict[str, Any]:
    from tribe.analysis import study_scores
    from tribe.analysis.studies import read_study
    from tribe.cli.reports import save_and_report
    from tribe.outputs.checks import check_destinations, check_formats

    model.check_one_device("a study is scored on one device")
    options, loading = outputs.save_options(shaping, force), model.load_options(given.subcortical_weights)
    reading = given.read_options()
    predicting = model.predict_options(given.subject, reading.modalities)

    predictor = cache(loading.load_predictor)

    with console.show_progress("Checking"):
        study = read_study(
            table, lambda: predictor().space, options.subcortex, reading, allow_predictions=True
        )
    if all(run.stimulus.is_prediction for run in study.runs):
        flags.refuse_if_given(
            "the stimuli are predictions already, so --{} has no effect; leave it out", given, model
        )
    if paths := outputs.paths_for_finding("score", list(study_scores.MAPS), force, study.inputs):
        check_destinations([study_scores.subjects_table_path(paths)], list(study.inputs), force)
        check_formats(paths, study.space, options)
    if options.regions:
        options.chosen_regions(study.space, or_cortex=True)
    with console.show_progress() as progress:
        result = study_scores.score_study(study, predictor, predicting, progress)
    _say_scores(result)
    return save_and_report(result, paths, options)


def _say_scores(result: "StudyScore") -> None:
    subjects = result.summary()["subjects"]
    for row in subjects[:_LISTED_SUBJECTS]:
        console.say(f"Subject {row['subject']}: r {row['r']:.3f} over {row['volumes']:,} volumes")
    if len(subjects) > _LISTED_SUBJECTS:
        console.say(f"The table by subject has the other {len(subjects) - _LISTED_SUBJECTS:,}.")
    for sentence in result.findings:
        console.say(sentence)
