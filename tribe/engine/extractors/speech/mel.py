"""Compute Whisper's input, a log-mel spectrogram, as transformers' feature extractor does."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from tribe.core.arrays import Array
from tribe.inputs.media.resample import RATE

FFT, HOP = 400, 160  # samples
_FLOOR, _DECADES = 1e-10, 8  # the least power, and how far a power may lie below the greatest
# Slaney's mel scale is linear up to 1000 Hz, and logarithmic above.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, np.log(6.4) / 27


def log_mel(wave: Array, n_bands: int, n_samples: int) -> Tensor:
    """Return the spectrogram, (frames, bands), of a wave that is padded or cut to `n_samples`.

    It is computed on the CPU, which takes less time than a GPU needs to load its FFT library.
    """
    samples = F.pad(torch.from_numpy(wave).float(), (0, n_samples - len(wave)))
    spectrum = torch.stft(samples, FFT, HOP, window=torch.hann_window(FFT), return_complex=True)
    power = spectrum[:, :-1].abs().square().contiguous()
    bands = (_mel_filters(n_bands) @ power).clamp(min=_FLOOR).log10()
    return ((bands.maximum(bands.max() - _DECADES) + 4) / 4).T


def _mel_filters(n_bands: int) -> Tensor:
    """Return the weights of the bands, (bands, frequencies). They are triangles of equal area."""
    mels = np.linspace(0, _KNEE_MEL + np.log(RATE / 2 / _KNEE_HZ) / _LOG_STEP, n_bands + 2)[:, None]
    corners = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp(_LOG_STEP * (mels - _KNEE_MEL)))
    low, peak, high, hertz = corners[:-2], corners[1:-1], corners[2:], np.fft.rfftfreq(FFT, 1 / RATE)
    triangles = np.minimum((hertz - low) / (peak - low), (high - hertz) / (high - peak)).clip(min=0)
    return torch.from_numpy(triangles * 2 / (high - low)).float()
