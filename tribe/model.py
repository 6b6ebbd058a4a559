"""`load` and `Model`: the Python interface to the engine."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tribe.core import forks
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.files import PathName
from tribe.core.options import (
    ExtractOptions,
    PredictOptions,
    Subject,
    check_extract_options,
    parse_modalities,
)
from tribe.core.progress import ProgressCallback, report_to
from tribe.core.words import Words
from tribe.engine import pipeline
from tribe.engine.loading import LoadOptions, weights_or_default
from tribe.features import Features
from tribe.inputs.in_memory.stimulus import Stimulus
from tribe.inputs.opening import DataFrame, ReadOptions, StimulusLike, list_stimuli, require_raw
from tribe.prediction import Prediction

if TYPE_CHECKING:
    from tribe.analysis.experiments import Experiment
    from tribe.analysis.explanations import Explanation
    from tribe.analysis.study_scores import StudyScore
    from tribe.core.heads import FittedHead
    from tribe.engine.network.plain import PlainNetwork
    from tribe.engine.predictor import Predictor
    from tribe.outputs.options import AtlasName, RegionNames


def load(
    weights: PathName | None = None,
    *,
    device: str = "auto",
    backend: str = "auto",
    precision: str = "auto",
    text_model: PathName | None = None,
    audio_model: PathName | None = None,
    video_model: PathName | None = None,
    speech_model: PathName | None = None,
    cache_dir: PathName | None = None,
    cache: bool = True,
    subcortical_weights: PathName | None = None,
) -> Model:
    """Open and check the weights, downloading them if necessary.

    The network and each backbone (a pretrained model that extracts features) move to the device when they
    are first needed, and stay there.

    Parameters
    ----------
    weights : str or Path, optional
        A hub id with an optional `@revision`, a folder, a file, or `untrained` for seeded noise. The default
        is `$TRIBE_WEIGHTS`, or else `facebook/tribev2`.
    device : str
        `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
    backend : {"auto", "triton", "torch"}
        `auto` uses the Triton kernels where they can run, and plain PyTorch elsewhere.
    precision : {"auto", "fp32", "fp16", "bf16", "fp8"}
        `auto` is fp16 on a GPU and fp32 on a CPU. `fp8` is fp16 with a faster, less exact video encoder.
    text_model : str or Path, optional
        A hub id or folder with a copy of the language model that the weights' config names.
    audio_model : str or Path, optional
        The same for Wav2Vec-BERT.
    video_model : str or Path, optional
        The same for V-JEPA 2.
    speech_model : str or Path, optional
        The Whisper model that recognises speech if there is no transcript.
    cache_dir : str or Path, optional
        Where features are kept for reuse. The default is `$TRIBE_CACHE_DIR`, or else your cache folder.
    cache : bool
        With False, features are neither kept nor reused.
    subcortical_weights : str or Path, optional
        A second set of weights, such as `facebook/tribev2-subcortical`. Every prediction then has its voxels
        after the cortical vertices.

    Returns
    -------
    Model

    Examples
    --------
    >>> model = tribe.load(device="cpu")
    >>> model.backend, model.precision
    ('torch', 'fp32')
    """
    backbones = {"text": text_model, "audio": audio_model, "video": video_model, "speech": speech_model}
    options = LoadOptions(
        weights_or_default(weights),
        str(device),
        backend,
        precision,
        backbones,
        cache_dir,
        cache,
        subcortical_weights,
    )
    return _load_with(options)


def _load_with(options: LoadOptions) -> Model:
    with forks.ModelAtWork():
        return Model(options.load_predictor(), options)


@dataclass(frozen=True)
class Outcome:
    """The result of `Model.predict_many` for one stimulus. Either `prediction` or `error` is None.

    Attributes
    ----------
    path : Path or None
        The stimulus's file. It is None if the stimulus was not given as a path.
    prediction : Prediction or None
        The prediction, if it succeeded.
    error : TribeError or None
        The reason, if it failed.

    Examples
    --------
    >>> [outcome.error is None for outcome in model.predict_many(["clip.mp4", "absent.wav"])]
    [True, False]
    """

    path: Path | None
    prediction: Prediction | None
    error: TribeError | None


class Model:
    """TRIBE v2 on a device. Get one from `tribe.load`.

    Threads may share a model; their calls take turns. The weights' file is memory-mapped, so do not write
    over it while the model is in use. A model pickles as the arguments of `tribe.load`, so another process
    loads its own copy. Start such processes with `spawn`, because a forked one gets one thread and no GPU.

    Attributes
    ----------
    device : str
        Where the model runs, such as `cuda:0`.
    backend : str
        `triton` or `torch`.
    precision : str
        The precision of the matrix products, such as `fp16`.

    Examples
    --------
    >>> model = tribe.load()
    >>> files = model.predict("clip.mp4").save("brain.nii.gz")
    """

    def __init__(self, predictor: Predictor, options: LoadOptions) -> None:
        self._predictor, runtime = predictor, predictor.runtime
        self.device, self.backend, self.precision = str(runtime.device), runtime.backend, runtime.precision
        self._options = options.with_absolute_paths()
        forks.note_device(self.device)

    def predict(
        self,
        stimulus: StimulusLike,
        *,
        subject: Subject = None,
        modalities: str | Iterable[str] | None = None,
        words: Words | None = None,
        language: str | None = None,
        duration: float | None = None,
        stimuli: PathName | None = None,
        align: bool = True,
        ablate: bool = False,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
        progress: ProgressCallback | None = None,
    ) -> Prediction:
        """Predict the brain's response to one stimulus.

        Parameters
        ----------
        stimulus : str, Path, Stimulus, DataFrame, Features or mapping
            Anything that `extract` takes, a feature file, a `tribe.Features`, or a mapping from modality to
            an array of shape (groups, width, steps) or to its file.
        subject : int, str, Path or head, optional
            A head from `fit` or its `.safetensors` file, or an index or name if the weights have individuals.
            The default is the average subject.
        modalities : str or list of str, optional
            As in `extract`.
        words : str, Path, DataFrame or list of (text, start, duration), optional
            As in `extract`.
        language : str, optional
            As in `extract`.
        duration : float, optional
            As in `extract`.
        stimuli : str or Path, optional
            As in `extract`.
        align : bool
            As in `extract`.
        progress : callable, optional
            As in `extract`.
        ablate : bool
            Also predict without each modality, and keep the differences in `Prediction.ablations`.
        tiling : {"seamless", "reference"}
            How a stimulus of 90 s or more is cut up. `reference` gives Meta's numbers, which jump at
            the cuts.
        fast : bool
            Approximate the features of video, and of texts of over 1,025 words. The error is measured on
            this stimulus, and kept in `provenance.fast_error`.
        framing : {"centre", "whole"}
            What the model sees of a picture: a central square, as in training, or all of it, padded with
            black.

        Returns
        -------
        Prediction
            Its `data` has shape (time points, 20484), with one time point for each second.

        Examples
        --------
        >>> model.predict("clip.mp4", modalities="audio,video").provenance.modalities
        ('audio', 'video')
        >>> model.predict({"audio": audio}).data.shape
        (2, 20484)
        """
        options = self._check_options(subject, modalities, ablate, tiling, fast, framing)
        with forks.ModelAtWork():
            reading = ReadOptions(options.modalities, words, language, duration, align, stimuli)
            opened = reading.open_alone(stimulus)
            return self._predictor.predict(opened, options, report_to(progress))

    def predict_many(
        self,
        stimuli: StimulusLike | Iterable[StimulusLike],
        *,
        subject: Subject = None,
        modalities: str | Iterable[str] | None = None,
        language: str | None = None,
        duration: float | None = None,
        align: bool = True,
        ablate: bool = False,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
    ) -> Iterator[Outcome]:
        """Predict many stimuli. This is faster than a loop over `predict`, and a bad file does not stop it.

        Parameters
        ----------
        stimuli : iterable of str, Path, Stimulus, DataFrame, Features or mapping
            Anything that `predict` takes, and folders, which stand for the stimuli in them.
        subject : int, str, Path or head, optional
            As in `predict`.
        modalities : str or list of str, optional
            As in `extract`.
        language : str, optional
            As in `extract`.
        duration : float, optional
            The seconds for which each still image is shown. Other stimuli ignore it.
        align : bool
            As in `extract`.
        ablate : bool
            As in `predict`.
        tiling : {"seamless", "reference"}
            As in `predict`.
        fast : bool
            As in `predict`.
        framing : {"centre", "whole"}
            As in `predict`.

        Returns
        -------
        iterator of Outcome
            One for each stimulus, in order. The work is done as you iterate.

        Examples
        --------
        >>> for outcome in model.predict_many(["clip.mp4", {"audio": audio}, "absent.wav"]):
        ...     print(outcome.path, outcome.error or outcome.prediction.data.shape)
        clip.mp4 (2, 20484)
        None (2, 20484)
        absent.wav absent.wav: no such file; check the path
        """
        options = self._check_options(subject, modalities, ablate, tiling, fast, framing)
        reading = ReadOptions(options.modalities, language=language, duration=duration, align=align)
        items = map(pipeline.WorkItem, list_stimuli(stimuli))
        opened = pipeline.read_ahead(items, lambda item: reading.open_listed(item.stimulus))

        def outcomes() -> Iterator[Outcome]:
            with forks.ModelAtWork():
                for item in pipeline.predict_items(self._predictor, opened, options):
                    yield Outcome(item.path, item.value, item.error)

        return outcomes()

    def extract(
        self,
        stimulus: PathName | Stimulus | DataFrame,
        *,
        modalities: str | Iterable[str] | None = None,
        words: Words | None = None,
        language: str | None = None,
        duration: float | None = None,
        stimuli: PathName | None = None,
        align: bool = True,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
        progress: ProgressCallback | None = None,
    ) -> Features:
        """Compute the features of one stimulus. This is the slow part of `predict`.

        Parameters
        ----------
        stimulus : str, Path, Stimulus or DataFrame
            A video, a sound, a still image, a plain text, a timed transcript, a `tribe.Stimulus`, or a BIDS
            events table with a `stim_file` column. A table may be a DataFrame.
        modalities : str or list of str, optional
            Which of `text`, `audio` and `video` to use, such as `"audio,video"`. The default is all that the
            stimulus has.
        words : str, Path, DataFrame or list of (text, start, duration), optional
            A timed transcript, with times in seconds. The default is a transcript with the stimulus's name
            beside it, or else speech recognition.
        language : str, optional
            The spoken language, as a code or an English name. By default it is detected.
        duration : float, optional
            The seconds for which a still image is shown. Images need it, and other stimuli refuse it.
        stimuli : str or Path, optional
            The folder in which an events table's `stim_file` is looked up. The default is the table's folder,
            and then its data set's `stimuli/`.
        align : bool
            Time the words of subtitles by the speech, which needs Whisper. With False, each subtitle's time
            is shared out among its words, which can be a second off.
        tiling : {"seamless", "reference"}
            As in `predict`.
        fast : bool
            As in `predict`.
        framing : {"centre", "whole"}
            As in `predict`.
        progress : callable, optional
            Called as `progress(done, total)`. The count starts again for each model that runs.

        Returns
        -------
        Features
            An array of shape (groups, width, steps) for each modality, with two steps a second.

        Examples
        --------
        >>> features = model.extract("clip.mp4", words=[("Hello", 0.5, 0.3), ("there.", 0.8, 0.4)])
        >>> features.duration, features.video.shape[-1]
        (2.0, 4)
        """
        check_extract_options(tiling, framing)
        reading = ReadOptions(parse_modalities(modalities), words, language, duration, align, stimuli)
        with forks.ModelAtWork():
            features = self._predictor.extract(
                require_raw(reading.open_alone(stimulus)),
                ExtractOptions(tiling, fast, framing),
                report_to(progress),
            )
        return Features(**vars(features))

    def embed(
        self,
        stimulus: StimulusLike,
        *,
        modalities: str | Iterable[str] | None = None,
        words: Words | None = None,
        language: str | None = None,
        duration: float | None = None,
        stimuli: PathName | None = None,
        align: bool = True,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
        progress: ProgressCallback | None = None,
    ) -> Array:
        """Return the network's representation of a stimulus: what its output head reads at each time point.

        The head is linear, so every predicted vertex is a weighted sum of these values plus a constant. The
        embedding is the same for all subjects. With `subcortical_weights`, it is the cortical network's.

        Parameters
        ----------
        stimulus : str, Path, Stimulus, DataFrame, Features or mapping
            As in `predict`.
        modalities : str or list of str, optional
            As in `extract`.
        words : str, Path, DataFrame or list of (text, start, duration), optional
            As in `extract`.
        language : str, optional
            As in `extract`.
        duration : float, optional
            As in `extract`.
        stimuli : str or Path, optional
            As in `extract`.
        align : bool
            As in `extract`.
        progress : callable, optional
            As in `extract`.
        tiling : {"seamless", "reference"}
            As in `predict`.
        fast : bool
            As in `predict`.
        framing : {"centre", "whole"}
            As in `predict`.

        Returns
        -------
        float32 array of shape (time points, hidden)
            `hidden` is 1152 for the published weights.

        Examples
        --------
        >>> embedding = model.embed("clip.mp4")
        >>> model.network().head(torch.from_numpy(embedding).to(model.device)).shape  # what `predict` gives
        torch.Size([2, 20484])
        """
        check_extract_options(tiling, framing)
        options, report = (
            PredictOptions(
                modalities=parse_modalities(modalities), tiling=tiling, fast=fast, framing=framing
            ),
            report_to(progress),
        )
        with forks.ModelAtWork():
            reading = ReadOptions(options.modalities, words, language, duration, align, stimuli)
            opened = reading.open_alone(stimulus)
            return self._predictor.embed(self._predictor.to_windows(opened, options, report), report)

    def experiment(
        self,
        design: Any,
        contrasts: str | Iterable[str] | None = None,
        *,
        estimate: str = "glm",
        seed: int | None = None,
        fdr: float = 0.05,
        stimuli: PathName | None = None,
        subject: Subject = None,
        modalities: str | Iterable[str] | None = None,
        language: str | None = None,
        align: bool = True,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
        progress: ProgressCallback | None = None,
    ) -> Experiment:
        """Present an experiment's trials in one run, and test contrasts between its conditions.

        Parameters
        ----------
        design : str, Path, DataFrame or dict of columns
            A BIDS events table, or a folder with a subfolder of stimuli for each condition.
        contrasts : str or list of str, optional
            Expressions such as `"faces - places"`. The default is each condition against the others.
        estimate : {"glm", "onset"}
            As in `tribe.glm`.
        seed : int, optional
            Orders a folder's trials. The default is 0.
        fdr : float
            As in `tribe.glm`.
        stimuli : str or Path, optional
            Where `stim_file` is looked up. The default is the table's folder, then the data set's `stimuli/`.
        subject : int, str, Path or head, optional
            As in `predict`.
        modalities : str or list of str, optional
            As in `extract`.
        language : str, optional
            As in `extract`.
        align : bool
            As in `extract`.
        tiling : {"seamless", "reference"}
            As in `predict`.
        fast : bool
            As in `predict`.
        framing : {"centre", "whole"}
            As in `predict`.
        progress : callable, optional
            As in `extract`.

        Returns
        -------
        dict of str to Contrast
            Each contrast by its expression. The dict also has `prediction`, which is the whole run, and
            `save(folder, formats="nii.gz", **options)`, which writes what `tribe experiment` writes. Its
            options are those of `Contrast.save`.

        Examples
        --------
        >>> events = {
        ...     "onset": [8, 16, 24, 32],
        ...     "duration": [2, 2, 2, 2],
        ...     "trial_type": ["story", "list", "list", "story"],
        ...     "text": ["The baker lit his oven.", "Oven the his lit.", "Fell the all rain.", "Rain fell."],
        ... }
        >>> results = model.experiment(events, contrasts=["story - list"])
        >>> results["story - list"].maps["t"].data.shape
        (1, 20484)
        """
        from tribe.analysis.experiments import PreparedExperiment, read_design

        options = self._check_options(subject, modalities, False, tiling, fast, framing)
        reading = ReadOptions(options.modalities, language=language, align=align)
        with forks.ModelAtWork():
            prepared = PreparedExperiment.of(
                read_design(design, stimuli, seed), contrasts, estimate, fdr, reading
            )
            prediction = self._predictor.predict(prepared.run.stimulus, options, report_to(progress))
        return prepared.analyse(prediction)

    def explain(
        self,
        stimulus: StimulusLike,
        regions: RegionNames,
        *,
        window: tuple[float, float] | None = None,
        atlas: AtlasName = "hcp",
        subcortical_mask: PathName | None = None,
        subject: Subject = None,
        modalities: str | Iterable[str] | None = None,
        words: Words | None = None,
        language: str | None = None,
        duration: float | None = None,
        stimuli: PathName | None = None,
        align: bool = True,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
        progress: ProgressCallback | None = None,
    ) -> Explanation:
        """Find the seconds and words that drive some regions, by taking each out in turn.

        Parameters
        ----------
        stimulus : str, Path, Stimulus, DataFrame, Features or mapping
            As in `predict`. Features hold no vectors of single words, so their text goes by the second.
        regions : str or list of str
            As `select` in `Prediction.regions`. The target is the mean response of all their vertices.
        window : (float, float), optional
            Average the target over the time points that start from the first second and before the second.
        atlas : str or Path, or a pair of them
            As in `Prediction.regions`.
        subcortical_mask : str or Path, optional
            As in `Prediction.save`.
        subject : int, str, Path or head, optional
            As in `predict`.
        modalities : str or list of str, optional
            As in `extract`.
        words : str, Path, DataFrame or list of (text, start, duration), optional
            As in `extract`.
        language : str, optional
            As in `extract`.
        duration : float, optional
            As in `extract`.
        stimuli : str or Path, optional
            As in `extract`.
        align : bool
            As in `extract`.
        tiling : {"seamless", "reference"}
            As in `predict`.
        fast : bool
            As in `predict`.
        framing : {"centre", "whole"}
            As in `predict`.
        progress : callable, optional
            As in `extract`.

        Returns
        -------
        dict of str to list
            The table by column, ready for `pandas.DataFrame`: `modality`, `onset`, `duration`, `word` and
            `effect`, which is the target minus the target without that part. The dict also has `target`,
            the unchanged `prediction`, and `save(path, *more, style=None, title=None, force=False)`, which
            writes what `tribe explain` writes.

        Examples
        --------
        >>> table = model.explain("clip.mp4", regions="STSdp")
        >>> table["modality"], table["word"][0]
        (['text', 'audio', 'audio', 'video', 'video'], 'Hello')
        >>> files = table.save("why.tsv")
        """
        from tribe.analysis.explanations import Question
        from tribe.outputs.options import SaveOptions

        options = self._check_options(subject, modalities, False, tiling, fast, framing)
        chosen = SaveOptions.parse(atlas=atlas, regions=regions, subcortical_mask=subcortical_mask)
        question = Question.of(chosen, window)
        with forks.ModelAtWork():
            reading = ReadOptions(options.modalities, words, language, duration, align, stimuli)
            return question.answer(
                self._predictor, reading.open_alone(stimulus), options, report_to(progress)
            )

    def score(
        self,
        runs: PathName | DataFrame | Mapping[str, Any],
        *,
        subject: Subject = None,
        modalities: str | Iterable[str] | None = None,
        language: str | None = None,
        align: bool = True,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
        subcortical_mask: PathName | None = None,
        progress: ProgressCallback | None = None,
    ) -> StudyScore:
        """Score the model against every run and subject of a study. Each stimulus is predicted once.

        Parameters
        ----------
        runs : str, Path, DataFrame or mapping of columns
            A row for each run: `subject`, `stimulus` and `recording`, and optionally `onset`, `tr`,
            `confounds` and `atlas`. Paths are relative to the table's file. A stimulus is media, features
            or a saved prediction.
        subject : int, str, Path or head, optional
            As in `predict`. A head is not scored on the recordings that it was fitted on.
        modalities : str or list of str, optional
            As in `extract`.
        language : str, optional
            As in `extract`.
        align : bool
            As in `extract`.
        tiling : {"seamless", "reference"}
            As in `predict`.
        fast : bool
            As in `predict`.
        framing : {"centre", "whole"}
            As in `predict`.
        subcortical_mask : str or Path, optional
            As in `Prediction.save`.
        progress : callable, optional
            As in `extract`.

        Returns
        -------
        object
            It has the whole brain's `r` (the mean of the subjects') and `p`; `group_r`, `ceiling` and
            `group_ceiling`, each None if there is none; `subjects`, a table by column; and `maps`,
            `regions()` and `save()` as a `Score` has them. Each map's `data` has shape (1, vertices).

        Examples
        --------
        >>> import numpy
        >>> _ = long_prediction.save("film.npz")
        >>> numpy.save("bold.npy", long_prediction.resample(tr=1).data)
        >>> runs = {"subject": ["01"], "stimulus": ["film.npz"], "recording": ["bold.npy"], "tr": [1]}
        >>> scores = model.score(runs)
        >>> scores.subjects["subject"], round(scores.r, 3), scores.ceiling
        (['01'], 1.0, None)
        """
        from tribe.analysis.studies import read_study
        from tribe.analysis.study_scores import score_study
        from tribe.outputs.options import SaveOptions

        options = self._check_options(subject, modalities, False, tiling, fast, framing)
        subcortex = SaveOptions.parse(subcortical_mask=subcortical_mask).subcortex
        with forks.ModelAtWork():
            reading = ReadOptions(options.modalities, language=language, align=align)
            study = read_study(runs, self._predictor.space, subcortex, reading, allow_predictions=True)
            return score_study(study, lambda: self._predictor, options, report_to(progress))

    def network(self, *, subject: Subject = None) -> PlainNetwork:
        """Return the network as a `torch.nn.Module`, on which hooks and gradients work.

        Call it with the keyword arguments `text`, `audio` and `video`, and leave out a modality that is
        absent. Each is a tensor of shape (batch, groups, width, steps): for the published weights, 2 groups
        of width 3072, 1024 and 1408, and at most 200 steps (100 s). The result has the shape
        (batch, time points, vertices).

        Its parts run in this order: `input_projection`, `layers` (each with `attention` and `feed_forward`),
        `final_norm`, the averaging of steps into time points, and `head`. Shorter input is padded to the
        full 200 steps, and hooks see that padding, so keep `output[:, :steps]`. On a CPU, PyTorch's
        attention has no second derivatives.

        Each call makes a new fp32 copy on the model's device, so changing it does not affect `predict`. With
        `subcortical_weights`, it is the cortical network.

        Parameters
        ----------
        subject : int, str, Path or head, optional
            Whose head to use, as in `predict`.

        Returns
        -------
        torch.nn.Module

        Examples
        --------
        Find how the audio features drive vertex 1000:

        >>> network = model.network().requires_grad_(False)  # saves 0.7 GB of gradients for the weights
        >>> x = torch.tensor(audio[None], requires_grad=True)
        >>> network(audio=x)[0, :, 1000].sum().backward()
        >>> x.grad.shape == x.shape
        True

        Record the output of the first layer:

        >>> outputs = []
        >>> hook = network.layers[0].register_forward_hook(lambda layer, x, y: outputs.append(y))
        >>> responses = network(audio=x)
        >>> outputs[0][:, : x.shape[-1]].shape[:2]  # (batch, steps), without the padding
        torch.Size([1, 4])
        """
        with forks.ModelAtWork():
            return self._predictor.copy_network(subject)

    def fit(
        self,
        runs: PathName | DataFrame | Mapping[str, Any],
        *,
        modalities: str | Iterable[str] | None = None,
        language: str | None = None,
        align: bool = True,
        tiling: str = "seamless",
        fast: bool = False,
        framing: str = "centre",
        subcortical_mask: PathName | None = None,
        progress: ProgressCallback | None = None,
    ) -> dict[str, FittedHead]:
        """Fit an output head to each subject's own fMRI. The model itself is not changed.

        A warning names each subject for whom the fit did not help. A head takes 94 MB for the published
        weights; `tribe fit` saves each one as soon as it is done.

        Parameters
        ----------
        runs : str, Path, DataFrame or mapping of columns
            As in `score`, but each stimulus must be media or features. A subject needs at least 120 s of
            distinct stimulus.
        modalities : str or list of str, optional
            As in `extract`.
        language : str, optional
            As in `extract`.
        align : bool
            As in `extract`.
        tiling : {"seamless", "reference"}
            As in `predict`.
        fast : bool
            As in `predict`.
        framing : {"centre", "whole"}
            As in `predict`.
        subcortical_mask : str or Path, optional
            As in `Prediction.save`, if the model's `weights` are subcortical ones.
        progress : callable, optional
            As in `extract`.

        Returns
        -------
        dict of str to head
            Give a head as `subject` to predict that person. It has `save(path)`, its r on held-out data as
            `score`, and the average subject's r on the same data as `average_score`.

        Examples
        --------
        >>> head = model.fit("runs.tsv")["sub-01"]
        >>> head.score > head.average_score
        True
        >>> model.predict("clip.mp4", subject=head.save("sub-01.safetensors")).data.shape
        (2, 20484)
        """
        from tribe.analysis.fitting import Fitting, warn_unless_helped
        from tribe.outputs.options import SaveOptions

        options = self._check_options(None, modalities, False, tiling, fast, framing)
        subcortex = SaveOptions.parse(subcortical_mask=subcortical_mask).subcortex
        with forks.ModelAtWork():
            reading = ReadOptions(options.modalities, language=language, align=align)
            fitting = Fitting(runs, lambda: self._predictor, reading, options, subcortex)
            heads = {head.name: head for head in fitting.heads(report_to(progress))}
        for head in heads.values():
            warn_unless_helped(head)
        return heads

    def __reduce__(self) -> tuple[Callable[[LoadOptions], Model], tuple[LoadOptions]]:
        return _load_with, (self._options,)

    def __repr__(self) -> str:
        return f"<tribe.Model {self._predictor.name} on {self.device}, {self.backend}, {self.precision}>"

    def _check_options(
        self,
        subject: Subject,
        modalities: str | Iterable[str] | None,
        ablate: bool,
        tiling: str,
        fast: bool,
        framing: str,
    ) -> PredictOptions:
        check_extract_options(tiling, framing)
        head = self._predictor.head_for(subject)  # an unknown subject fails before the slow work
        subject = subject if isinstance(head, int) else head  # a head's file may change meanwhile
        return PredictOptions(subject, parse_modalities(modalities), ablate, tiling, fast, framing)
