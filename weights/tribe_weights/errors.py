"""The errors of this package."""


class WeightsError(Exception):
    """A checkpoint cannot be found, read or used. The message names the cause."""


class DamagedFileError(WeightsError):
    """A file is empty, cut off or corrupt, so that a new copy may help."""


class HubError(WeightsError):
    """The hub did not deliver a checkpoint, and the cache does not hold it."""


def first_line(error: BaseException) -> str:
    """The gist of another library's error, short enough for a one-line message."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return (str(error).strip() or type(error).__name__).splitlines()[0][:160]
