"""The command line, and the files that it reads and writes."""

import csv
import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import scatgraph
from scatgraph.cli.main import main
from tests.conftest import ROOT
from tests.support import compute_relative_error, generate_gratings, generate_natural_image

CIFAR, ANY_SIZE = (str(ROOT / "specs" / name) for name in ("cifar.yaml", "translation.yaml"))
COLOUR = (
    255 * np.dstack([generate_natural_image((32, 32), seed=seed) for seed in range(3)])
).astype(np.uint8)
GREY = COLOUR[..., 0]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["scatgraph", *arguments])
        with pytest.raises(SystemExit) as caught:
            main()
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        run.messages = printed.err
        return printed.err if status else printed.out

    return run


def snapshot_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_compile_then_run_a_directory(cli):
    Path("photos/b").mkdir(parents=True)
    names = ["photos/a é.PNG", "photos/b/1.bmp", "photos/c.tif"]
    for rotation_count, name in enumerate(names):
        Image.fromarray(np.rot90(COLOUR, rotation_count)).save(name)
    for unrelated_name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt"):
        Path("photos", unrelated_name).write_text("junk")
    assert cli("compile", CIFAR, "--target", "onnx") == ""
    cli("compile", CIFAR, "--target", "numpy")
    expected = scatgraph.compile(CIFAR)([np.rot90(COLOUR, k).transpose(2, 0, 1) for k in range(3)])
    for source in ("cifar.onnx", "cifar.py", CIFAR):
        cli("run", source, "photos", "-o", "out.npy")
        assert compute_relative_error(np.load("out.npy"), expected) < 1e-5
        assert Path("out.sources.txt").read_text().splitlines() == names


def test_run_mixes_stacks_files_and_sizes_in_order(cli):
    stack = np.array([generate_natural_image((20, 24), seed=seed) for seed in range(3)])
    np.save("stack.npy", stack)
    Image.fromarray(GREY).save("one.png")
    cli("run", ANY_SIZE, "one.png", "stack.npy", "one.png", "-o", "out.npy")
    model = scatgraph.compile(ANY_SIZE)
    assert (
        compute_relative_error(
            np.load("out.npy"), np.concatenate([model(GREY), model(stack), model(GREY)])
        )
        < 1e-6
    )
    assert Path("out.sources.txt").read_text().split()[1:3] == ["stack.npy[0]", "stack.npy[1]"]


def save_with_exif_rotation(name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(GREY)).save(name, exif=exif)


GREY16 = GREY.astype(np.uint16) * 257
IMAGE_WRITERS = {
    "16.png": lambda name: Image.fromarray(GREY16).save(name),
    "16.pgm": lambda name: Image.fromarray(GREY16).save(name),
    "8.pgm": lambda name: Image.fromarray(GREY).save(name),
    "rgb.png": lambda name: Image.fromarray(GREY).convert("RGB").save(name),
    "rgba.png": lambda name: Image.fromarray(GREY).convert("RGBA").save(name),
    "la.png": lambda name: Image.fromarray(GREY).convert("LA").save(name),
    "palette.png": lambda name: Image.fromarray(GREY).convert("P").save(name),
    "lossless.webp": lambda name: Image.fromarray(GREY).save(name, lossless=True),
    "lzw.tif": lambda name: Image.fromarray(GREY16).save(name, compression="tiff_lzw"),
    "cmyk.tif": lambda name: Image.fromarray(GREY).convert("CMYK").save(name),
    "float.tiff": lambda name: tifffile.imwrite(name, GREY / 255),
    "rgb16.tif": lambda name: tifffile.imwrite(name, np.dstack([GREY16] * 3), byteorder=">"),
    "white.tif": lambda name: tifffile.imwrite(name, ~GREY, photometric="miniswhite"),
    "turned.png": save_with_exif_rotation,
    "turned.tif": save_with_exif_rotation,
}


def test_the_same_image_in_any_file(cli):
    for name, save in IMAGE_WRITERS.items():
        save(name)
    cli("run", ANY_SIZE, *IMAGE_WRITERS, "-o", "out.npy")
    expected = scatgraph.compile(ANY_SIZE)(GREY)[0]
    errors = dict(
        zip(
            IMAGE_WRITERS,
            (compute_relative_error(row, expected) for row in np.load("out.npy")),
            strict=True,
        )
    )
    assert {name for name, value in errors.items() if value > 1e-6} == set()


def test_each_page_of_a_tiff_is_a_row(cli):
    tifffile.imwrite("pages.tif", np.array([GREY, GREY.T]), photometric="minisblack")
    cli("run", ANY_SIZE, "pages.tif", "-o", "out.npy")
    assert (
        compute_relative_error(np.load("out.npy"), scatgraph.compile(ANY_SIZE)([GREY, GREY.T]))
        < 1e-6
    )


def test_several_outputs_go_in_an_npz(cli):
    Path("s.yaml").write_text("layers: [{op: scattering, name: s, scales: 2}]\noutputs: [s, s.u1]")
    np.save("x.npy", GREY)
    assert "need an .npz" in cli("run", "s.yaml", "x.npy", "-o", "out.npy", status=2)
    cli("run", "s.yaml", "x.npy", "-o", "out.npz")
    np.testing.assert_equal(dict(np.load("out.npz")), scatgraph.compile("s.yaml")(GREY))


def test_explain_and_check_write_nothing(cli):
    plan = cli("explain", CIFAR, "--target", "onnx")
    for fact in (
        "cosine",
        "(N, 243, 8, 8)",
        "stride 4",
        "multiply-adds",
        "constants",
        "peak memory",
    ):
        assert fact in plan
    assert "= MatMul %" in cli("explain", CIFAR, "--program")
    assert "(N, 243, 12, 16)" in cli("check", CIFAR, "--shape", "48x64")
    assert "ok" in cli("check", ANY_SIZE)
    assert "1x32x32 float32" in cli("explain", ANY_SIZE)
    assert "planned for 32x32" in cli.messages
    assert list(Path().iterdir()) == []
    cli("compile", CIFAR)
    assert cli("explain", "cifar.onnx", "--target", "onnx") == plan


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "missing.yaml"], "missing.yaml: No such file"),
        (["check", "good.png"], "not YAML"),
        (["compile", ANY_SIZE, "--shape", "2x2"], "scales"),
        (["compile", CIFAR, "--shape", "32"], "such as 32x32"),
        (["compile", CIFAR, "--target", "onx"], "did you mean 'onnx'"),
        (["compile", CIFAR, "--target", "numpy", "-o", "a.onnx"], "does not write"),
        (["compile", CIFAR, "-o", "nowhere/a.onnx"], "cannot write nowhere/a.onnx"),
        (["compile", CIFAR, "-o", "empty"], "ends in .onnx"),
        (["compile", CIFAR, "-o", "directory.onnx"], "is a "),
        (["check", "model.onnx"], "is a model"),
        (["run", CIFAR, "missing.png", "-o", "out.npy"], "missing.png: no such file"),
        (["run", CIFAR, "empty", "-o", "out.npy"], "empty holds no images"),
        (["run", CIFAR, "broken.png", "good.png", "-o", "out.npy"], "broken.png cannot be read"),
        (["run", CIFAR, "wide.png", "good.png", "-o", "out.npy"], "wide.png: the network takes"),
        (["run", ANY_SIZE, "nan.npy", "-o", "out.npy"], "nan.npy[0] holds NaN"),
        (["run", ANY_SIZE, "nan.npy", "-o", "nan.npy"], "would replace an input"),
        (["run", CIFAR, "broken.png", "-o", "nowhere/out.npy"], "cannot write nowhere/out"),
        (["run", CIFAR, "good.png", "-o", "out.txt"], "must end in .npy, .npz, .csv, .zarr"),
        (["run", CIFAR, "good.png", "-o", "directory.zarr"], "is not a Zarr store"),
        (["run", CIFAR, "good.png", "-o", "taken.npy"], "checkpoint path taken.npy.partial exists"),
        (["run", ANY_SIZE, ".", "-o", "nan.npy"], "would replace an input"),
        (["run", ANY_SIZE, "two.npz", "-o", "out.npy"], "but it has left, right"),
        (["run", ANY_SIZE, "none.npy", "-o", "out.npy"], "contain no images"),
    ],
)
def test_a_usage_error_exits_with_2_and_changes_no_file(arguments, message, cli):
    Path("empty").mkdir()
    Path("directory.onnx").mkdir()
    Image.fromarray(COLOUR).save("good.png")
    Image.fromarray(np.hstack([COLOUR, COLOUR])).save("wide.png")
    Path("broken.png").write_bytes(Path("good.png").read_bytes()[:200])
    np.save("nan.npy", [GREY * np.nan, GREY])
    np.save("none.npy", np.empty((0, 32, 32)))
    np.savez("two.npz", left=GREY, right=GREY)
    for directory in ("directory.zarr", "taken.npy.partial"):
        Path(directory).mkdir()
        Path(directory, "notes.txt").write_text("earlier work")
    Path("out.npy").write_text("earlier work")
    before = snapshot_files()
    assert message in cli(*arguments, status=2)
    assert snapshot_files() == before


TEXTURE_SPEC = "layers: [{op: scattering, scales: 2, average: global}, {op: log}, {op: affine_pca}]"


@pytest.fixture
def photos(cli):
    """Write three classes of images of mixed sizes, as a directory and as arrays."""
    Path("textures.yaml").write_text(TEXTURE_SPEC)
    images, labels = generate_gratings(6)
    pixels = (128 + 50 * images).clip(0, 255).astype(np.uint8)
    for index, (image, label) in enumerate(zip(pixels, labels, strict=True)):
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[: 24 if index % 5 else 20]).save(f"photos/{label}/{index:02}.png")
    Path("photos/README.txt").write_text("notes")
    np.savez(
        "arrays.npz",
        x_train=pixels[:12],
        y_train=labels[:12],
        x_test=pixels[12:],
        y_test=labels[12:],
    )


def test_fit_then_predict(cli, photos, caplog):
    cli("fit", "textures.yaml", "photos", "-o", "model.onnx")
    printed = cli("predict", "model.onnx", "photos", "--target", "numpy")
    assert cli("predict", "model.onnx", "photos", "--target", "onnx") == printed
    assert "compiling for images" not in caplog.text  # the file's graph takes every size
    rows = [line.split("\t") for line in printed.splitlines()]
    assert len(rows) == 18
    assert all(Path(name).parent.name == label for name, label in rows)
    cli("run", "model.onnx", "photos", "-o", "scores.npy")
    assert np.load("scores.npy").shape == (18, 3)
    assert "weights" in cli("explain", "model.onnx")
    assert "once fitted" in cli("check", "textures.yaml")
    assert "not fitted yet" in cli("explain", "textures.yaml", "--shape", "32x32")


def test_predictions_with_scores(cli, photos):
    Path("photos/fine").rename("photos/=fine")
    cli("fit", "textures.yaml", "photos", "-o", "model.onnx")
    cli("run", "model.onnx", "photos", "-o", "scores.npy")
    scores, sources = np.load("scores.npy"), Path("scores.sources.txt").read_text().splitlines()
    printed = {}
    for style in ("csv", "json"):
        printed[style] = cli("predict", "model.onnx", "photos", "--format", style)
        assert cli("predict", "model.onnx", "photos", "-o", f"out.{style}") == ""
        assert Path(f"out.{style}").read_bytes().decode() == printed[style]
    header, *rows = csv.reader(io.StringIO(printed["csv"]))
    assert header == ["source", "class", "score==fine", "score=across", "score=coarse"]
    assert rows[0][:2] == [sources[0], "'=fine"]
    assert scores.min() < 0
    np.testing.assert_array_equal(np.float32([row[2:] for row in rows]), scores)
    entries = json.loads(printed["json"])
    assert [(e["source"], e["class"]) for e in entries] == [(s, s.split("/")[1]) for s in sources]
    np.testing.assert_array_equal([entry["scores"]["across"] for entry in entries], scores[:, 1])

    Path("photos/coarse/broken.png").write_text("junk")
    before = snapshot_files()
    assert "broken.png" in cli("predict", "model.onnx", "photos", "-o", "out.csv", status=2)
    assert snapshot_files() == before


def test_predict_into_a_closed_pipe_is_quiet(cli, photos):
    cli("fit", "textures.yaml", "photos", "-o", "model.onnx")
    np.save("many.npy", np.zeros((20_000, 24, 24), np.uint8))
    command = [sys.executable, "-m", "scatgraph", "predict", "model.onnx", "many.npy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"many.npy[0]\t")
        process.stdout.close()
        assert process.stderr.read() == b""


def test_evaluate(cli, photos):
    random = ["photos", "--train-per-class", "4", "--splits", "3"]
    result = json.loads(cli("evaluate", "textures.yaml", *random, "--json"))
    assert (result["accuracy"], result["confusion"]) == (1, (6 * np.eye(3)).tolist())
    assert "accuracy 100.00% ± 0.00 over 3 splits" in cli("evaluate", "textures.yaml", *random)
    fixed = cli("evaluate", "textures.yaml", "arrays.npz", "--test", "arrays.npz")
    assert fixed.splitlines()[-1].split() == ["2", "fine", "0", "0", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compile", "textures.yaml", "--shape", "32x32"], "scatgraph fit"),
        (["predict", "textures.yaml", "photos"], "scatgraph fit"),
        (["predict", ANY_SIZE, "photos"], "features, not scores"),
        (["predict", "m.onnx", "photos", "-o", "out.txt"], "a .csv or .json file"),
        (["predict", "m.onnx", "photos", "-o", "a.csv", "--format", "json"], "does not write"),
        (["fit", ANY_SIZE, "photos", "-o", "m.onnx"], "nothing to fit"),
        (
            ["fit", "textures.yaml", "photos/fine", "-o", "m.onnx"],
            "of images for each class",
        ),
        (["fit", "textures.yaml", "missing", "-o", "nowhere/m.onnx"], "cannot write nowhere"),
        (["fit", "textures.yaml", "textures.yaml", "-o", "m.onnx"], "nor an .npz file"),
        (["evaluate", "textures.yaml", "photos"], "--train-per-class"),
        (
            ["evaluate", "textures.yaml", "photos", "--train-per-class", "6"],
            "'across' has 6 images",
        ),
    ],
)
def test_usage_errors_in_fit_predict_and_evaluate(arguments, message, cli, photos):
    assert message in cli(*arguments, status=2)


def test_an_empty_class_is_named(cli, photos):
    Path("photos/velvet").mkdir()
    assert "velvet holds no images" in cli(
        "fit", "textures.yaml", "photos", "-o", "m.onnx", status=2
    )


def test_a_closed_pipe_prints_no_error():
    command = [sys.executable, "-m", "scatgraph", "explain", CIFAR]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert process.stderr.read() == b""
    process.wait()
