"""`scatgraph run` on many images: its outputs, and how it stops and resumes."""

import csv
import os
import resource
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import scatgraph
from scatgraph.data.streaming import compute_rows_locally
from scatgraph.inputs import batch_reader
from scatgraph.inputs.batch_reader import FileRange, InputFile
from scatgraph.runtime.compiled_model import CompiledModel
from scatgraph.runtime.model_definition import ModelDefinition
from tests.cli.test_cli import cli, snapshot_files  # noqa: F401
from tests.support import compute_relative_error

SPEC = "input: {shape: [16, 16]}\nlayers: [{op: scattering, name: s, scales: 2, orientations: 4}]\n"
IMAGES = np.random.default_rng(0).integers(0, 256, (40, 16, 16), np.uint8)
PNGS = [f"photos/{index:02}.png" for index in range(12)]
# A background job ignores SIGINT. Bound here, since the `cli` fixture disables `signal.signal`.
RESET_SIGINT = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)


def save_inputs():
    """Write IMAGES to files of each format, and return the arguments and each row's source."""
    Path("s.yaml").write_text(SPEC)
    Path("photos").mkdir()
    for name, image in zip(PNGS, IMAGES, strict=False):
        Image.fromarray(image).save(name)
    np.save("stack.npy", IMAGES[12:25])
    np.save("empty.npy", IMAGES[:0])
    tifffile.imwrite("pages.tif", IMAGES[25:30], photometric="minisblack")
    np.savez_compressed("packed.npz", images=IMAGES[30:], labels=np.arange(10))
    counts = {"stack.npy": 13, "empty.npy": 0, "pages.tif": 5, "packed.npz": 10}
    numbered = [f"{name}[{index}]" for name, count in counts.items() for index in range(count)]
    return ["photos", *counts], PNGS + numbered


@pytest.fixture
def run(cli, monkeypatch):  # noqa: F811
    """Run on every kind of input in batches of four, and count the images computed."""
    inputs, sources = save_inputs()
    monkeypatch.setattr(batch_reader, "_BATCH_SAMPLES", 4 * 16 * 16)
    compute_outputs = CompiledModel.compute_outputs

    def count_outputs(model, images):
        if run.computed >= run.interrupt_at:
            raise KeyboardInterrupt
        result = compute_outputs(model, images)
        run.computed += len(images)
        return result

    def run(*options, output="out.npy", inputs=inputs, interrupt_at=np.inf, status=0):
        run.computed, run.interrupt_at = 0, interrupt_at
        with monkeypatch.context() as patch:
            patch.setattr(CompiledModel, "compute_outputs", count_outputs)
            cli("run", "s.yaml", *inputs, "-o", output, "--threads", "2", *options, status=status)
        return cli.messages

    run.sources = sources
    return run


def assert_complete(sources, images=IMAGES):
    assert compute_relative_error(np.load("out.npy"), scatgraph.compile("s.yaml")(images)) < 1e-6
    assert Path("out.sources.txt").read_text().splitlines() == sources
    assert not list(Path().glob("*.partial"))


def test_every_kind_of_input_in_order(run):
    run()
    assert_complete(run.sources)


@pytest.mark.parametrize(
    "save",
    [
        lambda: np.savez("a.npz", IMAGES),
        lambda: np.savez("a.npz", x=IMAGES[:, None], y=np.arange(40)),
        lambda: np.savez_compressed("a.npz", images=np.asfortranarray(IMAGES)),
        lambda: np.savez("a.npz", images=(IMAGES / 255).astype(">f8")),
    ],
)
def test_archives(save, run):
    save()
    run(inputs=["a.npz"])
    assert_complete([f"a.npz[{index}]" for index in range(40)])


def test_features_and_weights_in_a_directory_are_not_inputs(run):
    np.savez("photos/weights.npz", weight=np.ones((2, 2)), bias=np.ones(2))
    np.savez("photos/z.npz", IMAGES[12])
    for output in ("a.npy", "b.npz", "c.zarr", "a.npy"):
        run(inputs=["photos"], output=f"photos/{output}")
        assert run.computed == 13


def test_prefetching_is_bounded(run):
    consumed = []

    def generate_file_ranges():
        for index in range(100_000):
            consumed.append(index)
            yield FileRange(InputFile.from_name(PNGS[0]))

    rows = compute_rows_locally(
        CompiledModel(ModelDefinition.read("s.yaml"), threads=2), generate_file_ranges()
    )
    assert next(rows).row_count < len(consumed) < 2000
    rows.close()


def test_csv_has_labels_and_exact_values(run):
    names = ["=1+1.png", "@a,b.png", "./-1.png", "+é\n.png", "\tx.png", "\rx.png"]
    for name in names:
        Path(name).write_bytes(Path(PNGS[0]).read_bytes())
    Path("s.yaml").write_text(SPEC.replace("]\n", ", {op: log}]\n"))
    for output in ("out.csv", "out.npy"):
        run(inputs=[*names, "stack.npy"], output=output)
    with Path("out.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    features = np.load("out.npy")
    assert [row[0] for row in rows[:7]] == [f"'{Path(name)}" for name in names] + ["stack.npy[0]"]
    assert features.min() < 0
    np.testing.assert_array_equal(np.float32([row[1:] for row in rows]), features.reshape(19, -1))
    assert len(set(header)) == len(header)
    (channel,) = scatgraph.compile("s.yaml").paths.where(order=1, j1=1, angle1=45)
    column = header.index("channel=0 layer=s.u1 order=1 j1=1 theta1=1 angle1=45 row=2 column=3")
    assert np.float32(rows[8][column]) == features[8, channel, 2, 3]


def test_several_outputs_in_zarr_and_csv(run):
    Path("s.yaml").write_text(SPEC + "outputs: [s, s.u1]")
    run(output="out.zarr", inputs=["photos"])
    run(output="out.zarr")
    run(output="out.csv")
    network, store = scatgraph.compile("s.yaml"), zarr.open_group("out.zarr", mode="r")
    expected = network(IMAGES)
    assert list(store["sources"][:]) == run.sources
    for name, features in expected.items():
        assert compute_relative_error(store[name][:], features) < 1e-6
        assert store[name].attrs["paths"] == network.paths[name]
    header = Path("out.csv").read_text().splitlines()[0].split(",")
    assert len(set(header)) == 1 + sum(features[0].size for features in expected.values())
    assert {name.split()[0] for name in header[1:]} == {f"output={name}" for name in expected}


def test_a_store_that_holds_an_input_is_not_replaced(run):
    run(output="out.zarr")
    np.save("out.zarr/mine.npy", IMAGES)
    assert "replace an input" in run(output="out.zarr", inputs=["out.zarr/mine.npy"], status=2)


@pytest.mark.parametrize("completed_count", [8, 16, 28, 33])
def test_resuming_computes_only_the_rest(completed_count, run):
    Path("out.npy").write_text("earlier work")
    message = run(interrupt_at=completed_count, status=130)
    completed_count = run.computed
    assert f"{completed_count} finished rows are kept in out.npy.partial" in message
    assert Path("out.npy").read_text() == "earlier work"
    assert not list(Path("out.npy.partial").glob("*.npy"))
    Path("s.yaml").write_text(f"# only a comment\n{SPEC}")
    assert f"resuming after the {completed_count} rows" in run()
    assert run.computed == 40 - completed_count
    assert_complete(run.sources)


def test_no_checkpoint_remains_without_completed_rows(run):
    before = snapshot_files()
    assert run(interrupt_at=0, status=130).strip() == ""
    assert snapshot_files() == before


@pytest.mark.parametrize("truncated_name", ["progress", "rows-0"])
def test_a_truncated_batch_is_recomputed(truncated_name, run):
    run(interrupt_at=20, status=130)
    path = Path("out.npy.partial", truncated_name)
    os.truncate(path, path.stat().st_size - 5)
    assert "resuming after the 16 rows" in run()
    assert_complete(run.sources)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: Path("s.yaml").write_text(SPEC + "boundary: zero"), "the network"),
        (lambda: os.utime(PNGS[3], (1, 1)), "03.png has changed"),
        (lambda: os.utime("stack.npy", (1, 1)), "stack.npy has changed"),
        (lambda: Path(PNGS[3]).rename("photos/99.png"), "at the index of photos/03.png"),
        (lambda: Path("out.npy.partial/progress").write_text("a\nb\n"), "journal is corrupt"),
    ],
)
def test_a_change_needs_a_restart(change, reason, run):
    run(interrupt_at=16, status=130)
    change()
    before = snapshot_files()
    message = run(status=2)
    assert reason in message
    assert "--restart" in message
    assert snapshot_files() == before
    assert "resuming" not in run("--restart")
    assert run.computed == len(np.load("out.npy")) == 40


def test_other_weights_need_a_restart(run):
    layer = "{op: conv, out_channels: 2, kernel: 1, bias: false, weights: w.npz}"
    Path("s.yaml").write_text(SPEC.replace("]\n", f", {layer}]\n"))
    np.savez("w.npz", weight=np.ones((2, 25, 1, 1)))
    run(interrupt_at=4, status=130)
    np.savez("w.npz", weight=np.zeros((2, 25, 1, 1)))
    assert "--restart" in run(status=2)


@pytest.mark.parametrize("repair", [True, False])
def test_a_corrupt_image_is_repaired_or_removed(repair, run):
    corrupt_path = Path(PNGS[6])
    content = corrupt_path.read_bytes()
    corrupt_path.write_bytes(content[:100])
    message = run(status=2)
    assert f"{corrupt_path} cannot be read" in message
    assert "6 finished rows" in message
    if repair:
        corrupt_path.write_bytes(content)
    else:
        corrupt_path.unlink()
    assert "resuming after the 6 rows" in run()
    remaining = [index for index in range(40) if repair or index != 6]
    assert_complete([run.sources[index] for index in remaining], IMAGES[remaining])


def test_a_repaired_stack_is_recomputed(run):
    stack = IMAGES[12:25] / 255
    stack[6, 0, 0] = np.nan
    np.save("stack.npy", stack)
    for _ in range(2):
        message = run(status=2)
        assert "stack.npy[6] holds NaN" in message
        assert "18 finished rows" in message
    np.save("stack.npy", IMAGES[12:25])
    assert "resuming after the 12 rows" in run()
    assert_complete(run.sources)


def test_a_failed_rename_keeps_the_earlier_pair_and_the_rows(run, monkeypatch):
    run(inputs=["photos"])

    def deny_permission(*_):
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", deny_permission)
        assert "cannot write out.npy: Permission denied" in run(status=2)
    assert len(np.load("out.npy")) == len(Path("out.sources.txt").read_text().split()) == 12
    run()
    assert run.computed == 0
    assert_complete(run.sources)


def start_run(*inputs, **options):
    command = [sys.executable, "-m", "scatgraph", "run", "s.yaml", *inputs, "-o", "out.npy"]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def wait_for_rows(process, output="out.npy"):
    journal = Path(f"{output}.partial/progress")
    while not (journal.exists() and journal.read_text().count("\n") > 1):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_a_run_that_then_resumes(number, run):
    np.save("long.npy", np.tile(IMAGES, (125, 1, 1)))
    Path("out.npy").write_text("earlier work")
    # The run cannot complete this many inputs before the signal arrives.
    process = start_run(*["long.npy"] * 2000, preexec_fn=RESET_SIGINT)
    try:
        wait_for_rows(process)
        process.send_signal(signal.SIGSTOP)
        assert "another run is writing" in run("--restart", status=2)
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        message = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    if number != signal.SIGKILL:
        assert process.returncode == 128 + number
        assert "kept in out.npy.partial" in message
        assert len(message.strip().splitlines()) == 1
    assert Path("out.npy").read_text() == "earlier work"
    copies = Path("out.npy.partial/progress").read_text().count("true") + 1
    assert "resuming" in start_run(*["long.npy"] * copies).communicate(timeout=60)[1]
    sources = [f"long.npy[{index}]" for index in range(5000)] * copies
    assert_complete(sources, np.tile(IMAGES, (125 * copies, 1, 1)))


def test_a_suppressed_signal_is_sent_again():
    program = """
import contextlib, signal, time
from scatgraph.cli.signals import install_signal_handlers
install_signal_handlers()
with contextlib.suppress(BaseException):
    signal.raise_signal(signal.SIGTERM)
time.sleep(30)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 128 + signal.SIGTERM


def test_a_full_disk_gives_a_one_line_error_and_the_run_resumes(run):
    np.save("long.npy", np.tile(IMAGES, (250, 1, 1)))
    start_run("long.npy").communicate(timeout=60)
    before = snapshot_files()
    limit = 10**7, 10**7
    process = start_run(
        "long.npy", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    )
    (line,) = process.communicate(timeout=60)[1].splitlines()
    assert line.startswith("error: cannot write out.npy: File too large; 4096 finished rows")
    assert process.returncode == 2
    assert before.items() <= snapshot_files().items()
    assert "resuming after the 4096 rows" in start_run("long.npy").communicate(timeout=60)[1]
    assert snapshot_files() == before
