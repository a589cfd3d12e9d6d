"""The `rumor` command: a native program that a wheel carries inside this package."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    program = Path(__file__).parent / "bin" / "rumor"
    # Python ignores these, and every launched peer would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(program, ["rumor", *sys.argv[1:]])


if __name__ == "__main__":
    main()
