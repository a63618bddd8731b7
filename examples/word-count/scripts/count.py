"""Prints the commonest words of the files that are named, or of stdin."""

import argparse
import json
import re
import sys
from collections import Counter
from pathlib import Path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--top", type=int, default=5)
    parser.add_argument("--out", type=Path, help="also write them to this file, as JSON")
    args = parser.parse_args()
    text = "\n".join(file.read_text() for file in args.files) if args.files else sys.stdin.read()
    commonest = Counter(re.findall(r"\w{4,}", text.casefold())).most_common(args.top)
    for word, count in commonest:
        print(f"{count:5} {word}")
    if args.out:
        args.out.write_text(json.dumps(dict(commonest), indent=2) + "\n")
    return 0 if commonest else 3


if __name__ == "__main__":
    sys.exit(main())
