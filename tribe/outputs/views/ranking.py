"""Choose the regions to list. The terminal, pictures, movies and pages all show this one listing."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from tribe.brain.anatomy import outside_medial_wall
from tribe.brain.atlas import Atlas, area_of
from tribe.core.spaces import Space
from tribe.outputs.context import Listing, Response, WriteContext
from tribe.outputs.options import SaveOptions

N_REGIONS_OF_A_MAP = 8
EDGE_NOTE = "* near the biased start or end"


def list_regions(context: WriteContext, count: int) -> Listing:
    """Return the `count` regions with the highest mean over time, and all that the user has named.

    A region's two sides are joined unless a side was named. A signed map lists its most negative regions too.
    """
    if context.listing:
        return with_details(context.listing, context.options, context.series.space)
    series, options = context.series.without_padding(), context.options
    atlas, analysis = context.regions(or_cortex=True), series.analysis or {}
    curves, sizes, responses = atlas.means(series.data).T, atlas.sizes, []
    candidates, named = _candidates(context, atlas)
    for name, members in candidates.items():
        indices = [atlas.regions.index(member) for member in members]
        curve = np.average(curves[indices], axis=0, weights=sizes[indices]).astype(np.float32)
        mean, peak_time = float(curve.mean(dtype=np.float64)), float(series.times[curve.argmax()])
        if name in named or mean or not analysis.get("Thresholded"):
            responses.append(Response(name, tuple(members), curve, mean, float(curve.max()), peak_time))
    is_signed = series.is_difference or (series.is_map and analysis.get("Statistic") != "r")
    means, is_named = np.array([r.mean for r in responses]), [r.region in named for r in responses]
    chosen = [
        responses[i] for i in rank(means, is_named, N_REGIONS_OF_A_MAP if series.is_map else count, is_signed)
    ]
    columns = {"mean": format_apart([response.mean for response in chosen])}
    notes = []
    if not series.is_map:
        columns["peak"] = format_apart([response.peak for response in chosen])
        columns["peak at"] = [
            f"{r.peak_time:g} s{'*' if series.is_near_edge(r.peak_time) else ''}" for r in chosen
        ]
        notes = [EDGE_NOTE] if any(cell.endswith("*") for cell in columns["peak at"]) else []
    elif analysis.get("Thresholded") and not series.data.any():
        notes = [describe_null_result(analysis.get("FalseDiscoveryRate", 0.05), has_regions=False)]
    return with_details(Listing(listing_title(options), chosen, columns, notes), options, series.space)


def with_details(listing: Listing, options: SaveOptions, space: Space) -> Listing:
    """Give each response its plain name, and replace groups among its members by the atlas's own regions."""
    parts = {region.name: region.parts for region in options.chosen_regions(space, or_cortex=True).entries}
    responses = [
        response._replace(
            members=tuple(part for member in response.members for part in parts.get(member) or [member]),
            plain_name=options.plain_name(response.region),
        )
        for response in listing.responses
    ]
    return listing._replace(responses=responses)


def listing_title(options: SaveOptions) -> str:
    return "Chosen regions" if options.regions else "Strongest regions"


def rank(values: NDArray[np.float64], is_named: Sequence[bool], count: int, is_signed: bool) -> list[int]:
    """Return indices from the highest value to the lowest: the named ones, and others up to `count`."""
    named, others = np.flatnonzero(is_named), np.flatnonzero(np.logical_not(is_named))
    n_free = max(0, count - len(named))
    best = (
        extreme_indices(values[others], n_free)
        if is_signed
        else np.argsort(-values[others], kind="stable")[:n_free]
    )
    return sorted([*named.tolist(), *others[best].tolist()], key=lambda index: (-values[index], index))


def extreme_indices(values: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Return the indices of the `count` most extreme values, from high to low.

    Half come from each end, unless one end is at least four times as far from zero as the other.
    """
    order = np.argsort(-values, kind="stable")
    if len(values) <= count:
        return order
    high, low = values.max(), -values.min()
    n_low = 0 if 4 * low <= high else count if 4 * high <= low else count // 2
    return np.concatenate([order[: count - n_low], order[len(order) - n_low :]])


def format_apart(values: Sequence[float]) -> list[str]:
    """Write numbers with their sign, and with as many decimals (2 to 6) as it takes to tell them apart."""
    largest = max(map(abs, values), default=0)
    for decimals in range(2, 7):
        cells = [f"{value:+.{decimals}f}" for value in values]
        if len(set(cells)) == len(set(values)) and not 0 < largest < 10 ** (1 - decimals):
            break
    return cells


def describe_null_result(rate: float, *, has_regions: bool) -> str:
    return f"{'No single vertex' if has_regions else 'Nothing'} survives at q = {rate:g}"


def without_wall_regions(atlas: Atlas, space: Space, keep: Collection[str] = ()) -> Atlas:
    """Drop the regions that lie mostly on the medial wall, such as HCP's area H."""
    (fractions_outside,) = atlas.means(outside_medial_wall(space)[None].astype(np.float32))
    names = zip(atlas.regions, fractions_outside, strict=True)
    return atlas.renamed([name if fraction > 0.5 or name in keep else None for name, fraction in names])


def _candidates(context: WriteContext, atlas: Atlas) -> tuple[dict[str, list[str]], set[str]]:
    """Return each entry that may be listed with its regions in `atlas`, and the entries that were named."""
    options, space = context.options, context.series.space
    chosen, rankable = options.chosen_regions(space, or_cortex=True), without_wall_regions(atlas, space)
    candidates, named = dict[str, list[str]](), set[str]()
    for pattern in options.regions or ("*",):
        is_name = pattern in options.named_regions
        available = set((atlas if is_name else rankable).regions)
        by_area: dict[str, list[str]] = {}
        matching = chosen.matching(pattern) if options.regions else chosen.regions
        for region in (region for region in matching if region in available):
            by_area.setdefault(area_of(region), []).append(region)
        entries = {area if len(sides) == 2 else sides[0]: sides for area, sides in by_area.items()}
        candidates |= entries
        named |= entries.keys() if is_name else set()
    return candidates, named
