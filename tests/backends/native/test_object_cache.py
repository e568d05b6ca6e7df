"""The disk cache of object code saves compilations, and never supplies untrusted code."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import pytest
from llvmlite import binding as llvm

from scatgraph.backends.native.codegen.compiler import compile_object
from scatgraph.backends.native.codegen.machine import get_host_machine
from scatgraph.backends.native.codegen.object_cache import read_object, write_object
from scatgraph.backends.native.kernels.driver import generate_driver_ir

MACHINE = get_host_machine("float32")
MODULE_TEXT = generate_driver_ir(MACHINE)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("SCATGRAPH_CACHE_DIR", str(tmp_path))
    return tmp_path / "kernels"


def is_cache_hit(module_text=MODULE_TEXT, machine=MACHINE):
    """Compile a module, and return whether that needed no call of LLVM."""
    with mock.patch.object(llvm, "parse_assembly", wraps=llvm.parse_assembly) as parse_assembly:
        compile_object(module_text, machine)
    return not parse_assembly.called


def test_a_second_compilation_reads_the_cache():
    expected = compile_object(MODULE_TEXT, MACHINE)
    assert is_cache_hit()
    assert compile_object(MODULE_TEXT, MACHINE) == expected


def test_the_key_includes_the_ir_the_cpu_and_the_llvm_version(monkeypatch):
    assert not is_cache_hit()
    assert not is_cache_hit(MODULE_TEXT + "; comment")
    assert not is_cache_hit(machine=replace(MACHINE, cpu="generic"))
    assert not is_cache_hit(machine=replace(MACHINE, features=""))
    monkeypatch.setattr(llvm, "llvm_version_info", (1, 0, 0))
    assert not is_cache_hit()


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda x: x[:-1], lambda x: x[:200] + bytes([x[200] ^ 1]) + x[201:]],
    ids=["empty", "truncated", "flipped bit"],
)
def test_a_damaged_entry_is_replaced(cache_directory, damage):
    expected = compile_object(MODULE_TEXT, MACHINE)
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compile_object(MODULE_TEXT, MACHINE) == expected
    assert is_cache_hit()


def test_an_entry_under_another_key_is_ignored(cache_directory):
    write_object("first", b"code")
    (cache_directory / "first").rename(cache_directory / "second")
    assert read_object("second") is None


def test_compilation_succeeds_if_the_directory_cannot_be_created(cache_directory):
    cache_directory.write_text("a file")  # permissions would not stop a superuser
    assert compile_object(MODULE_TEXT, MACHINE).content
    assert not is_cache_hit()


def test_a_failed_write_leaves_no_temporary_file(cache_directory):
    (cache_directory / "key").mkdir(parents=True)
    write_object("key", b"code")
    assert read_object("key") is None
    assert [path.name for path in cache_directory.iterdir()] == ["key"]


def test_the_cache_is_private_under_any_umask(cache_directory):
    previous_umask = os.umask(0)
    try:
        write_object("key", b"code")
    finally:
        os.umask(previous_umask)
    modes = [stat.S_IMODE(x.stat().st_mode) for x in (cache_directory, cache_directory / "key")]
    assert modes == [0o700, 0o600]


@pytest.mark.parametrize("mode", [0o620, 0o602], ids=oct)
def test_an_entry_that_others_can_write_is_replaced(cache_directory, mode):
    compile_object(MODULE_TEXT, MACHINE)
    (entry,) = cache_directory.iterdir()
    entry.chmod(mode)
    assert not is_cache_hit()
    assert is_cache_hit()


def test_an_entry_of_another_user_is_ignored(monkeypatch):
    write_object("key", b"code")
    assert read_object("key") == b"code"
    monkeypatch.setattr(os, "geteuid", mock.Mock(return_value=os.geteuid() + 1))
    assert read_object("key") is None


def test_concurrent_writers_leave_one_complete_entry(cache_directory):
    contents = [bytes([index]) * (100_000 + index) for index in range(4)]

    def write_and_read(content):
        write_object("key", content)
        return read_object("key") in contents

    with ThreadPoolExecutor(len(contents)) as pool:
        assert all(pool.map(write_and_read, contents * 50))
    assert [path.name for path in cache_directory.iterdir()] == ["key"]
