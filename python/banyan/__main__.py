"""The `banyan` command."""

import os
import signal
import sys

from banyan._options import PROGRAM


def main() -> None:
    # Python ignores these signals, and the executed program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(PROGRAM, [PROGRAM, *sys.argv[1:]])


if __name__ == "__main__":
    main()
