"""CSV data sets, in the dialects that spreadsheets save, and arrays of targets."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import scatgraph
from scatgraph.learn.task_data import DataSource, read_training_examples

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 8, 8), np.uint8)
NAMES = ["a.png", "sub/b, c;d.png", "é.png"]


def read_examples(op, *source):
    return read_training_examples(scatgraph.Spec(layers=[{"op": op}]), DataSource(*source))


@pytest.fixture
def read_csv(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, image in zip(NAMES, PIXELS, strict=True):
        Image.fromarray(image).save(tmp_path / name)

    def read_text(op, text, encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return read_examples(op, tmp_path / "data.csv")

    return read_text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('path,size\na.png,1.5\n"sub/b, c;d.png",-2\né.png,1250.25\n', "utf-8"),
        ('a.png,1.5\n"sub/b, c;d.png",-2\né.png,1.25025E+03', "utf-8-sig"),
        ('Datei;Maß\r\na.png;1,5\r\n;\r\n"sub\\b, c;d.png";-2\r\né.png;1.250,25\r\n', "cp1252"),
        (
            'sep=;\r\n1,5;a.png;;\r\n\r\n−2;"sub/b, c;d.png";;\r\n1 250,25;e\u0301.png;;',
            "utf-8-sig",
        ),
        ('a.png,"1,5"\r"sub/b, c;d.png",-2\r./é.png,"1250,25"\r', "utf-8"),
        ('a.png, 1.5\n"sub/b, c;d.png", -2\né.png, "1,250.25"\na.png, 1.5', "utf-8"),
        ("path\tsize\r\na.png\t1,5\r\nsub\\b, c;d.png\t-2\r\né.png\t1250,25\r\n", "utf-16"),
        (',file,y\n0,a.png,1.5\n1,"sub/b, c;d.png",-2\n2,é.png,1250.25\n', "utf-8"),
        ('C:\\x\\y\\a.png;1,5\n"C:\\x\\y\\sub\\b, c;d.png";-2\nC:\\x\\y\\é.png;1250,25', "utf-8"),
    ],
)
def test_dialects_give_the_same_examples(text, encoding, read_csv):
    examples = read_csv("ridge", text, encoding)
    np.testing.assert_array_equal(list(examples.images), PIXELS[:, None])
    assert examples.targets.tolist() == [[1.5], [-2], [1250.25]]


def test_columns_are_named_by_the_header(read_csv):
    examples = read_csv("ridge", "width,file,450\n1,a.png,2\n3,é.png,4")
    assert (examples.target_names, examples.targets.tolist()) == (
        ("width", "450"),
        [[1, 2], [3, 4]],
    )
    assert read_csv("ridge", "a.png;1,250\né.png;2").targets.tolist() == [[1.25], [2]]
    examples = read_csv("nearest", "id,file,Label\n1,a.png,wood \n2,é.png,cork")
    assert (examples.classes, examples.labels.tolist()) == (("cork", "wood"), [1, 0])
    assert read_csv("nearest", "a.png,10\né.png,9").classes == (9, 10)
    assert read_csv("nearest", "a.png,010\né.png,10").classes == ("010", "10")
    assert len(read_csv("mahalanobis", "file\na.png\né.png")) == 2
    (name,) = read_csv("mahalanobis", "a.png;crack\né.png;OK").names
    assert name.endswith("é.png")


@pytest.mark.parametrize(
    ("op", "text", "message"),
    [
        ("ridge", "a.png,1,5\né.png,2", r"csv:1: 1,5 is ambiguous.*add a header"),
        ("ridge", "path,y\na.png,2\né.png,1,5", r"csv:3: the header names no column 3.*quotes"),
        ("ridge", 'a.png,"1,250"\né.png,2', "'1,250' is ambiguous.*thousands"),
        ("ridge", "a.png;1.250\né.png;950", "'1.250' is ambiguous.*thousands"),
        ("ridge", "a.png;1.250\né.png;2,5", "mixes decimal points and commas"),
        ("ridge", "path;y\na.png;1\n\né.png;", "csv:4: the target 'y' is missing"),
        ("ridge", "a.png;1\né.png;#N/A", "csv:2: the target is not a number: '#N/A'"),
        ("ridge", "a.png\né.png", "no column of targets"),
        ("ridge", "gone.png,1\né.png,2", r"csv:1: .*gone\.png is not a file"),
        ("ridge", "a.png,1\n,2", "csv:2: the image's path is missing"),
        ("ridge", "a.png,1\na.png,2", "csv:2: .* has other values on line 1"),
        ("ridge", "C:\\x\\a.png,1\nC:\\x\\y\\é.png,2", "csv:2: .* is not a file"),
        ("ridge", "a,1\né,2", "no column of image files"),
        ("ridge", "", "no column of image files"),
        ("nearest", 'a.png,"x\né.png,y', "unbalanced quotes"),
        ("nearest", "a.png,é.png", "columns 1 and 2 both name files"),
        ("nearest", "a.png,x,y\né.png,z,y", "2 columns besides the paths"),
        ("nearest", "a.png,x\né.png,", "csv:2: the label is missing"),
        ("mahalanobis", "file,is_good\na.png,1\né.png,0", "contradicts the header 'is_good'"),
        ("nearest", "a.png,0.31\né.png,0.72", "continuous.*ridge"),
    ],
)
def test_an_ambiguous_file_is_explained(op, text, message, read_csv):
    with pytest.raises(scatgraph.InputError, match=message):
        read_csv(op, text)


def test_arrays_of_targets(tmp_path):
    frame = pd.DataFrame({"width": [1, 2, 3], "depth": [0.5, 0, 1]})
    np.savez(tmp_path / "data.npz", x=PIXELS, y=frame.to_numpy())
    for source, names in [
        ((PIXELS, frame), ("width", "depth")),
        ((PIXELS, frame["width"]), ("width",)),
        ((PIXELS, [1, 2, 3]), ("target",)),
        ((tmp_path / "data.npz",), ("target0", "target1")),
    ]:
        examples = read_examples("ridge", *source)
        assert examples.target_names == names
        np.testing.assert_array_equal(examples.targets, frame.to_numpy()[:, : len(names)])
    training, test = (read_examples("ridge", PIXELS, x) for x in (frame, frame[["depth", "width"]]))
    np.testing.assert_array_equal(training.concatenate(test).targets[3:], frame)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        (None, "give targets"),
        ([1, 2], r"3 images need targets of shape \(3,\)"),
        ([1, None, 2], "a target of image 1 is missing"),
        (np.ma.masked_equal([1, 2, 3], 3), "a target of image 2 is missing"),
        (["1", "x", "2"], "must be numbers"),
        ([1j, 2, 3], "complex"),
    ],
)
def test_bad_targets(targets, message):
    with pytest.raises(scatgraph.InputError, match=message):
        read_examples("ridge", PIXELS, targets)
