"""Say which seconds and words of a stimulus drive some regions, and save that in several formats."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tribe.analysis.findings import round_cell
from tribe.core.errors import TribeError
from tribe.core.files import PathName, as_path
from tribe.core.marks import EXPLANATION_COLUMNS
from tribe.core.options import PredictOptions
from tribe.core.progress import Progress, long_step
from tribe.core.series import TimeWindow, check_window
from tribe.core.writing import Writer, write_together
from tribe.inputs.opening import OpenStimulus
from tribe.outputs.checks import check_destinations
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import tables
from tribe.outputs.options import SaveOptions
from tribe.outputs.registry import format_of
from tribe.outputs.save import inputs_of, series_writers

if TYPE_CHECKING:
    from tribe.engine.explaining import Effects
    from tribe.engine.predictor import Predictor

FORMATS = ("tsv", "csv", "html", "png", "pdf", "svg", "md")


def check_name(path: Path) -> None:
    if path.suffix.lower()[1:] not in FORMATS:
        suffixes = ", ".join(f".{name}" for name in FORMATS)
        raise TribeError(
            f"{path}: an explanation cannot be written in this format; end the name in {suffixes}"
        )


@dataclass(frozen=True)
class Question:
    """What is to be explained: the mean response of the regions in `options`, within a window of time."""

    options: SaveOptions
    window: TimeWindow | None

    @classmethod
    def of(cls, options: SaveOptions, window: Any) -> Question:
        if not options.regions:
            raise TribeError("name the regions to explain, such as STSdp; `tribe regions` lists them")
        return cls(options, None if window is None else check_window(window))

    def answer(
        self, predictor: Predictor, stimulus: OpenStimulus, predicting: PredictOptions, progress: Progress
    ) -> Explanation:
        from tribe.engine.explaining import Response, explain

        regions = self.options.chosen_regions(predictor.space)
        vertices = np.unique(np.concatenate([region.vertices for region in regions.entries]))
        effects = explain(predictor, stimulus, Response(vertices, self.window), predicting, progress)
        return Explanation(self, effects, effects.prediction.data[:, vertices].mean(axis=1, dtype=np.float64))


class Explanation(dict[str, list[Any]]):
    """The table of `Model.explain`, by column. It also has the `target`, the `prediction` and `save`."""

    def __init__(self, question: Question, effects: Effects, response: NDArray[np.float64]) -> None:
        rows = [
            (part.change.modality, part.onset, part.duration, part.word, effect)
            for part, effect in zip(effects.parts, effects.values.tolist(), strict=True)
        ]
        super().__init__(zip(EXPLANATION_COLUMNS, map(list, zip(*rows, strict=True)), strict=True))
        self.prediction, self.target = effects.prediction, float(response[effects.rows].mean())
        self._response = response.astype(np.float32)  # the regions' mean at each time point
        self.regions, self.by_word = ", ".join(question.options.regions), effects.by_word
        self._options, window = question.options, question.window
        self.window = window and (window[0], min(window[1], self.prediction.stimulus_end))

    @property
    def limits(self) -> list[str]:
        """What the method cannot show for this stimulus."""
        modalities = self.prediction.provenance.modalities or ()
        limits = [
            "These are effects in the model, not in a brain, and they have no test of significance.",
            "Parts are taken out one at a time, so effects do not add up, and a part that others repeat "
            "seems unimportant.",
        ]
        if "text" in modalities:
            limits.append("Later words still hold a word as context after it is taken out.")
        if "text" in modalities and not self.by_word:
            limits.append("Features hold no vectors of single words, so text is taken out by the second.")
        if "audio" in modalities:
            limits.append("Audio features also hold the sound around them, so a second is never wholly gone.")
        if "video" in modalities:
            limits.append(
                "A video step also holds the 4 s before it, so taking out a second does not take out a shot."
            )
        with_effect = {name for name, effect in zip(self["modality"], self["effect"], strict=True) if effect}
        if "video" in modalities and "video" not in with_effect:
            limits.append(
                "Each second of a still picture equals its mean, so it has no effect here. "
                "To see what the picture does, present it in `tribe experiment`."
            )
        return limits

    def largest(self, count: int) -> list[dict[str, Any]]:
        """Return the rows whose effects are furthest from zero, the furthest first."""
        order = np.argsort(-np.abs(self["effect"]), kind="stable")[:count]
        return [{name: self[name][index] for name in EXPLANATION_COLUMNS} for index in order]

    def save(
        self,
        path: PathName,
        *more: PathName,
        style: str | None = None,
        title: str | None = None,
        force: bool = False,
    ) -> list[Path]:
        """Write the explanation, and return the files.

        Parameters
        ----------
        path : str or Path
            A table (`.tsv`, `.csv`), a page (`.html`), a figure (`.png`, `.pdf`, `.svg`) or methods (`.md`).
        *more : str or Path
            Further files.
        style : {"screen", "paper"}, optional
            As in `Prediction.save`.
        title : str, optional
            As in `Prediction.save`.
        force : bool
            As in `Prediction.save`.
        """
        look = SaveOptions.parse(style=style, title=title)
        options = replace(self._options, style=look.style, title=look.title, force=force)
        return self.write_files(list(dict.fromkeys(map(as_path, (path, *more)))), options)

    def write_files(self, paths: Sequence[Path], options: SaveOptions) -> list[Path]:
        for path in paths:
            check_name(path)
        check_destinations(paths, inputs_of(self.prediction, paths, options), options.force)
        write_together({path: self._writer(path, options) for path in paths})
        return list(paths)

    def _writer(self, path: Path, options: SaveOptions) -> Writer:
        if format_of(path).kind == "picture":
            series_writers(self.prediction, [path], options)  # raises if the prediction cannot be shown
            return partial(self._write_picture, path.name, options)
        if format_of(path).kind == "methods":
            record = {
                "kind": "explanation",
                "regions": list(options.regions),
                "window": self.window or self.prediction.covered,
                "by_word": self.by_word,
            }
            return series_writers(replace(self.prediction, analysis=record), [path], options)[path]
        rows = zip(*(self[name] for name in EXPLANATION_COLUMNS), strict=True)
        cells = [["n/a" if cell is None else round_cell(cell) for cell in row] for row in rows]
        return partial(tables.write, name=path.name, header=EXPLANATION_COLUMNS, rows=cells)

    def _write_picture(self, name: str, options: SaveOptions, path: Path) -> None:
        from tribe.outputs.views import explain_page

        prediction = self.prediction.without_padding()
        report = explain_page.Report(prediction, self.regions, self.target, self.window, self, self.limits)
        with long_step(f"Writing {name}"):
            if name.lower().endswith(".html"):
                explain_page.write(report, options, path)
                return
            from tribe.outputs.views.figures import effects

            response = self._response[: len(prediction.data)]
            effects.write(report, response, WriteContext(prediction, options, name), path)
