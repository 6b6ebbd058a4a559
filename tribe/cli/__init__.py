"""The `tribe` command. Each command imports what it needs when it runs, so that `--help` is quick."""

from collections.abc import Sequence

_START_UP_SECONDS = 10.0


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:  # the imports are in here, so that an early Ctrl-C gives no traceback either
        from tribe.cli.stopping import stop_on_signals
        from tribe.cli.streams import tolerant_streams
        from tribe.core.signals import delay_signals

        with tolerant_streams(), stop_on_signals():
            with delay_signals():  # Python drops an interruption at some points of an import
                from tribe.cli.app import run_command
            return run_command(arguments)
    except KeyboardInterrupt:
        return 130


def run_program() -> int:
    """Run `main` as a whole process, with less garbage collection at its start and end.

    Importing torch makes a million objects that live until the end. By default, Python searches them for
    cycles again and again while they are made, and once more as it exits. That takes most of a second.
    The default returns after start-up, because each decoded file leaves cycles that hold FFmpeg's threads.
    """
    try:
        import gc
        import threading

        restore_default = threading.Timer(_START_UP_SECONDS, gc.set_threshold, gc.get_threshold())
        restore_default.daemon = True
        gc.set_threshold(100_000)
        restore_default.start()
    except KeyboardInterrupt:
        return 130
    status = main()
    gc.freeze()
    return status
