"""`tribe experiment`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from tribe.cli import console, flags
from tribe.cli.sources import Stimuli
from tribe.core.files import as_path

_DESIGN = "Design and test"  # a panel of `--help`


def experiment(
    *,
    design: Annotated[
        Path,
        Argument(
            metavar="DESIGN",
            help="A BIDS events table, or a folder with a subfolder of stimuli for each condition.",
            show_default=False,
        ),
    ],
    output: Annotated[
        str, flags.option(flags.OUTPUT, "FOLDER", "Where the results go.", False, "--output", "-o")
    ],
    formats: Annotated[
        list[str] | None,
        flags.option(
            flags.OUTPUT, "SUFFIX", "The maps' format. Repeat it for several.", "nii.gz", "--format"
        ),
    ] = None,
    contrast: Annotated[
        list[str] | None,
        flags.option(
            _DESIGN,
            "EXPRESSION",
            "Such as 'faces - (places + tools)/2'. Repeat it for several.",
            "each condition against the others",
        ),
    ] = None,
    estimate: Annotated[
        str,
        flags.option(
            _DESIGN, "NAME", "'glm' fits each trial's response. 'onset' averages the trial's seconds."
        ),
    ] = "glm",
    seed: Annotated[int | None, flags.option(_DESIGN, "N", "Orders a folder's trials.", "0")] = None,
    fdr: Annotated[float, flags.option(_DESIGN, "RATE", "The false discovery rate.")] = 0.05,
    stimuli: Stimuli = None,
    modalities: flags.Modalities = None,
    language: flags.Language = None,
    no_align: flags.NoAlign = False,
    subject: flags.SubjectFlag = None,
    subcortical_weights: flags.SubcorticalWeights = None,
    model: flags.ModelFlags,
    shaping: flags.MapFlags,
    force: flags.Force = False,
) -> dict[str, Any]:
    """Run an experiment in silico, and map where its conditions differ.

    The trials are presented in one run. The folder gets each contrast's maps and table, the conditions'
    response curves, the design, the run's prediction and report.html.

    Examples:
      tribe experiment localizer/ -o results/
      tribe experiment events.tsv --contrast 'faces - places' -o results/
    """
    from tribe.analysis.experiment_files import ExperimentFiles, check_folder_name
    from tribe.analysis.experiments import PreparedExperiment, read_design
    from tribe.cli import reports
    from tribe.cli.outputs import Outputs
    from tribe.inputs.opening import ReadOptions
    from tribe.outputs.checks import check_sizes

    loading = model.load_options(subcortical_weights)
    model.check_one_device("an experiment is one run, on one device")
    outputs = Outputs.parse_folder(output, formats)
    check_folder_name(folder := outputs.folders[0])
    options = outputs.save_options(shaping, force, also_writes=[Path("report.html")])
    reading = ReadOptions(flags.parse_modality_flags(modalities), language=language, align=not no_align)
    trials = read_design(as_path(design), stimuli, seed)
    prepared = PreparedExperiment.of(trials, contrast or None, estimate, fdr, reading)
    stimulus, plan = prepared.run.stimulus, prepared.plan
    files = ExperimentFiles.of(folder, plan.design, plan.contrasts, outputs.formats)
    files.check(stimulus.files, options)
    counts = ", ".join(f"{len(shown)} of {name}" for name, shown in plan.conditions.items())
    console.say(f"{len(plan.trials)} trials in {stimulus.duration:g} s; distinct stimuli: {counts}")
    for remark in prepared.remarks:
        console.say(remark)

    predictor = loading.load_predictor()
    predictor.head_for(subject)
    files.check_formats(predictor.space, options)
    predicting = model.predict_options(subject, reading.modalities)
    with console.show_progress() as progress:
        prediction = predictor.predict(
            stimulus,
            predicting,
            progress,
            lambda length: check_sizes([files.prediction], length, predictor.space, options),
        )
    reports.say_fast_error([prediction.summary()])
    reports.say_predicted(prediction.provenance, str(predictor.runtime.device), predictor.config.inputs)

    result = prepared.analyse(prediction)
    written, summaries = result.write_files(files, options), {}
    for name, finding in result.items():
        summary = finding.summary()
        console.say(
            f"{name}: by {summary['test']} at a false discovery rate of {fdr:g}, {summary['a_above_b']:,} of "
            f"{summary['tested']:,} vertices are positive and {summary['b_above_a']:,} negative"
        )
        summaries[name] = summary | {"strongest": reports.save_and_report(finding, [], options)["strongest"]}
    start = f"; open {files.report}" if files.report in written else ""
    console.say(f"Wrote {len(written)} files to {folder}{start}")
    return {
        "device": str(predictor.runtime.device),
        "trials": len(plan.trials),
        "contrasts": summaries,
        "outputs": list(map(str, written)),
        **prediction.summary(),
    }
