"""The `tombac` command. Importing the package has told the program where NVRTC is."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("bin") / "tombac", ["tombac", *sys.argv[1:]])


if __name__ == "__main__":
    main()
