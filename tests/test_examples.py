"""The examples, and the code in the docs, run as written."""

import re
import runpy
import sys

import pytest

import scatgraph
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "exporters/README.md"]


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_plain_onnxruntime(run_example):
    scatgraph.compile(ROOT / "specs/cifar.yaml").save("cifar.onnx")
    assert "scale 1 and 45 degrees" in run_example("plain_onnxruntime.py", "cifar.onnx")


def test_two_textures(run_example, tmp_path):
    assert "joint: the features differ" in run_example("two_textures.py")
    assert (tmp_path / "two_textures.png").read_bytes().startswith(b"\x89PNG")


def test_classify(run_example):
    assert "18 of 18" in run_example("classify.py")


def test_hybrid_network(run_example):
    output = run_example("hybrid_network.py")
    errors = [float(value) for value in re.findall(r"outputs differ by (\S+)", output)]
    assert errors[0] > errors[1] > 1e-3 > errors[2]
    assert "accuracy 100%" in output


def test_same_spectrum(run_example):
    spectrum, first, second = map(
        float, re.findall(r"differ by (\S+)", run_example("same_spectrum.py"))
    )
    assert spectrum < 1e-9
    assert min(first, second) > 0.2


def test_physical_fields(run_example):
    rows = [line.split() for line in run_example("physical_fields.py").splitlines()[1:]]
    ratios = {(row[0], row[1], row[2]): float(row[-1]) for row in rows}
    assert len(ratios) == 12
    assert ratios["lognormal", "0", "3"] > 2 * ratios["gaussian", "0", "3"]


def test_synthesis(run_example, tmp_path):
    errors = re.findall(r"differ by (\S+)", run_example("synthesis.py", "70"))
    assert [float(value) < 0.2 for value in errors] == [True] * 3
    assert (tmp_path / "synthesis.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_docs(page, tmp_path, monkeypatch):
    """Python blocks run in order, YAML blocks compile, and link targets exist."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "specs").symlink_to(ROOT / "specs")
    text, namespace = page.read_text(), {}
    for language, block in re.findall(r"```(python|yaml)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, namespace)
        else:
            (tmp_path / "block.yaml").write_text(block)
            assert scatgraph.compile(tmp_path / "block.yaml").paths
    links = re.findall(r"\]\((?!http|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
