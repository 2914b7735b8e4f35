"""Starts the command that is installed inside the package `rayknit`, without the delay of importing that package."""

import os
import signal
import sys


def main() -> None:
    command = os.path.join(os.path.dirname(os.path.dirname(__file__)), "rayknit", "bin", "rayknit")
    # Python ignores these signals, and the command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(command, ["rayknit", *sys.argv[1:]])
