"""Predict one stimulus: extract its features if needed, cut them into windows, and run the network."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, prefix_errors, warn, weights_errors
from tribe.core.features import Features
from tribe.core.files import stamp_of
from tribe.core.heads import FittedHead
from tribe.core.options import ExtractOptions, PredictOptions, Subject
from tribe.core.progress import Progress, ignore_progress
from tribe.core.provenance import Provenance
from tribe.core.spaces import CORTEX, SUBCORTEX, WHOLE_BRAIN, guess_space
from tribe.core.text import name_as_text
from tribe.core.version import __version__
from tribe.engine.extractors.cache import Cache
from tribe.engine.extractors.catalogue import Catalogue, ModelName
from tribe.engine.isolation import isolated
from tribe.engine.network.changes import (
    Change,
    Target,
    Work,
    find_changed_windows,
    reduce_head,
    run_changed_windows,
)
from tribe.engine.network.layouts import matches_size
from tribe.engine.network.plain import HeadChoice, PlainNetwork, merge_head
from tribe.engine.network.runner import Runner
from tribe.engine.network.tiling import count_time_points, window_starts
from tribe.engine.network.weights import Weights
from tribe.engine.network.windows import Windows
from tribe.engine.runtime import TORCH_DTYPES, Runtime
from tribe.inputs import suffixes
from tribe.inputs.heads import head_path, open_subject
from tribe.inputs.opening import OpenStimulus
from tribe.inputs.raw import NamedSource, RawStimulus
from tribe.prediction import Prediction
from tribe_weights import Checkpoint, WeightsError
from tribe_weights.recipes import Recipe, read_recipes

if TYPE_CHECKING:
    from tribe.engine.extractors.extractor import Extracted, Extractor

# Is given the number of time points before the slow work begins, and may raise to prevent that work.
LengthCheck = Callable[[int], None] | None


class Predictor:
    """A checkpoint on a device. Threads may share one, because extraction and the network hold one lock."""

    def __init__(
        self, checkpoint: Checkpoint, runtime: Runtime, backbones: Mapping[str, ModelName], cache: Cache
    ) -> None:
        self.checkpoint, self.config, self.runtime = checkpoint, checkpoint.config, runtime
        self.name, self.space = checkpoint.origin.name, guess_space(self.config.outputs)
        self._backbones, self._cache, self._lock = backbones, cache, threading.RLock()
        self._runners: dict[str, Runner] = {}  # by precision
        self._extractor: Extractor | None = None
        self._subcortex: Predictor | None = None
        self._last_read: tuple[object, Subject] = None, None  # so that a head's file is read only once
        self._has_warned_of_subcortex = False

    @cached_property
    def provenance(self) -> Provenance:
        """The part of a prediction's provenance that describes these weights."""
        origin = self.checkpoint.origin
        with isolated():
            digest = self.checkpoint.sha256()
        return Provenance(
            origin.name, origin.revision, origin.licence, origin.untrained, weights_sha256=digest
        )

    @cached_property
    def recipes(self) -> dict[str, Recipe]:
        """How the features that these weights were trained on were made, for each modality."""
        with suppress(WeightsError):  # weights that name no usable backbones can still read feature files
            return read_recipes(self.checkpoint.config_text, self.checkpoint.origin.untrained)
        return {}

    @property
    def feature_needs(self) -> tuple[object, ...]:
        """All that two checkpoints must agree on to read the same features."""
        config = self.config
        channels = {name: size.channels for name, size in config.inputs.items()}
        return (
            channels,
            self.recipes,
            config.average_groups,
            config.repetition_time,
            config.hemodynamic_offset,
        )

    def predict(
        self, stimulus: OpenStimulus, options: PredictOptions, progress: Progress, check: LengthCheck = None
    ) -> Prediction:
        return self.predict_windows(self.to_windows(stimulus, options, progress, check), options, progress)

    def to_windows(
        self,
        stimulus: OpenStimulus,
        options: PredictOptions,
        progress: Progress,
        check: LengthCheck = None,
    ) -> Windows:
        """Extract the features if necessary, and cut them into windows."""
        if isinstance(stimulus, RawStimulus):
            if check:
                check(count_time_points(stimulus.duration, self.config))
            # Only the wanted modalities are extracted, so none need be left out afterwards.
            stimulus = self.extract_and_warm_up(stimulus, options, self.runtime.precision, progress).features
            options = options._replace(modalities=None)
        with prefix_errors(stimulus.source):
            windows = Windows.of(stimulus, self.config, options.modalities, options.tiling)
            self._check_recipes(stimulus, windows.arrays)
            stimulus.check_framing(options.framing, windows.arrays)
        if check:
            check(windows.n_time_points)
        return windows

    def predict_windows(
        self, windows: Windows, options: PredictOptions, progress: Progress, values: Array | None = None
    ) -> Prediction:
        """Run the network and label the result. Pass `values` if `run_network` has computed them already."""
        head, precision = self.head_for(options.subject), self.runtime.precision
        if values is None:
            values, precision = self._run_until_finite(windows, head, progress)
        prediction = self._as_prediction(values, windows, head, precision)
        if not options.ablate:
            return prediction
        return replace(prediction, ablations=self._ablate(prediction, windows, head))

    def predict_in(
        self, precision: str, windows: Windows, subject: Subject, progress: Progress
    ) -> Prediction:
        """Predict in this precision instead of the runtime's. The network for each precision is kept."""
        head = self.head_for(subject)
        values, precision = self._run_until_finite(windows, head, progress, precision)
        return self._as_prediction(values, windows, head, precision)

    def measure_effects(
        self,
        windows: Windows,
        changes: Sequence[Change],
        target: Target,
        subject: Subject,
        precision: str,
        progress: Progress,
    ) -> NDArray[np.float64]:
        """Return by how much each change lowers the target. Weights that it does not involve are not run."""
        with self._lock, weights_errors(), isolated(self.runtime.device):
            work = self.plan_changes(windows, changes, target, self.head_for(subject), precision)
            return run_changed_windows(work, len(changes), progress)

    def plan_changes(
        self, windows: Windows, changes: Sequence[Change], target: Target, head: HeadChoice, precision: str
    ) -> list[Work]:
        """Return the windows that these weights must run again, followed by those of any subcortical ones."""
        (vertices, voxels), work = np.split(target.vertices, [self.config.outputs]), []
        if vertices.any():
            self.checkpoint.check_unchanged()
            runner, vector = self._runner(precision), reduce_head(self.checkpoint, head, vertices)
            work = [
                (runner, vector, window) for window in find_changed_windows(windows, changes, target.rows)
            ]
        if subcortex := self._subcortex:
            same_stimulus = windows.for_config(subcortex.config)
            same_subject = subcortex.head_for(self._name_in_weights(head))
            work += subcortex.plan_changes(
                same_stimulus, changes, Target(target.rows, voxels), same_subject, precision
            )
        return work

    def embed(self, windows: Windows, progress: Progress) -> Array:
        """Return what the head reads, (time points, hidden)."""
        return self._run_until_finite(windows, None, progress)[0]

    def average_head(self) -> Array:
        """Return the matrix that maps an embedding to the average subject's vertices, (hidden, vertices)."""
        with isolated(self.runtime.device), weights_errors():
            self.checkpoint.check_unchanged()
            weights = Weights(self.checkpoint, self.runtime.device, TORCH_DTYPES["fp32"])
            matrix: Array = merge_head(weights, self.head_for(None))[0].T.cpu().numpy()
        return matrix

    def identify_extraction(self, modalities: Iterable[str]) -> list[object]:
        """Return values that change whenever the models behind these modalities' features do."""
        catalogue = self.extractor_for(modalities).catalogue
        used = [name for name in modalities if name in catalogue.recipes]
        identities = [(self._cache.identity(catalogue.find(name)), catalogue.groups(name)) for name in used]
        return [*identities, catalogue.names.get("speech"), self.runtime.fp8]

    def copy_network(self, subject: Subject) -> PlainNetwork:
        """Return a new fp32 network whose parameters take gradients and share no memory with this one."""
        with isolated(self.runtime.device), weights_errors():
            self.checkpoint.check_unchanged()
            weights = Weights(self.checkpoint, self.runtime.device, TORCH_DTYPES["fp32"], trainable=True)
            return PlainNetwork(weights, self.head_for(subject)).eval()

    def extract(self, stimulus: RawStimulus, options: ExtractOptions, progress: Progress) -> Features:
        with self._lock:
            return self.extractor_for(stimulus.modalities).extract(stimulus, options, progress)

    def extract_and_warm_up(
        self, stimulus: RawStimulus, options: PredictOptions, precision: str, progress: Progress
    ) -> Extracted:
        """Extract the features, and meanwhile get the network ready to run in this precision."""
        prepare = partial(self._prepare_network, stimulus.duration, options, precision)
        with self._lock:
            extractor = self.extractor_for(stimulus.modalities)
            return extractor.extract_with_vectors(stimulus, options.extracting, progress, prepare)

    def extractor_for(self, modalities: Iterable[str]) -> Extractor:
        """Return the extractor, after checking that these modalities' features will fit the network."""
        from tribe.engine.extractors.extractor import Extractor

        if self._extractor is None:
            with prefix_errors(self.name), weights_errors():
                recipes = read_recipes(self.checkpoint.config_text, self.checkpoint.origin.untrained)
            used = {name: recipe for name, recipe in recipes.items() if name in self.config.inputs}
            self._extractor = Extractor(Catalogue(used, self._backbones), self.runtime, self._cache)
        catalogue = self._extractor.catalogue
        for name in (name for name in modalities if name in catalogue.recipes):
            (groups, width), expected = catalogue.size(name), self.config.inputs[name]
            if not matches_size(groups, width, expected):
                raise TribeError(
                    f"{catalogue.names[name]} gives {name} features of ({groups}, {width}, steps), but "
                    f"{self.name} expects {expected}; use the model that it was trained with"
                )
        return self._extractor

    def run_network(
        self, stimuli: Sequence[Windows], head: HeadChoice | None, precision: str, progress: Progress
    ) -> list[Array | None]:
        """Return what `Runner.run` does, followed by the voxels of any subcortical weights."""
        with self._lock, weights_errors():
            self.checkpoint.check_unchanged()
            results = self._runner(precision).run(stimuli, head, progress)
            if not (subcortex := self._subcortex) or head is None:
                return results
            same_stimuli = [windows.for_config(subcortex.config) for windows in stimuli]
            same_subject = subcortex.head_for(self._name_in_weights(head))
            voxels = subcortex.run_network(same_stimuli, same_subject, precision, progress)
        return [
            None if a is None or b is None else np.hstack([a, b])
            for a, b in zip(results, voxels, strict=True)
        ]

    def head_for(self, subject: Subject) -> HeadChoice:
        """Return a subject's head, or raise unless it suits these weights. None means the average subject."""
        if path := head_path(subject):
            key, (last_key, last_head) = (subject, path.absolute(), stamp_of(path)), self._last_read
            subject = last_head if key == last_key else open_subject(subject)
            self._last_read = key, subject
        if not isinstance(subject, FittedHead):
            return self._index_of(subject)
        expected = self.provenance.weights_sha256, (self.config.hidden, self.config.outputs)
        if (subject.weights_sha256, subject.change.shape) != expected:
            raise TribeError(
                f"{path or subject.file or subject.name}: this head was fitted for the weights "
                f"{subject.weights} ({subject.weights_sha256[:8]}), not for {self.name} "
                f"({str(expected[0])[:8]}); use those weights, or fit it again"
            )
        if self._subcortex:
            self._subcortex.head_for(None)
            if not self._has_warned_of_subcortex:
                warn("a fitted head changes only the cortex, so the subcortex is the average subject's")
            self._has_warned_of_subcortex = True
        return subject

    def _index_of(self, subject: object) -> int:
        subjects, name = self.config.subjects, "average" if subject is None else str(subject)
        indices = (
            {"average": self.config.average_subject_index} | {str(i): i for i in subjects.values()} | subjects
        )
        if (index := indices.get(name)) is not None:
            if self._subcortex:  # raises unless it has this subject too
                self._subcortex.head_for(self._name_in_weights(index))
            return index
        if not subjects:
            raise TribeError(
                f"{self.name} holds only the average subject, not {name!r}; leave the subject out, or "
                "give the .safetensors file of a fitted head"
            )
        raise TribeError(
            f"{self.name} has no subject {name!r}; choose an index from 0 to {len(subjects) - 1}, "
            f"or a name such as {next(iter(subjects))} (`tribe weights info` lists them)"
        )

    def add_subcortex(self, subcortex: Predictor) -> None:
        """From now on, also run these subcortical weights on the same features."""
        for predictor, space in ((self, CORTEX), (subcortex, SUBCORTEX)):
            if predictor.space != space:
                raise TribeError(
                    f"{predictor.name} has {predictor.space.size} outputs, so it does not predict the "
                    f"{space.name}; --weights takes cortical weights, and --subcortical-weights the others"
                )
        if self.feature_needs != subcortex.feature_needs:
            raise TribeError(
                f"{subcortex.name} reads other features than {self.name}; predict with each, "
                "then join the two with `tribe export --merge`"
            )
        self._subcortex, self.space = subcortex, WHOLE_BRAIN

    def _runner(self, precision: str) -> Runner:
        if precision not in self._runners:
            self._runners[precision] = Runner(self.checkpoint, replace(self.runtime, precision=precision))
        return self._runners[precision]

    def _prepare_network(self, duration: float, options: PredictOptions, precision: str) -> None:
        """Do in advance what would delay the first prediction. The extraction holds the lock meanwhile."""
        n_windows = len(window_starts(duration, self.config, options.tiling))
        self._runner(precision).warm_up(n_windows, self.head_for(options.subject))
        _ = self.provenance  # which hashes the weights

    def _check_recipes(self, features: Features, modalities: Iterable[str]) -> None:
        """Raise if features were extracted for weights that read another backbone or other layers."""
        for name in modalities:
            if (made := (features.recipes or {}).get(name)) and name in self.recipes:
                with weights_errors():
                    needed = self.recipes[name].describe(made["blocks"])
                if made != needed:
                    raise TribeError(
                        f"its {name} features come from {_describe_recipe(made)}, but {self.name} reads "
                        f"{_describe_recipe(needed)}; extract them again with these weights"
                    )

    def _run_until_finite(
        self, windows: Windows, head: HeadChoice | None, progress: Progress, first: str | None = None
    ) -> tuple[Array, str]:
        """Run the network, and again in fp32 if it overflows. Return the values and their precision.

        `first` is the precision to try first, if it is not the runtime's.
        """
        progress("predict", 0, 0)
        first = first or self.runtime.precision
        for precision in dict.fromkeys((first, "fp32")):
            if (values := self.run_network([windows], head, precision, progress)[0]) is not None:
                if precision != first:
                    warn(f"the {first} result was not finite, so it was computed again in fp32")
                return values, precision
        with weights_errors():
            for predictor in filter(None, (self, self._subcortex)):
                predictor.checkpoint.check_finite()
        raise TribeError("the result is not finite even in fp32; check the scale of the features and weights")

    def _ablate(self, prediction: Prediction, windows: Windows, head: HeadChoice) -> dict[str, Prediction]:
        """Return, for each modality, the prediction minus the prediction without that modality."""
        if len(windows.arrays) < 2:
            prefix = f"{windows.features.source}: " if windows.features.source else ""
            warn(f"{prefix}there is only {next(iter(windows.arrays))}, so no modality can be left out")
            return {}
        changes = {}
        for name in windows.arrays:
            others = {other: array for other, array in windows.arrays.items() if other != name}
            without, _ = self._run_until_finite(replace(windows, arrays=others), head, ignore_progress)
            quantity = f"With {name} minus without it"
            changes[name] = replace(prediction, data=prediction.data - without, quantity=quantity)
        return changes

    def _as_prediction(self, values: Array, windows: Windows, head: HeadChoice, precision: str) -> Prediction:
        features, source = windows.features, windows.features.source
        paths, fitted = source.paths if source else (), head if isinstance(head, FittedHead) else None
        named = () if isinstance(source, NamedSource) else paths  # the files that the stimulus is named after
        name = ", ".join(name_as_text(path.name) for path in named) or (source and str(source))
        used = {*windows.arrays, "words"} if "text" in windows.arrays else set(windows.arrays)
        extractors = {name: model for name, model in (features.extractors or {}).items() if name in used}
        provenance = replace(
            self.provenance.merge(self._subcortex.provenance) if self._subcortex else self.provenance,
            made_up=features.made_up,
            subject=fitted.label if fitted else self._name_in_weights(head),
            head_sha256=fitted.sha256 if fitted else None,
            fitted_on=fitted.recordings if fitted else None,
            modalities=tuple(windows.arrays),
            stimulus=name or None,
            stimulus_sha256=source.sha256 if source else None,
            backend=self.runtime.backend,
            precision=precision,
            software=f"tribe {__version__}",
            extractors=extractors or None,
            media_sha256=features.media_sha256,
            tiling=windows.tiling,
            fast=features.fast_error is not None if features.extractors else None,
            fast_error={name: error for name, error in (features.fast_error or {}).items() if name in used}
            or None,
            video_tiling=features.video_tiling if "video" in windows.arrays else None,
            framing=features.framing if "video" in windows.arrays else None,
        )
        return Prediction(
            values,
            space=self.space,
            repetition_time=self.config.repetition_time,
            duration=windows.duration,
            hemodynamic_offset=self.config.hemodynamic_offset,
            provenance=provenance,
            inputs=(*paths, *self.checkpoint.files, *([fitted.file] if fitted and fitted.file else [])),
            stimulus=named[0].absolute() if named and named[0].suffix.lower() in suffixes.MEDIA else None,
            shown_sha256=features.media_sha256,
            words=features.words,
        )

    def _name_in_weights(self, head: HeadChoice) -> str:
        """Return the name of the checkpoint's subject. A fitted head starts from the average one."""
        return next((name for name, row in self.config.subjects.items() if row == head), "average")


def _describe_recipe(recipe: Mapping[str, Any]) -> str:
    groups = " and ".join("+".join(map(str, group)) for group in recipe["layers"])
    return f"layers {groups} of {recipe['backbone']}"
