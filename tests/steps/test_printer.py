"""The text form of a step graph."""

import re
import subprocess
import sys

import pytest

from scatgraph.steps import ops
from scatgraph.steps.passes.fusion import fuse_wavelet_moduli
from scatgraph.steps.printer import format_steps, get_step_title, list_fused_operations
from tests.steps.builders import make_angular_convolution, make_convolution, make_graph, make_input


def test_each_step_has_a_line_with_its_type_operands_attributes_and_layer():
    responses = make_convolution(make_input())
    text = format_steps(make_graph(moduli=ops.Modulus("v", (responses,))))
    assert text.splitlines() == [
        "graph float32, tolerance 1e-05",
        "  %0: [batch, channel=1, row=12, column=10] = input() {'image'}  # input",
        "  %1: [batch, channel=1, theta1=4, complex=2, row=12, column=10] = wavelet_convolution(%0)"
        f" {{wavelets, morlet, j=1, stride 1, symmetric, error {responses.error:.2g}}}  # u",
        "  %2: [batch, channel=1, theta1=4, row=12, column=10] = modulus(%1)  # v",
        "  return {'moduli': %2}",
    ]


def test_a_fused_step_lists_its_operations():
    responses = make_angular_convolution(make_convolution(make_input(theta1=4), "theta2"), True)
    step = fuse_wavelet_moduli(make_graph(u=ops.Modulus("u", (responses,)))).outputs["u"]
    assert list_fused_operations(step) == ["wavelets", "angular wavelets", "modulus"]
    assert get_step_title(step) == "j=1 -> 12x10"


@pytest.mark.parametrize(
    ("options", "input_plane", "output_plane"),
    [
        (["--shape", "32x48"], "row=32, column=48", "row=8, column=12"),
        ([], "row=H, column=W", r"row=\S*H\S*, column=\S*W\S*"),
    ],
    ids=["fixed size", "free size"],
)
def test_explain_prints_the_steps(options, input_plane, output_plane, tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text("layers: [{op: scattering, scales: 2}]")
    command = [sys.executable, "-m", "scatgraph", "explain", path, "--steps", *options]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert f"%0: [batch, channel=1, {input_plane}] = input()" in text
    assert sorted(re.findall(r"wavelet_modulus.* j=([\d,]+),", text)) == ["0", "0,1", "1"]
    assert re.search(rf"channel=81, {output_plane}\] = concat_paths", text), text
