"""The `tribe` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
from collections.abc import Sequence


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
    """Run `main` as a whole process, which can spare most of a second of garbage collection.

    Importing torch makes a million objects that live until the end. By default, Python searches them for
    cycles again and again while they are made, and once more as it exits.
    """
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status
