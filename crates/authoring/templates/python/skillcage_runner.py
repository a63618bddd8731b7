"""Runs an ordinary script inside a component.

This module's top level runs once, during the build, and the component keeps what it has imported.
So it imports what the script and its packages would, and compiles the script and its neighbours
without running them.
"""

import ast
import atexit
import contextlib
import importlib
import importlib.abc
import importlib.machinery
import io
import json
import linecache
import os
import sys
import traceback
from collections.abc import Iterator, Sequence
from types import CodeType, ModuleType

# The build writes this: each file's path from the script's folder, with its text. The script comes first.
SOURCES: dict[str, str] = json.loads(importlib.import_module("skillcage_sources").TEXT)
HAS_REAL_CLOCK: int = importlib.import_module("skillcage_sources").HAS_REAL_CLOCK
SCRIPT = next(iter(SOURCES))
FAULT_MARK = "skillcage-fault:"
NEED_THE_SYSTEM = {
    "processes": ["subprocess", "multiprocessing", "pty", "webbrowser"],
    "network": [
        "socket",
        "ssl",
        "http.client",
        "urllib.request",
        "requests",
        "httpx",
        "smtplib",
        "asyncio",
    ],
    "threads": ["concurrent.futures"],
    "native code": ["ctypes", "tkinter", "curses"],
}
# The standard library imports these only when it first needs them.
IMPORTED_LATE = """_colorize _pylong _strptime copy difflib errno gettext glob heapq inspect locale pkgutil shutil string
    struct textwrap tokenize typing unicodedata warnings encodings.ascii encodings.cp1252 encodings.cp437 encodings.idna
    encodings.latin_1 encodings.unicode_escape encodings.utf_16 encodings.utf_16_be encodings.utf_16_le
    encodings.utf_32 encodings.utf_8_sig""".split()
# Importing one of these may run a program, or bring in a whole test framework.
NOT_FOLLOWED = {"__main__", "conftest", "test", "tests"}

host = importlib.import_module("wit_world.imports.process")
compiled: dict[str, CodeType] = {}


def file_of(module: str) -> str | None:
    stem = module.replace(".", "/")
    return next((name for name in (f"{stem}.py", f"{stem}/__init__.py") if name in SOURCES), None)


def is_own(module: str) -> bool:
    folder = module.replace(".", "/") + "/"
    return file_of(module) is not None or any(name.startswith(folder) for name in SOURCES)


def imports_in(
    node: ast.AST, package: list[str], is_optional: bool = False
) -> Iterator[tuple[str, int, bool]]:
    """Each module that may be imported, with its line and whether the code does without it."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, node.lineno, is_optional) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = package[: len(package) - node.level + 1] if node.level else []
        module = ".".join([*above, *([node.module] if node.module else [])])
        yield module, node.lineno, is_optional
        yield from ((f"{module}.{alias.name}", node.lineno, True) for alias in node.names)
    is_optional = is_optional or isinstance(node, ast.Try | ast.If)
    for child in ast.iter_child_nodes(node):
        # An expression holds no statement, and may be nested too deeply to walk.
        if not isinstance(child, ast.expr):
            yield from imports_in(child, package, is_optional)


def fault_of(module: str) -> str | None:
    """Imports it."""
    for lacking, modules in NEED_THE_SYSTEM.items():
        if any(f"{module}.".startswith(f"{known}.") for known in modules):
            with contextlib.suppress(Exception):
                importlib.import_module(module)
            return f"a helper has no {lacking}"
    try:
        importlib.import_module(module)
    except Exception as error:  # noqa: BLE001
        return f"{error}; a package must be pure Python, and installed in the active virtual environment"
    return None


def prepare(file: str) -> None:
    try:
        tree = ast.parse(SOURCES[file], file)
    except SyntaxError as error:
        raise RuntimeError(f"{FAULT_MARK}{file}:{error.lineno}: {error.msg}") from None
    compiled[file] = compile(tree, file, "exec")
    linecache.cache[file] = (0, None, SOURCES[file].splitlines(keepends=True), file)
    for module, line, is_optional in imports_in(tree, file.split("/")[:-1]):
        parts = module.split(".")
        if is_own(parts[0]):
            for own in filter(
                None, (file_of(".".join(parts[:count])) for count in range(1, len(parts) + 1))
            ):
                if own not in compiled:
                    prepare(own)
        elif (fault := fault_of(module)) and not is_optional:
            raise RuntimeError(f"{FAULT_MARK}{file}:{line}: `import {module}` cannot work: {fault}")


def import_if_possible(module: str) -> None:
    parts = module.split(".")
    # Once imported, a module of the same name would hide the script's neighbour.
    if is_own(parts[0]) or not NOT_FOLLOWED.isdisjoint(parts):
        return
    # A module may refuse this platform with `sys.exit`.
    with contextlib.suppress(Exception, SystemExit):
        names: dict[str, object] = {}
        for count, part in enumerate(parts, 1):
            # An import binds the module in its package, where a function may have that name.
            kept = {part: names[part]} if part in names else {}
            imported = importlib.import_module(".".join(parts[:count]))
            names.update(kept)
            names = vars(imported)


def inner_imports(module: str) -> list[str]:
    """What a loaded module may import. One whose source cannot be read has nothing."""
    with contextlib.suppress(Exception):
        spec = sys.modules[module].__spec__
        if spec and isinstance(spec.loader, importlib.abc.InspectLoader):
            source = spec.loader.get_source(spec.name) or ""
            # Parsing a large table of data would only cost time and memory.
            if "import" in source:
                package = (spec.parent or "").split(".")
                return [name for name, _, _ in imports_in(ast.parse(source), package)]
    return []


def follow_packages(seen: set[str]) -> None:
    """Imports now what packages import only when called, since a helper cannot read their files."""
    while fresh := sorted(sys.modules.keys() - seen):
        seen.update(fresh)
        for module in fresh:
            if module.partition(".")[0] not in sys.stdlib_module_names:
                for inner in dict.fromkeys(inner_imports(module)):
                    import_if_possible(inner)


class OwnModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Finds the script's neighbours."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        is_package = file_of(fullname) != fullname.replace(".", "/") + ".py"
        return (
            importlib.machinery.ModuleSpec(fullname, self, is_package=is_package)
            if is_own(fullname)
            else None
        )

    def exec_module(self, module: ModuleType) -> None:
        if file := file_of(module.__name__):
            execute(file, module)


def execute(file: str, module: ModuleType) -> None:
    module.__file__ = os.path.join(os.path.dirname(sys.argv[0]), file)
    exec(compiled[file], module.__dict__)  # noqa: S102


def run_script() -> int:
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        execute(SCRIPT, sys.modules["__main__"])
    except SystemExit as request:
        if isinstance(request.code, int | None):
            return request.code or 0
        print(request.code, file=sys.stderr)
    except BaseException as error:  # noqa: BLE001
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
    else:
        return 0
    return 1


def text_stream(descriptor: int, mode: str) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, mode, closefd=False)
    if mode == "r":
        return io.TextIOWrapper(io.BufferedReader(raw), "utf-8", "surrogateescape", "\n")
    return io.TextIOWrapper(
        io.BufferedWriter(raw), "utf-8", "surrogateescape", line_buffering=descriptor == 2
    )


class Run:
    """The component's export."""

    def run(self) -> None:
        host.use_absolute_paths()
        if HAS_REAL_CLOCK:
            host.use_real_clock()
        os.chdir(os.environ["PWD"])
        sys.argv[0] = os.path.join(os.environ["SKILLCAGE_HELPER_DIR"], SCRIPT)
        sys.stdin, sys.stdout, sys.stderr = (
            text_stream(0, "r"),
            text_stream(1, "w"),
            text_stream(2, "w"),
        )
        status = run_script()
        atexit._run_exitfuncs()
        # This closes the files that the script has left open, as the interpreter's end would.
        sys.modules["__main__"].__dict__.clear()
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        host.exit(status & 0xFF)


for late in IMPORTED_LATE:
    fault_of(late)
needed_by_the_runner = set(sys.modules)
prepare(SCRIPT)
follow_packages(needed_by_the_runner)
sys.meta_path.insert(0, OwnModules())
