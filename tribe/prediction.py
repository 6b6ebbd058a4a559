"""`Prediction`, the result that users hold, and `load_prediction`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from nibabel.nifti1 import Nifti1Image
from numpy.typing import DTypeLike, NDArray

from tribe.brain.anatomy import Anatomy
from tribe.core.arrays import Array
from tribe.core.errors import TribeError
from tribe.core.files import PathName, as_path, open_input
from tribe.core.progress import ProgressCallback, long_step, report_to
from tribe.core.series import Series
from tribe.core.spaces import CORTEX, N_VERTICES, SUBCORTEX, WHOLE_BRAIN, guess_space
from tribe.core.text import name_as_text
from tribe.inputs.predictions import read_saved_array
from tribe.outputs.context import WriteContext
from tribe.outputs.formats import nifti, surfaces
from tribe.outputs.options import AtlasName, RegionNames, SaveOptions
from tribe.outputs.save import save_series

if TYPE_CHECKING:
    from nilearn.surface import SurfaceImage


@dataclass(frozen=True, eq=False, repr=False)
class Prediction(Series):
    """The predicted BOLD response to one stimulus, in z-scored units.

    `Model.predict` and `tribe.load_prediction` return one. In a notebook it shows as an interactive page.
    `numpy.asarray(prediction)` gives its `data`. `a - b` subtracts two predictions that have the same
    `times`. The result says what it is, and keeps the marks of both, such as untrained weights.

    Attributes
    ----------
    data : float32 array of shape (time points, vertices)
        The 20,484 vertices of fsaverage5, left hemisphere first. The subcortical weights give 8,808 voxels
        instead, and a merged prediction has those after the vertices.
    times : float64 array of shape (time points,)
        The start of each time point, in seconds of the stimulus. The haemodynamic lag is removed,
        except after `resample`.
    duration : float or None
        The stimulus's length in seconds, if it is known.
    repetition_time : float
        The seconds between time points: 1 for the published weights.
    hemodynamic_offset : float
        How many seconds later a scanner would record each time point: 5 for the published weights.
    provenance : Provenance
        The weights, stimulus and settings that made it.
    ablations : dict of str to Prediction
        After `ablate=True`: for each modality, the prediction minus the prediction without that modality.

    Examples
    --------
    >>> prediction = model.predict("clip.mp4")
    >>> prediction.data.shape
    (2, 20484)
    >>> prediction.times
    array([0., 1.])
    >>> (long_prediction - long_prediction).crop(4, 10).data.shape
    (6, 20484)
    """

    ablations: "Mapping[str, Prediction]" = field(default_factory=dict, kw_only=True)

    def regions(
        self,
        atlas: AtlasName = "hcp",
        select: RegionNames | None = None,
        *,
        pooled: bool = False,
        subcortical_mask: PathName | None = None,
    ) -> dict[str, Array]:
        """Average the prediction over each region of an atlas.

        Parameters
        ----------
        atlas : str or Path, or a pair of them
            `hcp`, `hcp22`, `desikan`, `yeo7`, `yeo17`, `schaefer100`, `schaefer200` or `schaefer400`. Or your
            own: a NIfTI in MNI space, a `.dlabel.nii`, or one or both files of a `.label.gii` or `.annot`
            pair.
        select : str or list of str, optional
            Names, wildcards or groups, such as `"V1,L_STS*,early=V1+V2+V3"`. A name without a side means both
            sides.
        pooled : bool
            Join the two hemispheres, so that `L_V1` and `R_V1` become `V1`.
        subcortical_mask : str or Path, optional
            As in `save`.

        Returns
        -------
        dict of str to float32 array of shape (time points,)
            Each region's time series. `pandas.DataFrame` takes it as it is.

        Examples
        --------
        >>> list(prediction.regions("hcp", "V1"))
        ['L_V1', 'R_V1']
        """
        options = SaveOptions.parse(atlas=atlas, regions=select, subcortical_mask=subcortical_mask)
        chosen = WriteContext(self, options).regions()
        # Pooled last, so that a region with values on one side only keeps that side in its name.
        chosen = chosen.pooled() if pooled else chosen
        return dict(zip(chosen.regions, chosen.means(self.data).T.copy(), strict=True))

    def to_nifti(
        self,
        *,
        like: PathName | Nifti1Image | None = None,
        resolution: float | None = None,
        clock: str | None = None,
        tr: float | None = None,
        subcortical_mask: PathName | None = None,
    ) -> Nifti1Image:
        """Project the prediction into an MNI152 volume in memory, for example to pass it to nilearn.

        At 2 mm each time point takes 3.6 MB. For a long prediction use `save`, which streams to disk.

        Parameters
        ----------
        like : str, Path or nibabel image, optional
            An image in MNI space whose grid is copied.
        resolution : float, optional
            The voxel size in mm. The default is 2.
        clock : {"stimulus", "scanner"}
            As in `save`.
        tr : float, optional
            As in `save`.
        subcortical_mask : str or Path, optional
            As in `save`.

        Returns
        -------
        nibabel.Nifti1Image
            A float32 image of shape (x, y, z, time points).

        Examples
        --------
        >>> prediction.to_nifti().shape
        (91, 109, 91, 2)
        """
        options = SaveOptions.parse(
            like=like, resolution=resolution, clock=clock, tr=tr, subcortical_mask=subcortical_mask
        )
        return nifti.to_image(self._on_clock(options))

    def to_surface(self, *, clock: str | None = None, tr: float | None = None) -> "SurfaceImage":
        """Return the cortex as a surface image, for nilearn's plots, maskers and GLMs.

        Parameters
        ----------
        clock : {"stimulus", "scanner"}
            As in `save`.
        tr : float, optional
            As in `save`.

        Returns
        -------
        nilearn.surface.SurfaceImage
            Its mesh is fsaverage5's pial surface. Its `left` and `right` parts each have the shape
            (10242, time points). The subcortex of a merged prediction is left out.

        Examples
        --------
        >>> prediction.to_surface().shape
        (20484, 2)
        """
        if not self.space.has_cortex:
            raise TribeError(
                f"a surface needs the {N_VERTICES} vertices of fsaverage5, and this prediction has "
                f"{self.space.size} other values at each time point; use `to_nifti` or `data`"
            )
        return surfaces.to_image(self._on_clock(SaveOptions.parse(clock=clock, tr=tr)))

    def _on_clock(self, options: SaveOptions) -> WriteContext:
        resamples = options.tr or (options.clock == "scanner" and not self.is_map)
        return WriteContext(self.resample(options.tr or self.repetition_time) if resamples else self, options)

    def to_mask(
        self,
        *,
        like: PathName | Nifti1Image | None = None,
        resolution: float | None = None,
        subcortical_mask: PathName | None = None,
    ) -> Nifti1Image:
        """Return the mask of the voxels that `to_nifti` fills.

        Give it to nilearn, whose own masks are wrong for these images.

        Parameters
        ----------
        like : str, Path or nibabel image, optional
            As in `to_nifti`.
        resolution : float, optional
            As in `to_nifti`.
        subcortical_mask : str or Path, optional
            As in `save`.

        Returns
        -------
        nibabel.Nifti1Image
            An image of zeros and ones, of shape (x, y, z).

        Examples
        --------
        >>> prediction.to_mask().shape
        (91, 109, 91)
        """
        options = SaveOptions.parse(like=like, resolution=resolution, subcortical_mask=subcortical_mask)
        return nifti.mask_image(
            Anatomy.of(self.space, options.subcortex).projection(options.grid), self.space.name
        )

    def save(
        self, path: PathName, *more: PathName, progress: ProgressCallback | None = None, **options: Any
    ) -> list[Path]:
        """Write the prediction to one or more files. Either all of them are written, or none.

        Parameters
        ----------
        path : str or Path
            The suffix picks the format: `.nii.gz`, `.nii`, `.npy`, `.npz`, `.func.gii`, `.surf.gii`,
            `.dtseries.nii`, `.dscalar.nii`, `.tsv`, `.csv`, `.png`, `.pdf`, `.svg`, `.mp4`, `.html`, or
            `.md` for a methods paragraph.
        *more : str or Path
            Further files.
        progress : callable, optional
            Called as `progress(done, total)` while a large file is written.
        **options
            The options under "Other Parameters".

        Other Parameters
        ----------------
        like : str, Path or nibabel image
            For NIfTI: an image in MNI space whose grid is copied.
        resolution : float
            For NIfTI: the voxel size, from 0.5 to 10 mm. The default is 2.
        dtype : {"float32", "int16"}
            For NIfTI: how values are stored. The default is `float32`.
        space : {"fsaverage5", "fsaverage6", "fsaverage7", "fsLR"}
            For GIFTI and CIFTI: the mesh. Values are interpolated from `fsaverage5`, the default.
        clock : {"stimulus", "scanner"}
            For NIfTI, `.func.gii`, `.dtseries.nii` and tables: `scanner` writes what `resample` gives at the
            prediction's own TR.
        tr : float
            For all formats except pictures: write `resample(tr)`.
        with_mask : bool
            For NIfTI: also write `to_mask()`, as `x_mask.nii.gz`.
        force : bool
            Replace existing files even if tribe did not write them. An input is never replaced.
        atlas : str or Path, or a pair of them
            For tables and pictures: as in `regions`.
        regions : str or list of str
            For tables and pictures: as `select` in `regions`.
        pooled : bool
            For tables and pictures: as in `regions`.
        subcortical_mask : str or Path
            `HarvardOxford-sub-maxprob-thr50-2mm.nii.gz`, the atlas that gives the subcortical voxels'
            positions. The default is FSL's or nilearn's copy.
        vmax : float
            For pictures: the end of the colour scale. The default is the 99.9th percentile of the absolute
            values.
        title : str
            For pictures: the title. The default is the stimulus's name.
        moment : {"peak", "mean"}, float or list of float
            For figures (`.png`, `.pdf` and `.svg`): what is shown. Numbers are times in seconds, up to 12.
            The default is `peak`.
        style : {"screen", "paper"}
            For figures: dark or white. The default is `screen` for `.png`, and otherwise `paper`.
        views : str or list of str
            For figures: any of `lateral`, `medial`, `ventral`, `dorsal`, `anterior` and `posterior`. The
            default is the first three.
        threshold : float
            For figures: values closer to zero than this stay grey.

        Returns
        -------
        list of Path
            The files that were written, including sidecars and ablations.

        Examples
        --------
        >>> [file.name for file in prediction.save("brain.nii.gz", "areas.tsv", regions="V1,STS*")]
        ['brain.nii.gz', 'brain.json', 'areas.tsv']
        """
        paths = [as_path(name) for name in (path, *more)]
        return save_series(self, paths, SaveOptions.parse(**options), report_to(progress))

    def merge(self, other: "Prediction") -> "Prediction":
        """Join the cortical and the subcortical prediction for one stimulus.

        Parameters
        ----------
        other : Prediction
            The subcortical prediction if this is the cortical one, or the other way round.

        Returns
        -------
        Prediction
            Its `data` has shape (time points, 29292): the vertices, then the voxels.

        Examples
        --------
        >>> cortex.merge(subcortex).data.shape
        (2, 29292)
        """
        if not isinstance(other, Prediction):
            raise TribeError(
                f"a {type(other).__name__} is not a prediction; open a file with tribe.load_prediction"
            )
        cortex, subcortex = (self, other) if self.space == CORTEX else (other, self)
        if (cortex.space, subcortex.space) != (CORTEX, SUBCORTEX):
            raise TribeError(
                f"merging needs a cortical and a subcortical prediction, and these have {self.space.size} "
                f"and {other.space.size} values at each time point"
            )
        if difference := _describe_difference(self, other):
            raise TribeError(
                f"the two have {difference}; merge predictions that were made alike for one stimulus"
            )
        return replace(
            cortex,
            data=np.concatenate([cortex.data, subcortex.data], axis=1),
            space=WHOLE_BRAIN,
            provenance=cortex.provenance.merge(subcortex.provenance),
            inputs=cortex.inputs + subcortex.inputs,
            ablations={
                name: change.merge(subcortex.ablations[name])
                for name, change in cortex.ablations.items()
                if name in subcortex.ablations
            },
        )

    def with_stimulus(
        self, path: PathName, words: PathName | None = None, *, force: bool = False
    ) -> "Prediction":
        """Attach the stimulus, so that movies and pages show it beside the brain.

        A prediction that was made from a video, sound or image has it already. One that was loaded from a
        file, or made from features, does not.

        Parameters
        ----------
        path : str or Path
            The video, sound or image.
        words : str or Path, optional
            A timed transcript. The default is the prediction's own words, or else a transcript beside `path`.
        force : bool
            Accept a file that is not the one that was predicted, such as a re-encoded copy.

        Returns
        -------
        Prediction
            A copy that shares the same `data`.

        Examples
        --------
        >>> files = tribe.load_prediction("saved.npz").with_stimulus("clip.mp4").save("report.html")
        """
        from tribe.outputs.views.playback import attach_stimulus

        return attach_stimulus(self, as_path(path), None if words is None else as_path(words), force)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.data, dtype=dtype, copy=copy)

    def __sub__(self, other: "Prediction") -> "Prediction":
        if not isinstance(other, Prediction):
            return NotImplemented
        _check_subtractable(self, other)
        is_same_clip = (self.stimulus, self.shown_sha256) == (other.stimulus, other.shown_sha256)
        # The biased end and the padding of either one spoil the difference, so the shorter stimulus counts.
        shorter = min(self, other, key=lambda part: part.stimulus_end)
        return replace(
            self,
            data=self.data - other.data,
            duration=shorter.duration,
            uncropped_end=shorter.stimulus_end if self.excerpt or other.excerpt else None,
            provenance=self.provenance.minus(other.provenance),
            inputs=tuple(dict.fromkeys(self.inputs + other.inputs)),
            stimulus=self.stimulus if is_same_clip else None,
            shown_sha256=self.shown_sha256 if is_same_clip else None,
            words=self.words if self.words == other.words else None,
            quantity=_name_difference(self, other),
            is_difference=True,
            ablations={
                name: change - other.ablations[name]
                for name, change in self.ablations.items()
                if name in other.ablations
            },
        )

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        from tribe.outputs.views.notebook import mime_bundle

        return mime_bundle(self, repr(self))

    def __repr__(self) -> str:
        shape = f"{len(self.data)} time points x {self.space.size} vertices"
        caveat = f"; {self.provenance.caveat}" if self.provenance.caveat else ""
        derived = f"; {self.description}" if self.description else ""
        return f"<tribe.Prediction {shape}, TR {self.repetition_time:g} s{derived}{caveat}>"


def _check_subtractable(a: Prediction, b: Prediction) -> None:
    if a.is_map or b.is_map:
        raise TribeError("the map of a contrast or a score is no prediction; subtract their `data` instead")
    if a.space != b.space:
        raise TribeError(
            f"the two have {a.space.size} and {b.space.size} values at each time point; subtract predictions "
            "of the same part of the brain"
        )
    if a.clock != b.clock or not np.isclose(a.clock_offset, b.clock_offset):
        raise TribeError(
            "the two are on different clocks; subtract first, and then `resample` the difference"
        )
    if not np.isclose(a.repetition_time, b.repetition_time):
        raise TribeError(
            f"the two have TRs of {a.repetition_time:g} and {b.repetition_time:g} s; `resample` both alike"
        )
    if len(a.data) != len(b.data) or abs(a.start - b.start) > 1e-6:
        raise TribeError(
            f"the two have {_describe_timing(a)} and {_describe_timing(b)}; `crop` both to the same seconds, "
            "or compare their means with tribe.contrast"
        )


def _name_difference(a: Prediction, b: Prediction) -> str:
    """Name both sides, each with the settings in which it differs from the other."""
    settings = [_settings_of(part) for part in (a, b)]
    differing = [key for key, value in settings[0].items() if value and settings[1][key] not in (None, value)]
    names = []
    for part, own, default in zip((a, b), settings, "AB", strict=True):
        files = [*part.provenance.stimulus_files, *(name_as_text(path.name) for path in part.inputs), default]
        remarks = [str(own[key]) for key in differing]
        if part.is_difference:
            names.append(f"({part.quantity})")
        else:
            remarks = [part.quantity, *remarks] if part.quantity else remarks
            names.append(f"{files[0]} ({', '.join(remarks)})" if remarks else files[0])
    return " minus ".join(names)


def _settings_of(prediction: Prediction) -> dict[str, str | None]:
    provenance = prediction.provenance
    has_video = "video" in (provenance.modalities or ())
    return {
        "weights": provenance.weights,
        "subject": provenance.subject and f"subject {provenance.subject}",
        "modalities": "+".join(provenance.modalities or ()) or None,
        "tiling": provenance.tiling and f"{provenance.tiling} tiling",
        "fast": None if provenance.is_unknown else "fast" if provenance.fast_error else "exact",
        "framing": f"{provenance.framing or 'centre'} framing" if has_video else None,
        "precision": "fp8" if provenance.has_fp8_video else provenance.precision,
    }


def _describe_timing(prediction: Prediction) -> str:
    since = f" from {prediction.start:g} s" if prediction.start else ""
    return f"{len(prediction.data)} time points at TR {prediction.repetition_time:g} s{since}"


def _describe_difference(a: Prediction, b: Prediction) -> str | None:
    """Return what shows that two predictions are not parts of one brain's response, or None."""
    timings = [_describe_timing(part) for part in (a, b)]
    if timings[0] != timings[1]:
        return " and ".join(timings)
    # The name of a difference may hold the names of its files, which differ for the two parts of the brain.
    quantities = [
        (part.is_difference, part.provenance.stimulus) if part.is_difference else part.quantity
        for part in (a, b)
    ]
    if (quantities[0], a.clock) != (quantities[1], b.clock):
        return "different quantities" if a.clock == b.clock else "different clocks"
    # One may have been predicted from a clip, and the other from that clip's feature file.
    is_same_clip = a.provenance.media_sha256 and (a.provenance.media_sha256, a.words) == (
        b.provenance.media_sha256,
        b.words,
    )
    fields = {"subject": "subjects", "modalities": "modalities", "framing": "framings"} | (
        {} if is_same_clip else {"stimulus_sha256": "stimuli"}
    )
    for name, plural in fields.items():
        if len({getattr(part.provenance, name) for part in (a, b)} - {None}) > 1:
            return f"different {plural}"
    return None


def load_prediction(path: PathName) -> Prediction:
    """Open a saved prediction. This needs no weights and does not load torch.

    Parameters
    ----------
    path : str or Path
        A `.npz` that tribe wrote, or any `.npy` or `.npz` with an array of shape (time points, vertices).
        If the file states no times, the TR is taken to be 1 s.

    Returns
    -------
    Prediction

    Examples
    --------
    >>> tribe.load_prediction("saved.npz").data.shape
    (2, 20484)
    """
    path = as_path(path)
    with long_step(f"Reading {path.name}"), open_input(path) as file:
        data, stated = read_saved_array(file, path)
        data = np.atleast_2d(data)
        if "provenance" not in stated and len(data) == N_VERTICES and not guess_space(data.shape[1]).is_known:
            raise TribeError(
                f"the prediction has shape {data.shape}; transpose it to (time points, vertices)"
            )
        return Prediction(data, inputs=(path,), **stated)
