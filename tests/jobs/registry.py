"""A package registry on the loopback, with one small package `double` for each kind of tool."""

import base64
import functools
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def zipped(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def for_node(url: str) -> dict[str, bytes]:
    manifest = {"name": "double", "version": "1.0.0"}
    files = {"package.json": json.dumps(manifest), "index.js": "module.exports = n => 2 * n\n"}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    packed = buffer.getvalue()
    dist = {
        "tarball": f"{url}/double-1.0.0.tgz",
        "shasum": hashlib.sha1(packed).hexdigest(),
        "integrity": "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode(),
    }
    versions = {"1.0.0": manifest | {"dist": dist}}
    listing = {"name": "double", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {"double": json.dumps(listing).encode(), "double-1.0.0.tgz": packed}


def for_python() -> dict[str, bytes]:
    info, name = "double-1.0.dist-info", "double-1.0-py3-none-any.whl"
    files = {
        "double.py": "def double(n):\n    return 2 * n\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: double\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{file},,\n" for file in [*files, f"{info}/RECORD"])
    wheel = zipped(files)
    link = f'<a href="{name}#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>'
    return {"simple/double/index.html": link.encode(), f"simple/double/{name}": wheel}


def for_go() -> dict[str, bytes]:
    module, at = "module example.test/double\n", "example.test/double/@v"
    code = "package double\n\nfunc Double(n int) int { return 2 * n }\n"
    root = "example.test/double@v1.0.0"
    return {
        f"{at}/list": b"v1.0.0\n",
        f"{at}/v1.0.0.info": b'{"Version": "v1.0.0"}',
        f"{at}/v1.0.0.mod": module.encode(),
        f"{at}/v1.0.0.zip": zipped({f"{root}/go.mod": module, f"{root}/double.go": code}),
    }


def for_java() -> dict[str, bytes]:
    pom = (
        "<project><modelVersion>4.0.0</modelVersion><groupId>test</groupId>"
        "<artifactId>double</artifactId><version>1.0</version></project>"
    )
    at = "test/double/1.0/double-1.0"
    return {f"{at}.pom": pom.encode(), f"{at}.jar": zipped({"double.txt": "42"})}


@contextmanager
def registry(root: Path) -> Iterator[str]:
    """Gives its address. After the block nothing answers there."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=str(root))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        for name, content in (for_node(url) | for_python() | for_go() | for_java()).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield url
        finally:
            server.shutdown()
