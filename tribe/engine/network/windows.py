"""Match a stimulus's features to a checkpoint, and cut them into the windows that the network reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tribe.core.arrays import Array
from tribe.core.errors import TribeError, warn
from tribe.core.features import Features, check_shape
from tribe.engine.network.layouts import channels_by_steps
from tribe.engine.network.tiling import count_time_points, window_starts
from tribe.inputs.media.chunks import chunks_of
from tribe_weights.config import FEATURE_RATE, Config


@dataclass(frozen=True)
class Windows:
    """One stimulus, ready for the network. Its length is its number of windows."""

    config: Config
    features: Features
    arrays: dict[str, Array]  # (channels, steps), for each modality that the network is given
    duration: float
    tiling: str
    starts: list[int]  # the first time point of each window

    @classmethod
    def of(
        cls,
        features: Features,
        config: Config,
        modalities: Iterable[str] | None = None,
        tiling: str = "seamless",
    ) -> "Windows":
        """Keep the named modalities, or all by default. Those left out still count towards the duration."""
        prefix = f"{features.source}: " if features.source else ""
        wanted = list(features.arrays if modalities is None else modalities)
        for name in wanted:
            if name not in features.arrays:
                raise TribeError(f"{name} was asked for, but there is only {' and '.join(features.arrays)}")
        if not (kept := [name for name in config.inputs if name in wanted]):
            raise TribeError(
                f"these weights read {' and '.join(config.inputs)}, not {' and '.join(wanted)}; "
                "use other weights"
            )
        if unread := [name for name in wanted if name not in kept]:
            warn(f"{prefix}these weights were trained without {' and '.join(unread)}, so it is not used")

        arrays, steps = {}, 0
        for name, array in features.arrays.items():
            try:
                arrays[name] = channels_by_steps(name, array, config.inputs[name], config.average_groups)
            except (KeyError, TribeError):
                if name in kept:
                    raise
                if features.duration is None:
                    raise TribeError(
                        f"{name} does not fit these weights, so its length and with it the stimulus's "
                        f"duration are unknown; give a duration, or remove {name} from the features"
                    ) from None
            else:
                check_shape(name, arrays[name].shape)
                steps = max(steps, arrays[name].shape[1])
        length = steps / FEATURE_RATE
        duration = features.duration or length
        # Text features may end with the last word. Any other difference in length is a mistake.
        is_too_long = (
            duration > length + 1 and len(arrays) == len(features.arrays) and set(arrays) != {"text"}
        )
        if is_too_long or duration < length - 1:
            raise TribeError(
                f"the duration is {duration:g} s, but the features last {length:g} s; correct the duration, "
                "or cut the features to it"
            )
        if (
            tiling == "reference"
            and "video" in kept
            and features.video_tiling == "seamless"
            and len(chunks_of(duration)) > 1
        ):
            raise TribeError(
                "the video's features are seamless, so they cannot give Meta's numbers; extract them again "
                "with --tiling reference"
            )
        starts = window_starts(duration, config, tiling)
        return cls(config, features, {name: arrays[name] for name in kept}, duration, tiling, starts)

    def for_config(self, config: Config) -> "Windows":
        """Return the same stimulus for other weights, whose windows may have another length."""
        return replace(self, config=config, starts=window_starts(self.duration, config, self.tiling))

    @property
    def n_time_points(self) -> int:
        return count_time_points(self.duration, self.config)

    def __len__(self) -> int:
        return len(self.starts)

    def first_step(self, index: int) -> int:
        """Return the feature step at which a window starts."""
        return round(self.starts[index] * self.config.window_steps / self.config.window_rows)

    def copy_window(self, index: int, target: Tensor) -> None:
        """Copy one window into `target`, a tensor of zeros with shape (channels, steps)."""
        first, steps, channel = self.first_step(index), self.config.window_steps, 0
        for name, size in self.config.inputs.items():
            if name in self.arrays:
                # A copy, because torch refuses read-only arrays and reversed views.
                piece = torch.from_numpy(self.arrays[name][:, first : first + steps].copy(order="K"))
                target[channel : channel + size.channels, : piece.shape[1]] = piece
            channel += size.channels


def stack_windows(batch: Sequence[tuple[Windows, int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the arguments of the network's `encode`, for pairs of a stimulus and a window's index."""
    config = batch[0][0].config
    shape = len(batch), config.input_channels, config.window_steps
    features = torch.zeros(shape, dtype=torch.float32, device=device)
    for (windows, index), target in zip(batch, features, strict=True):
        windows.copy_window(index, target)
    # A modality counts as present if the stimulus has it anywhere, even if this window holds none of it.
    present = [[name in windows.arrays for name in config.features] for windows, _ in batch]
    return features, torch.tensor(present, device=device)
