"""Compare two stimuli. Position matters to the network, so their features are cropped before it runs."""

from dataclasses import replace

from tribe.analysis.comparison_features import describe_changes, find_changes
from tribe.analysis.comparison_frames import describe_changes_outside_square
from tribe.analysis.comparison_time import share_features
from tribe.analysis.comparisons import Comparison, describe_unseen_difference
from tribe.core.errors import TribeError
from tribe.core.options import PredictOptions
from tribe.core.progress import Progress
from tribe.engine.network.tiling import window_starts
from tribe.engine.network.windows import Windows
from tribe.engine.predictor import LengthCheck, Predictor
from tribe.inputs.opening import OpenStimulus
from tribe.inputs.raw import RawStimulus
from tribe.prediction import Prediction
from tribe_weights.config import FEATURE_RATE, MODALITIES


def check_stimuli(
    a: OpenStimulus, b: OpenStimulus, offset: float, options: PredictOptions, mixed: bool
) -> None:
    """Raise for what is known to fail before any model is loaded."""
    if a.duration and b.duration:
        share_features((a.duration, b.duration), offset)
    settings = [_video_settings(stimulus, options) for stimulus in (a, b)]
    for flag in () if mixed else sorted(settings[0].keys() & settings[1].keys()):
        if settings[0][flag] != settings[1][flag]:
            raise TribeError(
                f"only {'A' if settings[0][flag] else 'B'} has {flag}, which alone would show as a "
                "difference; extract both alike, or use --mixed if you mean to compare it"
            )


def compare_stimuli(
    predictor: Predictor,
    stimuli: tuple[OpenStimulus, OpenStimulus],
    names: tuple[str, str],
    options: PredictOptions,
    progress: Progress,
    *,
    offset: float,
    mixed: bool,
    check: LengthCheck = None,
) -> Comparison:
    """Extract both stimuli if necessary, and predict the time that they share."""
    # Features come first, so that an error in them does not wait for the other's extraction.
    order = sorted((0, 1), key=lambda side: isinstance(stimuli[side], RawStimulus))
    whole = {side: predictor.to_windows(stimuli[side], options, progress, check) for side in order}
    shared = share_features((whole[0].duration, whole[1].duration), offset)
    starts = (shared.start, shared.start + shared.offset)
    n_steps = min(_count_steps(whole[side]) - round(starts[side] * FEATURE_RATE) for side in (0, 1))
    cropped = [_crop(whole[side], starts[side], n_steps, shared.end - shared.start) for side in (0, 1)]
    a, b = (
        _at_own_time(predictor.predict_windows(cropped[side], options, progress), starts[side], whole[side])
        for side in (0, 1)
    )
    changes = find_changes(cropped[0].arrays, cropped[1].arrays, n_steps, shared)
    changed, remarks = {name: change.spans for name, change in changes.items()}, describe_changes(changes)
    if shared.offset != offset:
        remarks.append(f"Features have two steps a second, so the offset was rounded to {shared.offset:g} s.")
    pictures = [each.picture for each in stimuli if isinstance(each, RawStimulus) and each.picture]
    if len(pictures) == 2 and a.provenance.framing == b.provenance.framing == "centre":
        remarks += describe_changes_outside_square(pictures[0], pictures[1], shared, offset)
    elif not any(changed.values()):
        remarks += describe_unseen_difference(a, b)
    return Comparison(names, a, b, shared, mixed=mixed, remarks=remarks, changed_features=changed)


def _video_settings(stimulus: OpenStimulus, options: PredictOptions) -> dict[str, bool]:
    """Return whether each option that changes the video's features is in effect, as far as that is known."""
    if isinstance(stimulus, RawStimulus):
        if not (stimulus.picture and "video" in stimulus.modalities):
            return {}
        fast = {} if stimulus.picture.is_still or options.fast else {"--fast": False}
        return {"--framing whole": options.framing == "whole", **fast}
    if stimulus.video is None or "video" not in (options.modalities or MODALITIES):
        return {}
    fast = {"--fast": True} if "video" in (stimulus.fast_error or {}) else {}
    return {"--framing whole": stimulus.framing == "whole", **fast}


def _count_steps(windows: Windows) -> int:
    """Return a stimulus's length in steps. Its text features may end earlier, with the last word."""
    return max(round(windows.duration * FEATURE_RATE), *(array.shape[1] for array in windows.arrays.values()))


def _crop(windows: Windows, start: float, n_steps: int, duration: float) -> Windows:
    first = round(start * FEATURE_RATE)
    return replace(
        windows,
        arrays={name: array[:, first : first + n_steps] for name, array in windows.arrays.items()},
        duration=duration,
        starts=window_starts(duration, windows.config, windows.tiling),
    )


def _at_own_time(prediction: Prediction, start: float, whole: Windows) -> Prediction:
    """Give the prediction of cropped features the times that they have in their stimulus."""
    is_cropped = prediction.duration != whole.duration
    return replace(
        prediction.without_padding(),
        start=start,
        duration=whole.duration,
        uncropped_end=whole.duration if is_cropped else None,
    )
