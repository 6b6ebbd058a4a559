import numpy as np
import pytest

from tribe.analysis.comparison_frames import describe_changes_outside_square
from tribe.analysis.comparison_time import share_features
from tribe.inputs.tracks.arrays import FrameArray

SCENE = np.random.default_rng(0).integers(40, 160, (12, 9, 16, 3), np.uint8).repeat(10, 1).repeat(10, 2)


def version(seed, patch=None, columns=slice(None), first=0):
    """Return three seconds of one scene with noise of its own, and a white patch in the second one."""
    frames = SCENE + np.random.default_rng(seed).integers(0, 28, SCENE.shape, np.uint8)
    if patch:
        frames[4:8, patch[0] : patch[0] + 10, patch[1] : patch[1] + 10] = 255
    return FrameArray(frames[first:, :, columns], 4)


@pytest.mark.parametrize(
    ("b", "offset", "span"),
    [
        (version(1), 0, None),
        (version(1, (40, 75)), 0, None),
        (version(1, (5, 5)), 0, "from 1 to 2 s"),
        (version(1, (5, 5), first=2), -0.5, "from 1 to 2 s"),
        (version(1, columns=slice(20, 140)), 0, "from 0 to 3 s"),
    ],
)
def test_only_changes_outside_the_square_are_reported_despite_noise(b, offset, span):
    remarks = describe_changes_outside_square(version(0), b, share_features((3, 3 + offset), offset), offset)
    assert [span in remark for remark in remarks] == ([True] if span else [])
