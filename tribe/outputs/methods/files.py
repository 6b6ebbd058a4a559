"""Say what was done to make the files that are written together with the paragraph."""

from tribe.brain.meshes import FS_LR, FSAVERAGE5
from tribe.brain.volume import REACH_MM
from tribe.outputs.context import WriteContext
from tribe.outputs.formats.sidecar import describe_grid
from tribe.outputs.methods import references
from tribe.outputs.methods.draft import Draft, listed, literal
from tribe.outputs.methods.predictions import describe_resampling
from tribe.outputs.registry import format_of

_ATLASES = {
    "hcp": ("the HCP-MMP1 atlas", references.HCP),
    "hcp22": ("the 22 sections of the HCP-MMP1 atlas", references.HCP),
    "desikan": ("the Desikan-Killiany atlas", references.DESIKAN),
    **{f"yeo{n}": (f"the atlas of {n} networks", references.YEO) for n in (7, 17)},
    **{f"schaefer{n}": (f"the atlas of {n} parcels", references.SCHAEFER) for n in (100, 200, 400)},
}


def describe_scanner_files(draft: Draft, context: WriteContext) -> None:
    series, options = context.series, context.options
    formats = dict.fromkeys(map(format_of, context.companions))
    suffixes = [f"`{each.suffix}`" for each in formats if options.resamples(each.options)]
    if suffixes and not series.is_map and (options.tr or series.clock != "scanner"):
        lag = series.hemodynamic_offset - series.clock_offset
        sentence = describe_resampling(options.tr or series.repetition_time, lag)
        draft.say(f"{sentence.removesuffix('.')}, in the {listed(suffixes)} output.")


def describe_regions(draft: Draft, context: WriteContext) -> None:
    series, options, record = context.series, context.options, context.series.analysis or {}
    is_used = options.regions or any("regions" in format_of(path).options for path in context.companions)
    if not is_used or not series.space.is_known:
        return
    atlas, sources = options.cortical_atlas, []
    if series.space.has_cortex and atlas.files:
        sources.append(f"the atlas {literal(atlas.name)}")
    elif series.space.has_cortex:
        name, reference = _ATLASES[atlas.name]
        sources.append(f"{name} {draft.cite(reference)}")
    if series.space.has_subcortex and options.can_locate(series.space):
        sources.append("the Harvard-Oxford subcortical atlas")
    if not sources:
        return
    chosen = f" ({', '.join(map(literal, options.regions))})" if options.regions else ""
    pooled = ", with the two hemispheres joined" if options.pooled else ""
    draft.say(f"Values were averaged within regions{chosen} of {listed(sources)}{pooled}.")
    if "Test" in record:
        draft.say("The regions' means were tested in the same way, with the correction across those regions.")


def describe_volumes(draft: Draft, context: WriteContext) -> None:
    if context.series.space.has_cortex and any(format_of(path).is_volume for path in context.companions):
        draft.say(
            f"Surface values were projected into MNI152 space ({describe_grid(context.options.grid)}) by "
            f"registration fusion {draft.cite(references.REGISTRATION_FUSION)}. Each voxel within "
            f"{REACH_MM:g} mm of the surface took its nearest sample, without smoothing."
        )


def describe_meshes(draft: Draft, context: WriteContext) -> None:
    mesh = context.options.mesh
    is_used = any("space" in format_of(path).options for path in context.companions)
    if is_used and mesh is not FSAVERAGE5 and context.series.space.has_cortex:
        draft.say(
            f"Surface values were resampled to {'fs_LR 32k' if mesh is FS_LR else mesh.name} by barycentric "
            "interpolation on the registered spheres, leaving out the medial wall."
        )


def describe_threshold(draft: Draft, context: WriteContext) -> None:
    threshold = context.options.threshold
    if threshold and any("threshold" in format_of(path).options for path in context.companions):
        draft.say(f"For display only, values closer to zero than {threshold:g} were left uncoloured.")
