"""Networks over Dask arrays, and `scatgraph run` on a cluster of local processes."""

import os
import signal
import socket
import sys
import zipfile
from pathlib import Path

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import zarr

import scatgraph
import scatgraph.dask
from scatgraph.data.checkpoint import Checkpoint
from scatgraph.runtime import executable_cache
from tests.cli.test_cli import cli  # noqa: F401
from tests.data.test_streaming import IMAGES, PNGS, save_inputs
from tests.support import compute_relative_error

LAYERS = [{"op": "scattering", "name": "s", "scales": 2, "orientations": 4}]


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def run(cli):  # noqa: F811
    inputs, sources = save_inputs()

    def run(output, *options, status=0):
        cli("run", "s.yaml", *inputs, *options, "-o", output, status=status)
        return cli.messages

    run.sources = sources
    return run


def assert_same_stores(*names):
    one, other = (zarr.open_group(name, mode="r") for name in names)
    assert list(one["sources"][:]) == list(other["sources"][:])
    assert one["features"].attrs["paths"] == other["features"].attrs["paths"]
    np.testing.assert_allclose(one["features"][:], other["features"][:], atol=1e-6)
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize(
    ("images", "chunks", "channels"),
    [
        (IMAGES, (7, -1, -1), 1),
        (IMAGES[0], 5, 1),
        (IMAGES[:0], -1, 1),
        (IMAGES[:2], 9, 2),
        (IMAGES.reshape(20, 2, 16, 16), (3, 1, 8, 5), 2),
    ],
)
def test_any_chunking(images, chunks, channels):
    network = scatgraph.compile({"input": {"channels": channels}, "layers": LAYERS})
    lazy, expected = network(da.from_array(images, chunks)), network(images)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-6)


def test_the_result_is_lazy_and_an_error_names_its_image():
    network = scatgraph.compile({"layers": LAYERS})
    images = IMAGES / 255
    images[23, 0, 0] = np.nan
    images = da.from_array(images, 10)
    lazy = network(images)
    assert lazy.shape == network(IMAGES).shape
    with pytest.raises(scatgraph.InputError, match="image 23 holds NaN"):
        lazy.compute()
    finite = images[da.isfinite(images).all(axis=(1, 2))]
    assert (
        compute_relative_error(network(finite).compute(), network(np.delete(IMAGES, 23, 0))) < 1e-6
    )
    with pytest.raises(scatgraph.InputError, match="expected images of shape"):
        network(da.zeros((4, 3, 16, 16)))


def test_threads_share_one_compilation(monkeypatch):
    network = scatgraph.compile({"layers": LAYERS, "boundary": "periodic"})
    lazy = network(da.from_array(IMAGES, (2, -1, -1)))
    compiled_shapes, plan_model = [], executable_cache.plan_model

    def record_plan(definition, options, shape=None):
        compiled_shapes.append(shape)
        return plan_model(definition, options, shape)

    monkeypatch.setattr(executable_cache, "plan_model", record_plan)
    lazy.compute(num_workers=4)
    assert compiled_shapes == [(16, 16)]
    serialized_model = scatgraph.dask.serialize_model(network._model)
    assert scatgraph.dask.load_worker_model(serialized_model).threads == 1


def test_several_outputs_on_a_cluster(client):
    network = scatgraph.compile({"layers": LAYERS, "outputs": ["s", "s.u1"], "dtype": "float64"})
    before = client.run(lambda: scatgraph.dask._deserialize_model.cache_info().misses)
    lazy = network(da.from_array(IMAGES, (4, -1, -1)))
    (results,) = dask.compute(lazy, scheduler=client)
    for name, expected in network(IMAGES).items():
        assert (lazy[name].shape, lazy[name].dtype) == (expected.shape, np.float64)
        assert compute_relative_error(results[name], expected) < 1e-12
    after = client.run(lambda: scatgraph.dask._deserialize_model.cache_info().misses)
    assert max(after[worker] - before[worker] for worker in before) == 1


def test_a_cluster_run_stops_at_a_corrupt_file_and_resumes(client, run):
    cluster = "--scheduler", client.scheduler.address
    run("local.zarr")
    content = Path(PNGS[6]).read_bytes()
    Path(PNGS[6]).write_text("junk")
    message = run("out.zarr", *cluster, status=2)
    assert f"{PNGS[6]} cannot be read" in message
    assert not Path("out.zarr").exists()
    Path(PNGS[6]).write_bytes(content)
    assert "resuming after the 6 rows" in run("out.zarr", *cluster)
    assert_same_stores("out.zarr", "local.zarr")
    assert list(zarr.open_array("out.zarr/sources")[:]) == run.sources


def test_a_corrupt_archive_gives_the_same_error_on_each_run(client, run):
    np.savez("corrupt.npz", np.random.default_rng(1).integers(0, 256, (9000, 16, 16), np.uint8))
    content = bytearray(Path("corrupt.npz").read_bytes())
    content[5000] ^= 1
    Path("corrupt.npz").write_bytes(content)
    cluster = "--scheduler", client.scheduler.address
    for options in ((), (), cluster, (*cluster, "--restart")):
        message = run("out.zarr", "corrupt.npz", *options, status=2)
        assert "corrupt.npz cannot be read as an image: Bad CRC-32" in message
        assert "40 finished rows" in message
    assert not Path("out.zarr").exists()


def test_a_compressed_archive_is_inflated_a_constant_number_of_times(run, monkeypatch):
    images = np.tile(IMAGES, (10, 1, 1))
    np.savez_compressed("long.npz", images)
    monkeypatch.setattr("scatgraph.inputs.batch_reader._BATCH_SAMPLES", IMAGES.size)
    run("local.zarr", "long.npz")
    byte_counts, read = [], zipfile.ZipExtFile.read

    def count_bytes(member, size=-1):
        byte_counts.append(len(content := read(member, size)))
        return content

    monkeypatch.setattr(zipfile.ZipExtFile, "read", count_bytes)
    # The workers are threads of this process, so that their reads are counted too.
    with distributed.LocalCluster(
        n_workers=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        run("out.zarr", "long.npz", "--scheduler", cluster.scheduler_address)
    assert images.nbytes < sum(byte_counts) < 3 * images.nbytes
    assert_same_stores("out.zarr", "local.zarr")


def test_a_killed_worker_does_not_change_the_result(client, run, monkeypatch):
    # The client splits the stack into 30 tasks, which is more than it submits in advance.
    monkeypatch.setattr("scatgraph.inputs.batch_reader._BATCH_SAMPLES", 100 * 16 * 16)
    np.save("long.npy", np.random.default_rng(1).integers(0, 256, (3000, 16, 16), np.uint8))
    run("local.zarr", "long.npy")
    workers = list(client.run(os.getpid).values())
    append = Checkpoint._append_batch

    def append_and_kill(checkpoint, rows):
        append(checkpoint, rows)
        if len(workers) == 2:
            os.kill(workers.pop(), signal.SIGKILL)

    monkeypatch.setattr(Checkpoint, "_append_batch", append_and_kill)
    run("out.zarr", "long.npy", "--scheduler", client.scheduler.address)
    assert len(workers) == 1
    assert_same_stores("out.zarr", "local.zarr")


def test_an_unreachable_scheduler(run, monkeypatch):
    monkeypatch.setattr("scatgraph.data.cluster._CONNECT_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        message = run("out.zarr", "--scheduler", address, status=2)
    assert f"cannot reach a Dask scheduler at {address}" in message
    assert not list(Path().glob("out.*"))


@pytest.mark.parametrize("package", ["zarr", "distributed"])
def test_a_missing_package_names_the_extra(package, run, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert 'pip install ".[dask]"' in run("out.zarr", "--scheduler", "unused://", status=2)
