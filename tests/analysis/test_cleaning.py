import numpy as np
import pytest

import tribe
from scored_studies import scanned, smooth, white, write_fmriprep_table
from tribe.analysis.cleaning import Cleaner
from tribe.inputs.confounds import read_confounds


def test_cleaning_agrees_with_nilearn(tmp_path):
    from nilearn.signal import clean

    write_fmriprep_table(tmp_path / "confounds.tsv", 120)
    confounds = read_confounds(tmp_path / "confounds.tsv").values
    series = 800 + white((120, 30), 1) + (confounds - confounds.mean(axis=0)) @ white((10, 30), 2)
    cleaner = Cleaner(120, np.column_stack([confounds, 2 * confounds[:, 0], np.ones(120), np.zeros(120)]))
    np.testing.assert_allclose(
        cleaner.clean(series), clean(series, confounds=confounds, standardize=None), atol=1e-5
    )
    # nilearn divides by the sample's standard deviation, which has n - 1 for n.
    expected = clean(series, confounds=confounds, standardize="zscore_sample") * (120 / 119) ** 0.5
    np.testing.assert_allclose(cleaner.standardise(series), expected, atol=1e-5)


def test_confounds_leave_both_the_recording_and_the_prediction():
    predicted, confounds = smooth(100, 20, 0), smooth(105, 12, 1)
    volumes = scanned(predicted) + 3 * confounds @ white((12, 20), 2)
    assert tribe.score(tribe.Prediction(predicted), volumes, tr=1).r < 0.3
    assert tribe.score(tribe.Prediction(predicted), volumes, tr=1, confounds=confounds).r == pytest.approx(
        1, abs=1e-5
    )


@pytest.mark.parametrize(
    ("shape", "message"),
    [((44, 2), "has 44 rows, but the recording has 45"), ((45, 38), "leave nothing of the 40")],
)
def test_confounds_that_do_not_fit_are_refused(shape, message):
    with pytest.raises(tribe.TribeError, match=message):
        tribe.score(tribe.Prediction(white((40, 5), 0)), white((45, 5), 1), tr=1, confounds=white(shape, 2))
