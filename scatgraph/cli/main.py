"""Declares the commands. Each imports its implementation on use, so that `--help` is fast."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from scatgraph.cli.signals import install_signal_handlers, limit_shutdown_time
from scatgraph.errors import ScatgraphError
from scatgraph.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SpecFile = Annotated[Path, typer.Argument(metavar="SPEC", help="A YAML or JSON spec.")]
SpecOrModel = Annotated[
    Path, typer.Argument(metavar="SPEC_OR_MODEL", help="A spec, or a file that `compile` wrote.")
]
Target = Annotated[
    str | None,
    typer.Option(
        metavar="native|onnx|numpy",
        help="The compilation target. [default: native, or onnx on a GPU]",
    ),
]
FileTarget = Annotated[
    str | None, typer.Option(metavar="onnx|numpy", help="The model format. [default: onnx]")
]
Shape = Annotated[
    str | None, typer.Option(metavar="HxW", help="The image size. Overrides the spec's.")
]
Strategy = Annotated[
    str | None, typer.Option(metavar="NAME", help="Force a convolution strategy where it applies.")
]
Inputs = Annotated[
    list[Path],
    typer.Argument(metavar="INPUT...", help="Image files, directories, .npy or .npz arrays."),
]
Dataset = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A directory of images or of classes, a CSV of paths and values, or an .npz file.",
    ),
]
Masks = Annotated[
    Path | None,
    typer.Option(metavar="DIRECTORY", help="Masks of regions or defects, named like their images."),
]
Unlabelled = Annotated[
    str | None,
    typer.Option(
        metavar="VALUE|#RRGGBB|none",
        help="The mask value of pixels without a class. [default: 255 among class indices]",
    ),
]
Device = Annotated[
    str, typer.Option(metavar="cpu|cuda|webgpu", help="The device that runs the network.")
]
KernelLibrary = Annotated[
    bool,
    typer.Option(
        "--kernel-library", help="Also write NAME.kernels.so, the native kernels for onnxruntime."
    ),
]
InputFormat = Annotated[
    Literal["float_nchw", "uint8_nhwc"],
    typer.Option(help="With uint8_nhwc, the ONNX graph scales, converts and fits decoded pixels."),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="The thread count. [default: all usable cores]")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"scatgraph {__version__}")
        raise typer.Exit


@app.callback()
def scatgraph(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Compile 2-D scattering networks to native code, ONNX or NumPy, and run them."""


@app.command()
def compile(
    spec: SpecFile,
    target: FileTarget = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="By default, the spec's name with .onnx or .py."),
    ] = None,
    shape: Shape = None,
    strategy: Strategy = None,
    device: Device = "cpu",
    kernel_library: KernelLibrary = False,
    input_format: InputFormat = "float_nchw",
) -> None:
    """Write an ONNX model, or a NumPy module that runs without scatgraph."""
    from scatgraph.cli.commands.compile import compile_spec

    compile_spec(spec, target, output, shape, strategy, device, kernel_library, input_format)


@app.command()
def run(
    source: SpecOrModel,
    inputs: Inputs,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="An .npy, .npz or .csv file, or a .zarr directory."),
    ],
    target: Target = None,
    device: Device = "cpu",
    threads: Threads = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Discard the checkpoint of an interrupted run.")
    ] = False,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Compute on this Dask cluster.")
    ] = None,
    weight: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The weight of every image's pixels.")
    ] = None,
) -> None:
    """Compute one row of features for each image. An interrupted run can be resumed."""
    from scatgraph.cli.commands.run import run_network

    run_network(source, inputs, output, target, device, threads, restart, scheduler, weight)


@app.command()
def fit(
    spec: SpecFile,
    data: Dataset,
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to write.")],
    shape: Shape = None,
    threads: Threads = None,
    kernel_library: KernelLibrary = False,
    input_format: InputFormat = "float_nchw",
    masks: Masks = None,
    unlabelled: Unlabelled = None,
) -> None:
    """Fit a spec on a data set, and write one model from pixels to predictions."""
    from scatgraph.cli.commands.fit import fit_model

    fit_model(spec, data, output, shape, threads, kernel_library, input_format, masks, unlabelled)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A file that `fit` wrote.")],
    inputs: Inputs,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a .csv or .json file instead.")
    ] = None,
    output_format: Annotated[
        Literal["text", "csv", "json"] | None,
        typer.Option("--format", help="CSV and JSON have each class's score too."),
    ] = None,
    min_probability: Annotated[
        float | None,
        typer.Option(metavar="P", help='Print "unknown" if no class has this probability.'),
    ] = None,
    map_directory: Annotated[
        Path | None,
        typer.Option(
            "--maps", metavar="DIRECTORY", help="Save each anomaly or class map over its image."
        ),
    ] = None,
    target: Target = None,
    device: Device = "cpu",
    threads: Threads = None,
) -> None:
    """Print each image's name, a tab, and its class, anomaly score, class fractions or targets."""
    from scatgraph.cli.commands.predict import predict_images

    predict_images(
        model,
        inputs,
        output,
        output_format,
        min_probability,
        map_directory,
        target,
        device,
        threads,
    )


@app.command()
def evaluate(
    spec: SpecFile,
    data: Dataset,
    test: Annotated[
        Path | None,
        typer.Option(
            metavar="DATA", help="The test set. [default: the images not used in training]"
        ),
    ] = None,
    train_per_class: Annotated[
        str | None,
        typer.Option(
            metavar="N[,N...]",
            help="The number of training images per class. Several give a learning curve.",
        ),
    ] = None,
    splits: Annotated[
        int, typer.Option(metavar="K", min=1, help="The number of random splits.")
    ] = 1,
    seed: Annotated[
        int, typer.Option(metavar="S", min=0, help="The seed of the random splits.")
    ] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON object, or a list for a learning curve.")
    ] = False,
    threads: Threads = None,
    masks: Masks = None,
    test_masks: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="The test set's masks. [default: --masks]"),
    ] = None,
    unlabelled: Unlabelled = None,
) -> None:
    """Measure a spec's accuracy, R2 or AUROC on a test set or over random splits."""
    from scatgraph.cli.commands.fit import evaluate_spec

    evaluate_spec(
        spec,
        data,
        test,
        train_per_class,
        splits,
        seed,
        as_json,
        threads,
        masks,
        test_masks,
        unlabelled,
    )


@app.command()
def synthesize(
    source: SpecOrModel,
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="A file with one image.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="An .npy, .tif, .png or .fits file.")
    ],
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="The seed of the noise.")] = 0,
    iterations: Annotated[
        int, typer.Option(metavar="N", min=1, help="The number of L-BFGS iterations.")
    ] = 300,
    match_moments: Annotated[
        bool, typer.Option(help="Also match the mean, the skewness and the power in each band.")
    ] = True,
    threads: Threads = None,
) -> None:
    """Generate an image with the features of IMAGE: a new texture, or a reconstruction."""
    from scatgraph.cli.commands.synthesize import synthesize_file

    synthesize_file(source, image, output, seed, iterations, match_moments, threads)


@app.command()
def explain(
    source: SpecOrModel,
    target: Target = None,
    shape: Shape = None,
    strategy: Strategy = None,
    device: Annotated[
        str | None, typer.Option(metavar="cpu|cuda|webgpu", help="The device to plan for.")
    ] = None,
    steps: Annotated[
        bool,
        typer.Option("--steps", help="Print the step graph, which all targets share, instead."),
    ] = False,
    program: Annotated[
        bool,
        typer.Option(
            "--program", help="Print the low-level program instead; by default, for onnx."
        ),
    ] = False,
) -> None:
    """Print the plan: grids, strategies, fused steps, arithmetic, constants and memory."""
    from scatgraph.cli.commands.compile import explain_plan

    explain_plan(source, shape, target, strategy, device, steps, program)


@app.command()
def check(spec: SpecFile, shape: Shape = None) -> None:
    """Validate and plan a spec. Writes nothing."""
    from scatgraph.cli.commands.compile import check_spec

    check_spec(spec, shape)


@app.command()
def verify(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A compiled or fitted model.")],
    device: Device = "cpu",
) -> None:
    """Run a model on a device, and compare it with the float64 result of the spec inside it."""
    from scatgraph.cli.commands.verify import verify_model

    if not verify_model(model, device):
        raise typer.Exit(1)


@app.command()
def export(
    kind: Annotated[
        Literal["web", "node", "openvino"],
        typer.Argument(metavar="KIND", help="web, node or openvino."),
    ],
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX model.")],
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIRECTORY", help="A new or empty directory.")
    ],
    fit: Annotated[
        Literal["exact", "crop", "resize"] | None,
        typer.Option(help="The handling of other image sizes. Overrides the spec's input.fit."),
    ] = None,
) -> None:
    """Write a web page, a Node.js program or an OpenVINO model that runs without scatgraph."""
    from scatgraph.cli.commands.export import export_bundle

    export_bundle(kind, model, output_directory, fit)


@app.command()
def draw(
    source: SpecOrModel,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="An .svg, .png or .dot file. [default: NAME.svg]"),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Draw the fused steps, with shapes and costs.")
    ] = False,
    shape: Shape = None,
) -> None:
    """Draw the layer graph, or the plan, with Graphviz."""
    from scatgraph.cli.commands.plot import draw_graph

    draw_graph(source, output, plan, shape)


@app.command()
def plot(
    source: SpecOrModel,
    images: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[IMAGE]...",
            help="One for maps and disk, by default a generated one. Several for predictions.",
        ),
    ] = None,
    what: Annotated[
        Literal["filters", "littlewood-paley", "maps", "disk", "predictions"] | None,
        typer.Option(
            help="By default, filters without an IMAGE. With one, predictions for a model of"
            " anomalies, segmentation or regression, and otherwise maps."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .png, .svg or .pdf file. [default: NAME-WHAT.png]"),
    ] = None,
) -> None:
    """Plot the filters, their Littlewood-Paley sum, an image's coefficients, or predictions."""
    from scatgraph.cli.commands.plot import plot_figure

    plot_figure(source, images or [], what, output)


@app.command()
def init(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Omit it to list the bundled specs.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="[default: NAME.yaml]")
    ] = None,
) -> None:
    """Copy a bundled spec, or list the bundled specs."""
    from scatgraph.cli.commands.init import copy_bundled_spec

    copy_bundled_spec(name, output)


@app.command()
def sample(
    directory: Annotated[
        Path, typer.Argument(metavar="DIRECTORY", help="The directory to create.")
    ],
    task: Annotated[
        Literal["classification", "anomaly", "segmentation", "regression"],
        typer.Option(help="Classes, defects, regions with label masks, or measurements."),
    ] = "classification",
) -> None:
    """Generate labelled texture images in DIRECTORY/train and DIRECTORY/test."""
    from scatgraph.cli.commands.init import write_sample_images

    write_sample_images(directory, task)


@app.command()
def schema() -> None:
    """Print the JSON Schema of specs, which gives editors completion."""
    from scatgraph.cli.commands.init import print_schema

    print_schema()


def main() -> None:
    install_signal_handlers()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("scatgraph").setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for terminals without Unicode
    try:
        app(prog_name="scatgraph")
    except ScatgraphError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    finally:
        limit_shutdown_time()
