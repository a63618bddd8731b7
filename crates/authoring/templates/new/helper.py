"""Prints the number of lines of each file that is named."""

import sys
from pathlib import Path

for name in sys.argv[1:]:
    print(len(Path(name).read_bytes().splitlines()), name)
