"""Score a whole study: each subject's r, the r against the group's mean, the noise ceilings, and p."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tribe.analysis import shifts
from tribe.analysis.findings import Columns, Finding, FindingFiles, round_cell
from tribe.analysis.scores import check_unseen, describe_confounds
from tribe.analysis.studies import Study
from tribe.analysis.study_stimuli import StudyStimulus
from tribe.analysis.study_sums import StudySums
from tribe.brain.atlas import Atlas
from tribe.core import marks
from tribe.core.errors import TribeError, warn
from tribe.core.heads import FittedHead
from tribe.core.options import PredictOptions
from tribe.core.progress import Progress, long_step
from tribe.core.provenance import Provenance
from tribe.core.text import name_as_text
from tribe.core.writing import Writer
from tribe.inputs.heads import open_subject
from tribe.outputs.checks import check_destinations
from tribe.outputs.context import Listing
from tribe.outputs.formats import tables
from tribe.outputs.names import add_tag, files_of
from tribe.outputs.options import SaveOptions
from tribe.outputs.save import stale_files
from tribe.prediction import Prediction

if TYPE_CHECKING:
    from tribe.engine.predictor import Predictor

FOLDER_FORMATS = ("html", "png", "nii.gz", "md")
FDR = 0.05
# Each map's name, the statistic that it shows, and its title.
MAPS = {
    "r": ("r", "Mean of the subjects' r"),
    "group": ("group_r", "r with the group's mean"),
    "ceiling": ("ceiling", "Noise ceiling for one subject"),
    "group-ceiling": ("group_ceiling", "Noise ceiling for the group's mean"),
}
_NOTABLE_GAP = 0.05  # seconds
_SUBJECTS_IN_REPORT = 40  # whose own maps the page holds

Values = NDArray[np.float64]


def score_study(
    study: Study, get_predictor: "Callable[[], Predictor]", options: PredictOptions, progress: Progress
) -> "StudyScore":
    """Predict each distinct stimulus once, and score every run. Saved predictions need no predictor."""
    _check_one_kind(study)
    saved = [run for run in study.runs if run.stimulus.is_prediction]
    if saved and options.subject is not None:
        with study.at(saved[0]):
            raise TribeError("its stimulus is a prediction already, so --subject has no effect; leave it out")
    options = options._replace(subject=open_subject(options.subject))
    if len(saved) < len(study.runs):
        get_predictor().head_for(options.subject)
    if isinstance(options.subject, FittedHead):
        _check_all_unseen(study, options.subject.recordings)

    def predict(stimulus: StudyStimulus) -> Prediction:
        return get_predictor().predict(stimulus.open(), options, progress)

    return StudyScore(StudySums(study, predict))


def _check_one_kind(study: Study) -> None:
    first = study.runs[0]
    for run in study.runs:
        if bool(run.header.parcels) != bool(first.header.parcels):
            with study.at(run):
                raise TribeError(
                    f"only one of this row and row {first.row} holds parcel series, which have less noise "
                    "than vertices; score the two kinds in separate tables"
                )


def _check_all_unseen(study: Study, fitted_on: Sequence[str]) -> None:
    """Read every recording in advance, which is much quicker than to predict the stimuli in vain."""
    with long_step("Checking that the head has not seen the recordings") as report:
        for done, run in enumerate(study.runs):
            report(done, len(study.runs))
            recording = study.read(run)
            with study.at(run):
                check_unseen(recording, fitted_on)


def subjects_table_path(paths: Sequence[Path]) -> Path:
    return add_tag(paths[0], "subjects", ".tsv")


class StudyScore(Finding):
    """The result of `Model.score`, whose docstring describes it."""

    def __init__(self, sums: StudySums) -> None:
        self._sums, self._study, self._subjects_r = sums, sums.study, sums.subjects_r
        n_subjects = np.isfinite(self._subjects_r).sum(axis=0)
        self.scored = n_subjects > 0
        with np.errstate(invalid="ignore"):
            self._r = np.nansum(self._subjects_r, axis=0, dtype=np.float64) / n_subjects
        overall = self._statistics(lambda rows: _mean_of_known(rows, self.scored))
        self.r, self.p = float(overall["r"][0]), float(overall["p"][0])
        self.group_r, self.ceiling, self.group_ceiling = (
            None if np.isnan(value := overall.get(name, [math.nan])[0]) else float(value)
            for name in ("group_r", "ceiling", "group_ceiling")
        )
        n_runs = Counter(run.subject for run in self._study.runs)
        rows = [
            (
                name,
                n_runs[name],
                sums.volumes[name],
                int(np.isfinite(r).sum()),
                float(np.nanmean(r, dtype=float)),
            )
            for name, r in zip(self._study.subjects, self._subjects_r, strict=True)
        ]
        self.subjects = dict(zip(marks.SUBJECT_COLUMNS, map(list, zip(*rows, strict=True)), strict=True))
        provenances = list(sums.provenances.values())
        if len({each.weights_sha256 for each in provenances} - {None}) > 1:
            warn(f"{self._study.name}: its predictions were made with different weights")
        self._provenance = Provenance.shared_by(provenances)
        by_vertex = {"r": self._r} | (self._of_group(lambda rows: rows))
        self.maps = {
            name: self._as_map(by_vertex[key], title)
            for name, (key, title) in MAPS.items()
            if key in by_vertex
        }

    def __repr__(self) -> str:
        study = self._study
        return (
            f"<study's score: r {self.r:.3f} over {len(study.subjects)} subjects and {len(study.runs)} runs>"
        )

    @property
    def counted_vertices(self) -> NDArray[np.bool_]:
        return np.asarray(self.scored)

    @property
    def listed_columns(self) -> list[str]:
        return ["r", *(["group_r", "ceiling"] if self._sums.shared_films else []), "q"]

    def list_regions(self, options: SaveOptions) -> tuple[Listing, list[dict[str, Any]]]:
        listing, rows = super().list_regions(options)
        for name in self.listed_columns[:-1]:  # a region may have no ceiling
            listing.columns[name] = ["n/a" if row[name] is None else f"{row[name]:+.3f}" for row in rows]
        return listing, rows

    def notes(self, rows: list[dict[str, Any]]) -> list[str]:
        significant = sum(row["q"] <= FDR for row in rows)
        return [f"{significant} of {len(rows)} regions survive q = {FDR:g}"]

    def region_statistics(self, atlas: Atlas) -> Columns:
        from scipy.stats import false_discovery_control

        average = partial(_region_means_of_known, atlas)
        columns = self._statistics(average)
        p = columns.pop("p")
        by_subject = zip(self._study.subjects, average(self._subjects_r), strict=True)
        return (
            columns
            | {"p": p, "q": false_discovery_control(p) if len(p) else p}
            | {f"r_{name}": r for name, r in by_subject}
        )

    def summary(self) -> dict[str, Any]:
        table = self.subjects
        return {
            **{name: getattr(self, name) for name in ("r", "p", "group_r", "ceiling", "group_ceiling")},
            "runs": len(self._study.runs),
            "stimuli": len(self._study.films),
            "scored": int(self.scored.sum()),
            "subjects": [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)],
        }

    @property
    def findings(self) -> list[str]:
        """The scores of the whole brain, and what a reader must know about them, in sentences."""
        study, sums, n_films = self._study, self._sums, len(self._study.films)
        subjects = f"{len(study.subjects)} subjects" if len(study.subjects) > 1 else "one subject"
        sentences = [f"Mean r {self.r:.3f} over {subjects} (p = {self.p:.2g}, from circular shifts)."]
        if self.group_r is None:
            return [
                *sentences,
                "No two subjects share a stimulus, so there is no group mean and no noise ceiling.",
            ]
        sentences.append(f"Against the group's mean, r is {self.group_r:.3f}.")
        if self.ceiling is None:
            sentences.append(
                "There is no noise ceiling, because the subjects do not clearly agree with each other."
            )
        else:
            sentences.append(
                f"The noise ceiling is {self.ceiling:.3f} for one subject, and {self.group_ceiling:.3f} "
                "for the group's mean."
            )
        if sums.shared_films < n_films:
            sentences.append(
                f"Subjects share only {sums.shared_films} of the {n_films} stimuli; the group's mean "
                "and the ceilings rest on those."
            )
        if sums.largest_gap > _NOTABLE_GAP:
            sentences.append(
                "The subjects' volumes fall at different moments of the stimulus. The nearest ones were "
                f"matched, up to {sums.largest_gap:g} s apart, so the ceilings are somewhat too low."
            )
        return sentences

    def writers(self, paths: list[Path], options: SaveOptions) -> dict[Path, Writer]:
        table = subjects_table_path(paths)
        if table in paths:
            raise TribeError(f"{table} would be written twice; give each output a name of its own")
        check_destinations([table], list(self.main_map.inputs), options.force)
        writers = super().writers(paths, options)
        for page in [path for path in writers if path.suffix.lower() == ".html"]:
            del writers[page]
            if page in paths:  # one report holds all the maps
                writers[page] = partial(self._write_report, options)
        rows = [list(map(round_cell, row)) for row in zip(*self.subjects.values(), strict=True)]
        return writers | {
            table: partial(tables.write, name=table.name, header=list(self.subjects), rows=rows)
        }

    def stale_outputs(self, paths: list[Path]) -> list[Path]:
        """Return an earlier score's maps of the group, if this study has no group."""
        absent = [files for name, files in FindingFiles.of(paths, MAPS).maps.items() if name not in self.maps]
        # Only a whole set can be an earlier score's. A single file may be a result that has such a name.
        sets = (maps for maps in zip(*absent, strict=True) if all(map(Path.exists, files_of(maps))))
        return [file for maps in sets for file in stale_files(maps, self.main_map.inputs)]

    def _of_group(self, average: Callable[[Any], Values]) -> dict[str, Values]:
        sums = self._sums
        return sums.group.statistics(average, sums.cleaning_loss) if sums.shared_films else {}

    def _statistics(self, average: Callable[[Any], Values]) -> dict[str, Values]:
        group = self._of_group(average)
        return {"r": average(self._r[None])[0], **group, "p": shifts.p_values(average(self._sums.shifted))}

    def _as_map(self, values: NDArray[Any], title: str) -> Prediction:
        study, sums = self._study, self._sums
        cleaned = Counter(describe_confounds(run.confounds) for run in study.runs if run.confounds)
        method = {
            "Statistic": "r",
            "Method": "study",
            "Subjects": len(study.subjects),
            "Runs": len(study.runs),
            "Films": len(study.films),
            "SharedFilms": sums.shared_films,
            "LargestGap": sums.largest_gap if sums.largest_gap > _NOTABLE_GAP else None,
            "CleanedRuns": dict(cleaned) or None,
            "ByParcel": bool(study.runs[0].header.parcels),
            "Shifts": shifts.N_SHIFTS,
            "ZeroIsMissing": True,
        }
        return Prediction(
            np.where(self.scored, np.nan_to_num(values), 0)[None],
            space=study.space,
            provenance=self._provenance,
            inputs=tuple(sums.inputs),
            quantity=f"{title}, {name_as_text(study.path.name)}" if study.path else title,
            analysis=method,
        )

    def _write_report(self, options: SaveOptions, path: Path) -> None:
        from tribe.outputs.views import study_page

        maps = {MAPS[name][1]: each for name, each in self.maps.items()}
        if 1 < len(self._study.subjects) <= _SUBJECTS_IN_REPORT:
            for name, r in zip(self._study.subjects, self._subjects_r, strict=True):
                maps[f"r of subject {name}"] = self._as_map(r, f"r of subject {name}")
        listing, table = self.list_regions(options)[0], self.region_table(options)
        study_page.write(study_page.Report(maps, listing, table, self.subjects, self.findings), options, path)


def _mean_of_known(rows: NDArray[Any], counted: NDArray[np.bool_]) -> Values:
    """Return each row's mean over the counted vertices that are not NaN, as (rows, 1)."""
    is_used = np.isfinite(rows) & counted
    with np.errstate(invalid="ignore"):
        return np.asarray(rows.sum(axis=1, dtype=np.float64, where=is_used) / is_used.sum(axis=1))[:, None]


def _region_means_of_known(atlas: Atlas, rows: NDArray[Any]) -> Values:
    """Return each row's mean in each region, over the vertices that are not NaN."""
    if (is_known := np.isfinite(rows)).all():
        return atlas.means(rows).astype(np.float64)
    with np.errstate(invalid="ignore"):
        sums = atlas.means(np.where(is_known, rows, 0)).astype(np.float64)
        return sums / atlas.means(is_known.astype(np.float32))
