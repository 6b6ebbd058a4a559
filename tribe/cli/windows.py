"""Read the option `--window START:END`."""

from tribe.core.errors import TribeError


def parse_window(text: str | None) -> tuple[float, float] | None:
    """Return the start and the end in seconds. Either may be left out, as in `4:`."""
    if text is None:
        return None
    try:
        start, end = text.split(":")
        return float(start or 0), float(end or "inf")
    except ValueError as error:
        raise TribeError(f"--window {text} must be START:END in seconds, such as 4:10") from error
