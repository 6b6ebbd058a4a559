"""Run an experiment in silico: compose its run, test its contrasts, and save all that came of it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from tribe.analysis import curves
from tribe.analysis.conditions import ContrastPlan, FittedPlan
from tribe.analysis.contrasts import Contrast
from tribe.analysis.estimates import Sampling
from tribe.analysis.experiment_files import ExperimentFiles, check_folder_name, write_design
from tribe.core import marks
from tribe.core.errors import TribeError, collect_warnings
from tribe.core.files import PathName, as_path
from tribe.core.progress import long_step
from tribe.core.writing import Writer
from tribe.inputs import suffixes
from tribe.inputs.composing import ComposedRun, compose_run
from tribe.inputs.events.lengths import is_text_file
from tribe.inputs.events.reading import read_events
from tribe.inputs.events.trials import Design, Trial
from tribe.inputs.folder_designs import design_from_folder
from tribe.inputs.opening import ReadOptions
from tribe.inputs.transcripts.beside import candidates_beside
from tribe.outputs.formats import tables
from tribe.outputs.options import SaveOptions
from tribe.outputs.save import series_writers, visible_files, write_result
from tribe.prediction import Prediction


def read_design(source: Any, stimuli: PathName | None, seed: int | None) -> Design:
    """Read an events table, or make a design from a folder with a subfolder for each condition."""
    if not (isinstance(source, str | os.PathLike) and os.path.isdir(as_path(source))):
        if seed is not None:
            raise TribeError("--seed orders a folder's trials, and a table has its own order; leave it out")
        return read_events(source, stimuli)
    if stimuli is not None:
        raise TribeError(f"--stimuli is for an events table, and {source} is a folder; leave it out")
    return design_from_folder(as_path(source), 0 if seed is None else seed)


@dataclass(frozen=True)
class PreparedExperiment:
    """An experiment that has passed every check that needs no model."""

    run: ComposedRun
    plan: ContrastPlan

    @classmethod
    def of(
        cls,
        design: Design,
        contrasts: str | Iterable[str] | None,
        estimate: str,
        fdr: float,
        reading: ReadOptions,
    ) -> "PreparedExperiment":
        run = compose_run(design, reading.modalities, reading.language, reading.align)
        plan = ContrastPlan.plan(run.design, contrasts, estimate, fdr)
        plan.fit(Sampling.expected(run.stimulus.duration))
        return cls(run, plan)

    @property
    def remarks(self) -> list[str]:
        """What a reader of the results must know about the design."""
        trials, used, remarks = self.plan.trials, set(self.run.stimulus.modalities), []
        possible = [_possible_modalities(trial) for trial in trials]
        if (n_texts := possible.count({"text"})) and "text" in used:
            remarks.append(
                f"{n_texts} of the {len(trials)} trials are texts, which have text features only: they "
                "are neither spoken nor shown. The TRIBE v2 paper voiced its sentences"
            )
        if n_blank := sum(not modalities & used for modalities in possible):
            remarks.append(
                f"{n_blank} of the {len(trials)} trials are blank to the model, because the chosen "
                "modalities leave out all that they present"
            )
        return remarks

    def analyse(self, prediction: Prediction) -> "Experiment":
        """Test the contrasts on the run's prediction."""
        with long_step("Testing the contrasts"):
            with collect_warnings([], quietly=True):  # they were given before the slow work
                fitted = self.plan.fit(Sampling.of(prediction))
            return Experiment(fitted, prediction, self.remarks)


def _possible_modalities(trial: Trial) -> set[str]:
    """Return the modalities that a trial can have, going by the kind of its file."""
    if not trial.file or is_text_file(trial.file):
        return {"text"}
    if suffixes.is_image(trial.file):
        return {"video", "text"} if trial.text or candidates_beside(trial.file) else {"video"}
    return {"audio", "text"} if trial.file.suffix.lower() in suffixes.SOUND else {"video", "audio", "text"}


class Experiment(dict[str, Contrast]):
    """The result of `Model.experiment`: a dict from each contrast to its `tribe.Contrast`.

    Attributes
    ----------
    prediction : Prediction
        The whole run, of shape (time points, vertices).
    """

    def __init__(self, fitted: FittedPlan, prediction: Prediction, remarks: list[str]) -> None:
        super().__init__(fitted.test(prediction))
        self.prediction, self._fitted, self._remarks = prediction, fitted, remarks

    def save(
        self, folder: PathName, *, formats: str | Sequence[str] = "nii.gz", **options: Any
    ) -> list[Path]:
        """Write what `tribe experiment` writes: maps, tables, curves, the design, the run and a report.

        Parameters
        ----------
        folder : str or Path
            Where the files go.
        formats : str or list of str
            The suffixes of the maps, such as `["nii.gz", "png"]`.
        **options
            Those of `Contrast.save`.

        Returns
        -------
        list of Path
            The files that were written.
        """
        check_folder_name(path := as_path(folder))
        listed = formats.split(",") if isinstance(formats, str) else formats
        if not (endings := [suffix.strip().lstrip(".") for suffix in listed]):
            raise TribeError("no format is named; give one, such as 'nii.gz'")
        files = ExperimentFiles.of(path, self._fitted.plan.design, self, endings)
        return self.write_files(files, SaveOptions.parse(**options))

    def write_files(self, files: ExperimentFiles, options: SaveOptions) -> list[Path]:
        """Write all of the files or none."""
        run = self.prediction
        files.check(run.inputs, options)
        files.check_formats(run.space, options)
        writers: dict[Path, Writer] = {}
        if run.space.has_cortex:
            writers[files.report] = partial(self._write_report, options)
        for name, paths in files.contrasts.items():
            writers |= self[name].writers(paths, options)
        rows = curves.curve_rows(self._fitted, run, options.chosen_regions(run.space))
        writers[files.curves] = partial(
            tables.write, name=files.curves.name, header=marks.CURVE_COLUMNS, rows=rows
        )
        writers |= series_writers(run, [files.prediction], replace(options, with_mask=False))
        if files.design:
            writers[files.design] = partial(write_design, self._fitted.plan.design, files.design)
        with long_step("Writing the results"):
            write_result(writers, [])
        files.warn_about_leftovers()
        return visible_files(writers)

    def _write_report(self, options: SaveOptions, path: Path) -> None:
        from tribe.outputs.views import experiment_page

        fitted, run = self._fitted, self.prediction
        contrasts = [
            experiment_page.ReportedContrast(
                name,
                [condition.name for condition in contrast.conditions],
                contrast.maps,
                contrast.list_regions(options)[0],
                contrast.region_table(options),
            )
            for name, contrast in self.items()
        ]
        counts = ", ".join(f"{len(stimuli)} of {name}" for name, stimuli in fitted.conditions.items())
        source = run.provenance.stimulus
        report = experiment_page.Report(
            f"Experiment: {source}" if source else "Experiment",
            contrasts,
            curves.TIMES,
            lambda atlas: {
                name: each.mean for name, each in curves.response_curves(fitted, run, atlas).items()
            },
            self._remarks,
            {
                "Stimulus": f"The run was composed from {source}." if source else "The run has no name.",
                "Design": f"It has {len(fitted.plan.trials)} trials in {run.seconds:g} s. "
                f"Its distinct stimuli are {counts}.",
            },
        )
        experiment_page.write(report, options, path)
