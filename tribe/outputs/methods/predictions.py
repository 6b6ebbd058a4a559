"""Say how the values were predicted. Whatever the provenance does not record is left unsaid."""

from tribe.core.provenance import describe_fast_error
from tribe.core.spaces import N_VERTICES, N_VOXELS
from tribe.outputs.context import WriteContext
from tribe.outputs.methods import references
from tribe.outputs.methods.draft import Draft, listed, literal, seconds
from tribe_weights.config import MODALITIES

# A model is cited only if its name shows what it is. A folder with another name could hold any model.
_KNOWN_MODELS = {
    "llama-3": references.LLAMA,
    "w2v-bert-2": references.WAV2VEC_BERT,
    "vjepa2": references.VJEPA,
    "openai/whisper": references.WHISPER,
}
_TILINGS = {
    "seamless": "overlap by half and are blended",
    "reference": "follow each other without overlap, as in the model's original code",
}
_SHORTCUTS = {
    "video": "every second video clip was encoded and the others were interpolated",
    "text": "the later words of long texts shared their contexts",
}


def describe_model(draft: Draft, context: WriteContext) -> None:
    series, provenance = context.series, context.series.provenance
    parts = []
    if series.space.has_cortex:
        parts.append(
            f"the {N_VERTICES:,} vertices of the fsaverage5 surface {draft.cite(references.FSAVERAGE)}"
        )
    if series.space.has_subcortex:
        parts.append(f"{N_VOXELS:,} subcortical voxels")
    if provenance.is_unknown:
        draft.say("What made the values is not recorded.")
        if parts:
            draft.say(f"They were taken to lie at {listed(parts)}.")
        return
    if provenance.untrained:
        draft.say("**The weights were untrained (seeded noise), so the results say nothing about a brain.**")
    if provenance.made_up:
        draft.say("**The features were made up, so the results say nothing about a brain.**")
    place = f" at {listed(parts)}" if parts else ""
    draft.say(f"BOLD responses were predicted{place} with TRIBE v2 {draft.cite(references.TRIBE)}.")
    if provenance.weights and not provenance.untrained:
        revision = f", revision {literal(provenance.revision)}" if provenance.revision else ""
        draft.say(f"The weights were {literal(provenance.weights)}{revision}.")
    if provenance.subject:
        is_average = provenance.subject == "average"
        subject = "the model's average subject" if is_average else f"subject {literal(provenance.subject)}"
        draft.say(f"The predictions are for {subject}, and are not measurements.")
    if provenance.software:
        precision = f", with the network in {literal(provenance.precision)}" if provenance.precision else ""
        draft.say(f"They were computed by {literal(provenance.software)}{precision}.")


def describe_head(draft: Draft, context: WriteContext) -> None:
    if not (provenance := context.series.provenance).head_sha256:
        return
    count = len(provenance.fitted_on or ())
    draft.say(
        f"The output head was fitted to {count} {'run' if count == 1 else 'runs'} of this subject: one gain "
        "on the average subject's prediction, and ridge regression from the network's embedding to the "
        "remainder, with a penalty for each vertex chosen by cross-validation, using himalaya "
        f"{draft.cite(references.HIMALAYA)}. The regression was kept only if it raised r on held-out data. "
        "The rest of the network was not changed."
    )
    if context.series.space.has_cortex and context.series.space.has_subcortex:
        draft.say("The subcortical predictions are the average subject's.")


def describe_features(draft: Draft, context: WriteContext) -> None:
    provenance = context.series.provenance
    extractors = provenance.extractors or {}
    if modalities := [name for name in MODALITIES if name in (provenance.modalities or ())]:
        draft.say(f"The network was given {listed(modalities)} features.")
    for name in (name for name in MODALITIES if name in extractors):
        model, _, precision = str(extractors[name]).rpartition(" in ")
        source = f"{_model(draft, model)} in {literal(precision)}" if model else _model(draft, precision)
        draft.say(f"{name.capitalize()} features came from {source}.")
    if "words" in extractors:
        draft.say(f"The words and their times came from {_model(draft, extractors['words'])}.")
    if provenance.framing == "whole":
        draft.say("Each frame was padded with black, so that the video encoder saw all of it.")
    elif provenance.framing == "centre":
        draft.say("The video encoder saw a central square of each frame.")


def describe_approximations(draft: Draft, context: WriteContext) -> None:
    provenance = context.series.provenance
    if provenance.has_fp8_video:
        draft.say("The video encoder's 8-bit arithmetic makes its features approximate.")
    if errors := {name: error for name, error in (provenance.fast_error or {}).items() if name in _SHORTCUTS}:
        draft.say(
            f"Features were approximated (`--fast`): {listed(_SHORTCUTS[name] for name in errors)}. In a "
            "sample, their RMS error relative to their variation over time was: "
            f"{describe_fast_error(errors)}."
        )
    elif provenance.fast and context.series.is_map:  # its stimuli's errors are not kept
        draft.say("Approximate features (`--fast`) were allowed for some or all of the stimuli.")
    if provenance.tiling in _TILINGS:
        draft.say(
            f"The tiling was `{provenance.tiling}`: if a stimulus is longer than the network's window, the "
            f"windows {_TILINGS[provenance.tiling]}."
        )
    if provenance.video_tiling not in (None, provenance.tiling):
        draft.say(f"The video features were extracted with the {literal(provenance.video_tiling)} tiling.")


def describe_series(draft: Draft, context: WriteContext) -> None:
    """Describe the stimulus and the time axis. A map has neither."""
    series, provenance = context.series, context.series.provenance
    if series.is_map:
        return
    if provenance.stimulus and not series.is_difference:
        duration = f", which lasts {series.duration:g} s" if series.duration else ""
        draft.say(f"The input was {literal(provenance.stimulus)}{duration}.")
    if series.clock == "scanner":
        draft.say(describe_resampling(series.repetition_time, series.hemodynamic_offset))
    elif not provenance.is_unknown:
        draft.say(
            f"The prediction has a time point every {series.repetition_time:g} s, and is aligned to the "
            f"stimulus: the haemodynamic lag of {series.hemodynamic_offset:g} s is removed."
        )
    if series.quantity and not series.analysis:
        kind = "the difference" if series.is_difference else "the quantity"
        draft.say(f"The values are {kind} {literal(series.quantity)}.")
    if series.excerpt and (series.analysis or {}).get("Method") != "comparison":
        draft.say(f"Only the time points {seconds(*series.excerpt)} were kept.")
    if ablated := [name for name in MODALITIES if name in series.ablations]:
        draft.say(
            f"The contribution of each modality ({', '.join(ablated)}) was taken as the prediction minus the "
            "prediction without that modality."
        )


def describe_resampling(tr: float, lag: float) -> str:
    return (
        f"To match a scanner, the values were delayed by {lag:g} s and interpolated linearly to a repetition "
        f"time of {tr:g} s."
    )


def _model(draft: Draft, name: str) -> str:
    known = [reference for part, reference in _KNOWN_MODELS.items() if part in str(name).lower()]
    return " ".join([literal(name), *map(draft.cite, known)])
