"""Signals, Windows, xarray, CPU limits and conflicting onnxruntime builds."""

import errno
import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import joblib
import numpy as np
import pytest
import xarray

import scatgraph
from scatgraph.runtime import batching
from tests.cli.test_cli import cli  # noqa: F401
from tests.cli.test_outputs import IMAGES, SPEC, command  # noqa: F401
from tests.conftest import ROOT
from tests.support import compute_relative_error, make_scattering_spec

# Like onnxruntime, the key derivation releases the GIL and never polls for signals.
BLOCKING_PROGRAM = """
import hashlib, signal
from scatgraph.cli.main import main
from scatgraph.runtime import batching
from scatgraph.backends.tensor.sessions import Session

def run_session(session, image, original=Session.__call__):
    if image.shape[-1] < 16:
        return original(session, image=image)
    print("started", flush=True)
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)

Session.__call__ = run_session
batching._MAX_BLOCKING_MICROSECONDS = 0  # a 12-megapixel image takes seconds to plan
signal.signal(signal.SIGINT, signal.SIG_DFL)
main()
"""


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_does_not_wait_for_a_running_chunk(signal_number, command):  # noqa: F811
    Path("s.yaml").write_text("layers: [{op: scattering, scales: 1, average: global}]")
    np.save("photo.npy", np.zeros((16, 16), np.uint8))
    before = set(Path().iterdir())
    arguments = ["run", "s.yaml", "x.npy", "photo.npy", "-o", "out.npy", "--threads", "1"]
    arguments += ["--target", "onnx"]
    with subprocess.Popen(
        [sys.executable, "-c", BLOCKING_PROGRAM, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            assert process.stdout.readline() == "started\n"
            process.send_signal(signal_number)
            messages = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 128 + signal_number
    assert messages.strip().splitlines()[-1].startswith("stopped: 4 finished rows")
    assert set(Path().iterdir()) - before == {Path("out.npy.partial")}
    command("run s.yaml x.npy y.npy -o out.npy --target onnx")
    expected = scatgraph.compile("s.yaml")(np.concatenate([IMAGES, -IMAGES]))
    assert compute_relative_error(np.load("out.npy"), expected) < 1e-6


@pytest.mark.parametrize("output", ["out.npy", "out.npz", "out.csv", "out.zarr"])
def test_run_under_the_descriptor_rules_of_windows(output, command, monkeypatch):  # noqa: F811
    open_descriptor, synced = os.open, []

    def open_file_only(path, *arguments, **options):
        # On Windows, `shutil.rmtree` does not use descriptors.
        if "dir_fd" not in options and Path(path).is_dir():
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_descriptor(path, *arguments, **options)

    def sync_writable_only(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Bad file descriptor")
        synced.append(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "open", open_file_only)
    monkeypatch.setattr(os, "fsync", sync_writable_only)
    monkeypatch.delattr(os, "chown")
    for _ in range(2):
        command(f"run s.yaml x.npy -o {output}")
    written = [path for path in [*Path().glob("out*"), *Path(output).rglob("*")] if path.is_file()]
    assert written
    assert {path.stat().st_ino for path in written} <= set(synced)


def test_xarray_opens_the_zarr_output(command):  # noqa: F811
    Path("s.yaml").write_text(SPEC % ", {op: pool}" + "outputs: [scattering, pool]")
    command("run s.yaml x.npy -o out.zarr")
    dataset = xarray.open_zarr("out.zarr", consolidated=False)
    assert dataset["pool"].dims == ("sources", "pool_path")
    for name, expected in scatgraph.compile("s.yaml")(IMAGES).items():
        assert compute_relative_error(dataset[name].sel(sources="x.npy[2]"), expected[2]) < 1e-6


def test_xarray_opens_outputs_on_several_grids(command):  # noqa: F811
    Path("s.yaml").write_text("layers: [{op: spatial, scales: 2, orientations: 2}]")
    command("run s.yaml x.npy -o out.zarr")
    tree = xarray.open_datatree("out.zarr", engine="zarr", consolidated=False)
    outputs = scatgraph.compile("s.yaml")(IMAGES)
    assert len(outputs) == 2
    for name, expected in outputs.items():
        assert compute_relative_error(tree[name], expected) < 1e-6


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 8)
    batching._compute_core_limit.cache_clear()
    yield
    batching._compute_core_limit.cache_clear()


@pytest.mark.parametrize(
    ("quota", "openmp_setting", "expected"),
    [(64, "", 8), (3, "", 3), (64, "2", 2), (3, "16", 3), (64, "4,2", 4), (64, "0", 8)],
)
def test_core_limits(quota, openmp_setting, expected, eight_cores, monkeypatch):
    quotas = iter([quota])  # a second read of the cgroup files fails
    monkeypatch.setattr(joblib, "cpu_count", lambda: next(quotas))
    monkeypatch.setenv("OMP_NUM_THREADS", openmp_setting)
    assert [batching.count_usable_cores() for _ in range(2)] == [expected] * 2


def test_a_joblib_worker_uses_its_share_of_the_cores():
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert joblib.Parallel(2)([joblib.delayed(batching.count_usable_cores)()]) == [1]


@pytest.mark.parametrize("module", [None, ModuleType("onnxruntime")], ids=["absent", "emptied"])
def test_the_cuda_advice_removes_both_builds(module, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", module)
    with pytest.raises(scatgraph.DeviceError) as caught:
        scatgraph.compile(make_scattering_spec((8, 8)), device="cuda")
    advice = str(caught.value).partition(": ")[2]
    assert advice.startswith("pip uninstall -y onnxruntime onnxruntime-gpu && pip install")
    assert f"`{advice}`" in (ROOT / "docs/deploying.md").read_text("utf-8")
