"""Compiles the C sources and links the shared library, with the system's compiler or Zig's."""

import importlib.util
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from scatgraph.backends.native.codegen.compiler import ObjectCode
from scatgraph.errors import ScatgraphError

_SOURCE_PATH = Path(__file__).with_name("c") / "library.c"
_FLAGS = "-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-s"


def find_compiler() -> list[str]:
    """Return the command that runs a C compiler."""
    if sys.platform == "win32":
        raise ScatgraphError("a kernel library cannot be built on Windows; build it under Linux")
    if path := next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None):
        return [str(Path(path).absolute())]
    if importlib.util.find_spec("ziglang"):
        # Zig's default is the host's CPU, whose instructions would run before the CPU check.
        return [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
    raise ScatgraphError(
        "a kernel library needs a C compiler to link it; run `pip install ziglang`, or install"
        " gcc or clang"
    )


def link_library(model_header: str, objects: Iterable[ObjectCode]) -> bytes:
    """Return the shared library for the text of model.h and the `objects` that it declares."""
    compiler = find_compiler()
    files = {f"{each.symbol}.o": each.content for each in objects}
    command = [*compiler, *_FLAGS, "-I.", str(_SOURCE_PATH), *files, "-o", "library.so"]
    with tempfile.TemporaryDirectory() as directory:
        for name, content in (files | {"model.h": model_header.encode()}).items():
            Path(directory, name).write_bytes(content)
        result = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, errors="replace"
        )
        if result.returncode:
            raise ScatgraphError(
                f"`{' '.join(compiler)}` cannot build the kernel library:\n{result.stderr:.2000}"
            )
        return Path(directory, "library.so").read_bytes()
