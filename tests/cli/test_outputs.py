"""Commands preserve their input files, the user's other files, and file permissions."""

import os
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
import zarr
from PIL import Image

import scatgraph
from scatgraph.data import output_writer
from scatgraph.files import replace_atomically
from scatgraph.inputs.listing import is_feature_file
from tests.cli.test_cli import cli, snapshot_files  # noqa: F401
from tests.conftest import ROOT
from tests.support import generate_noise

SPEC = "input: {shape: [8, 8]}\nlayers: [{op: scattering, scales: 1, orientations: 2}%s]\n"
LINEAR = ", {op: pool}, {op: linear, weights: %s}"
IMAGES = generate_noise(4, 8, 8)


@pytest.fixture
def command(cli):  # noqa: F811
    """Run a command line beside the spec `s.yaml` and the images `x.npy` and `y.npy`."""
    Path("s.yaml").write_text(SPEC % "")
    np.save("x.npy", IMAGES)
    np.save("y.npy", -IMAGES)
    return lambda line, status=0: cli(*line.split(), status=status)


def assert_refused(command, line, message):
    before = snapshot_files()
    assert message in command(line, status=2)
    assert snapshot_files() == before


def read_sources(listing):
    return [line.partition("[")[0] for line in Path(listing).read_text().splitlines()]


def get_mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def write_foreign_file(name):
    match Path(name).suffix:
        case ".onnx":
            onnx.save(onnx.helper.make_model(onnx.GraphProto(name="mine")), name)
        case ".npz":
            np.savez(name, metadata=np.arange(3))
        case ".png":
            Image.new("L", (4, 4)).save(name)
        case _:
            Path(name).write_text("written by hand\n")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("compile s.yaml", "s.onnx"),
        ("compile s.yaml --target numpy", "s.py"),
        ("compile s.yaml --target numpy", "s.constants.npz"),
        ("compile s.yaml -o m.py", "m.constants.npz"),
        ("draw s.yaml", "s.svg"),
        ("plot s.yaml", "s-filters.png"),
    ],
)
def test_a_default_name_replaces_only_generated_files(line, name, command):
    write_foreign_file(name)
    assert_refused(command, line, f"{name} exists")
    Path(name).unlink()
    command(line)
    previous_content = Path(name).read_bytes()
    Path("s.yaml").write_text((SPEC % "").replace("orientations: 2", "orientations: 3"))
    command(line)
    assert Path(name).read_bytes() != previous_content


@pytest.mark.parametrize(
    ("line", "name"), [("compile s.yaml --target numpy", "s.py"), ("draw s.yaml", "s.svg")]
)
@pytest.mark.parametrize("edit", [lambda text: f"\n{text}", lambda text: f"{text}\n"])
def test_an_edited_output_is_replaced_only_by_name(line, name, edit, command):
    command(line)
    generated = Path(name).read_text()
    Path(name).write_text(edit(generated))
    assert_refused(command, line, f"{name} exists")
    command(f"{line} -o {name}")
    assert Path(name).read_text() == generated


@pytest.mark.parametrize("target", ["onnx", "numpy"])
def test_a_default_name_replaces_a_stored_model(target, command):
    for path in (ROOT / "tests/stored/v1").glob("model.*"):
        shutil.copy(path, path.name.replace("model", "s"))
    command(f"compile s.yaml --target {target}")
    assert scatgraph.load("s.py" if target == "numpy" else "s.onnx").shape == (8, 8)


def test_save_keeps_a_foreign_constants_file(command):
    write_foreign_file("m.constants.npz")
    before = snapshot_files()
    with pytest.raises(scatgraph.ScatgraphError, match=r"m\.constants\.npz exists"):
        scatgraph.compile("s.yaml").save("m.py")
    assert snapshot_files() == before


@pytest.mark.parametrize(
    ("line", "weight_file"),
    [
        ("run s.yaml x.npy -o w.npz", "w.npz"),
        ("compile s.yaml -o w.py", "w.constants.npz"),
        ("fit s.yaml data.npz -o w.onnx", "w.onnx"),
        ("predict s.yaml x.npy -o w.csv", "w.csv"),
        ("draw s.yaml -o w.dot", "w.dot"),
        ("plot s.yaml -o w.pdf", "w.pdf"),
    ],
)
def test_no_command_replaces_a_weight_file(line, weight_file, command):
    Path("s.yaml").write_text(SPEC % (LINEAR % weight_file))
    with Path(weight_file).open("wb") as file:
        np.savez(file, weight=np.eye(2, 3), bias=np.zeros(2))
    np.savez("data.npz", images=IMAGES, labels=[0, 1, 0, 1])
    assert_refused(command, line, "would replace an input")


def test_run_keeps_the_constants_of_its_model(command):
    command("compile s.yaml -o m.py")
    assert_refused(command, "run m.py x.npy -o m.constants.npz", "would replace an input")


@pytest.mark.parametrize("source", ["d/a.npy", "x.npy"])
def test_an_input_is_not_classified_as_features_of_the_same_stem(source, command):
    Path("d").mkdir()
    np.save("d/a.npy", IMAGES)
    command(f"run s.yaml {source} -o d/a.npz")
    assert read_sources("d/a.sources.txt") == [source] * 4
    command("run s.yaml d -o all.npy")
    assert read_sources("all.sources.txt") == ["d/a.npy"] * 4
    assert_refused(command, "run s.yaml d -o d/a.npy", "would replace an input")


def test_an_input_remains_an_input_after_its_features_are_deleted(command):
    command("run s.yaml x.npy -o x.npz")
    Path("x.npz").unlink()
    assert not is_feature_file(Path("x.npy"))


def test_an_input_archive_is_not_classified_as_features(command):
    np.savez("a.npz", images=IMAGES)
    command("run s.yaml x.npy -o a.npy")
    assert [is_feature_file(Path(name)) for name in ("a.npy", "a.npz")] == [True, False]


@pytest.mark.parametrize(("first", "second"), [("f.npy", "f.npz"), ("f.npz", "f.npy")])
def test_each_feature_file_keeps_its_own_listing(first, second, command):
    for _ in range(2):
        command(f"run s.yaml x.npy -o {first}")
        command(f"run s.yaml y.npy -o {second}")
        assert read_sources("f.sources.txt") == ["x.npy"] * 4
        assert read_sources(f"{second}.sources.txt") == ["y.npy"] * 4
    assert is_feature_file(Path(first))
    assert is_feature_file(Path(second))


@pytest.mark.parametrize("output", ["f.npy", "f.npz"])
def test_a_text_file_with_the_name_of_a_listing_is_kept(output, command):
    write_foreign_file("f.sources.txt")
    assert_refused(command, f"run s.yaml x.npy -o {output}", "f.sources.txt exists")


def test_the_listing_of_a_deleted_output_is_replaced(command):
    command("run s.yaml x.npy -o f.npy")
    Path("f.npy").unlink()
    command("run s.yaml x.npy y.npy -o f.npy")
    assert read_sources("f.sources.txt") == ["x.npy"] * 4 + ["y.npy"] * 4


def test_arrays_that_the_user_stored_in_zarr_are_kept(command):
    zarr.create_group("mine.zarr").create_array("labels", data=np.arange(4))
    assert_refused(command, "run s.yaml x.npy -o mine.zarr", "not a Zarr store that `run` wrote")
    command("run s.yaml x.npy -o f.zarr")
    zarr.open_group("f.zarr").create_array("labels", data=np.arange(4))
    assert_refused(command, "run s.yaml x.npy -o f.zarr", "did not write f.zarr/labels")


@pytest.mark.parametrize("file_mode", [0o600, 0o664])
@pytest.mark.parametrize(
    "line",
    [
        *(f"run s.yaml x.npy -o out.{suffix}" for suffix in ("npy", "npz", "csv", "zarr")),
        "compile s.yaml -o out.onnx",
        "compile s.yaml -o out.py",
    ],
)
def test_permissions_are_preserved(line, file_mode, command):
    command(line)
    paths = [*Path().glob("out*"), *Path().glob("out*/**/*")]
    expected = {path: file_mode | 0o100 * path.is_dir() for path in paths}
    for path, mode in expected.items():
        path.chmod(mode)
    command(line)
    assert {path: get_mode(path) for path in paths} == expected


def test_a_new_file_follows_the_umask(command):
    command("run s.yaml x.npy -o out.npy")
    command("compile s.yaml")
    assert {get_mode(name) for name in ("out.npy", "out.sources.txt", "s.onnx")} == {
        get_mode("s.yaml")
    }


def test_the_temporary_file_of_a_private_file_is_private(tmp_path):
    (path := tmp_path / "private").touch(0o600)
    with replace_atomically(path) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == 0o600


def test_the_checkpoint_of_a_private_output_is_private(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    Path("out.npy").touch(0o600)
    monkeypatch.setitem(output_writer.OUTPUT_WRITERS, ".npy", interrupt)
    command("run s.yaml x.npy -o out.npy", status=130)
    assert get_mode("out.npy.partial") == 0o700
