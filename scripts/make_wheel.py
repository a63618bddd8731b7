#!/usr/bin/env python3
"""Usage: make_wheel.py VERSION PLATFORM BINARY NOTICES FOLDER. Writes a wheel that holds the binary."""

import base64
import hashlib
import sys
import zipfile
from pathlib import Path

version, platform, binary, notices, folder = sys.argv[1:]
# Python spells 1.0.0-rc.1 as 1.0.0rc1.
release, _, stage = version.partition("-")
version = release + stage.replace(".", "")
name, tag = f"skillcage-{version}", f"py3-none-{platform}"
metadata = f"""Metadata-Version: 2.1
Name: skillcage
Version: {version}
Summary: Runs Agent Skills unmodified, under policy, in a kernel sandbox
License: MIT
Description-Content-Type: text/markdown

{Path("README.md").read_text()}"""
files = {
    f"{name}.data/scripts/skillcage": Path(binary).read_bytes(),
    f"{name}.dist-info/LICENSE": Path("LICENSE").read_bytes(),
    f"{name}.dist-info/THIRD-PARTY-NOTICES": Path(notices).read_bytes(),
    f"{name}.dist-info/METADATA": metadata.encode(),
    f"{name}.dist-info/WHEEL": f"Wheel-Version: 1.0\nGenerator: skillcage\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
}


def record(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(content)}\n"


listing = f"{name}.dist-info/RECORD"
files[listing] = ("".join(record(*file) for file in files.items()) + f"{listing},,\n").encode()
with zipfile.ZipFile(Path(folder, f"{name}-{tag}.whl"), "w") as wheel:
    for path, content in files.items():
        entry = zipfile.ZipInfo(path)
        entry.external_attr = (0o100755 if "/scripts/" in path else 0o100644) << 16
        wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
