"""`tribe.Features`: the features that users hold, which can also be read from a file."""

import os
from typing import Self

from tribe.core import features
from tribe.core.errors import TribeError
from tribe.core.files import PathName
from tribe.inputs.opening import as_features


class Features(features.Features):
    """A stimulus in the form that the network reads: one array for each modality, with two steps a second.

    `Model.extract` returns features. You can also build them from your own arrays or tensors. Leave out a
    modality that the stimulus lacks: the network reads an array of zeros as a pause, not as an absence.

    Parameters
    ----------
    text : array of shape (groups, width, steps), optional
        Text features. The published weights expect (2, 3072, steps).
    audio : array of shape (groups, width, steps), optional
        Audio features. The published weights expect (2, 1024, steps).
    video : array of shape (groups, width, steps), optional
        Video features. The published weights expect (2, 1408, steps).
    duration : float, optional
        The length of the stimulus in seconds. The default is the length of the longest array.

    Attributes
    ----------
    words : tuple of (text, start, duration), or None
        The words behind `text`, if tribe extracted it. Times are in seconds.
    extractors : dict of str to str, or None
        The model and precision behind each modality, if tribe extracted it.
    fast_error : dict of str to float, or None
        With `fast=True`, the measured error of each approximated modality, as in `Provenance`. Else None.

    Examples
    --------
    >>> features = tribe.Features(audio=audio, duration=2.0)
    >>> prediction = model.predict(features)
    """

    @classmethod
    def load(cls, path: PathName) -> Self:
        """Open a feature file. This needs no weights.

        Parameters
        ----------
        path : str or Path
            A `.npz` or `.safetensors` file, or a folder with a file for each modality.

        Returns
        -------
        Features
            Its arrays have the shapes in which they were stored.

        Examples
        --------
        >>> model.extract("clip.mp4").save("features.npz")
        >>> tribe.Features.load("features.npz").duration
        2.0
        """
        if not isinstance(path, str | os.PathLike):
            raise TribeError(f"a {type(path).__name__} is not a path; name a feature file")
        return cls(**vars(as_features(path)))
