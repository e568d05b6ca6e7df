"""The experiments of Sifre's thesis that take more than one `scatgraph evaluate`.

python -m benchmarks.thesis_tables kth KTH_TIPS_DIRECTORY      the five rows of Table 5.2
python -m benchmarks.thesis_tables shear OUTEX_10_DIRECTORY    the shear experiment of section 5.3
"""

import argparse
from pathlib import Path

import numpy as np
from scipy import ndimage

import scatgraph
from benchmarks.timing import print_header, print_row
from scatgraph.learn.task_data import DataSource, read_task_examples
from scatgraph.runtime.model_definition import ModelDefinition

SPECS = Path(__file__).parent.parent / "specs"
SHEAR = 1.3

JOINT = {"op": "scattering", "kind": "joint", "scales": 4}
LOG = [JOINT, {"op": "log"}, {"op": "pool"}]
DILATED = {"op": "dilations", "factors": [2 ** (i / 2) for i in range(4)], "layers": LOG}
# The thesis keeps all components. With dilated copies that would leave no residual here.
ALL, CROSS_VALIDATED = ({"op": "affine_pca", "dimension": d} for d in ("all", "auto"))
TABLE_5_2 = {
    "Translation scattering": [{"op": "scattering", "scales": 4, "average": "global"}, ALL],
    "Rigid-motion scattering": [JOINT | {"average": "global"}, ALL],
    "+ log": [*LOG, ALL],
    "+ mean over dilations": [DILATED | {"fit": "average"}, ALL],
    "+ dilated copies in training": [DILATED, CROSS_VALIDATED],
}


def run_kth_experiment(directory, split_count):
    rows = {name: {"layers": layers} for name, layers in TABLE_5_2.items()}
    print_header("Images per class", 5, 20, 40)
    for name, spec in (rows | {"`textures.yaml`": SPECS / "textures.yaml"}).items():
        results = scatgraph.evaluate(
            spec, directory, train_per_class=(5, 20, 40), splits=split_count
        )
        cells = [f"{100 * x.accuracy:.1f} ± {100 * x.deviation:.1f}" for x in results]
        print_row(name, *cells)


def run_shear_experiment(directory):
    train, test = read_task_examples(
        ModelDefinition.read(SPECS / "outex.yaml").spec,
        DataSource(directory / "train"),
        DataSource(directory / "test"),
    )
    blurred = ndimage.gaussian_filter1d(np.array(list(test.images), float), np.sqrt(SHEAR**2 - 1))
    side = blurred.shape[-1]
    width = int(side / SHEAR)
    rows, columns = np.meshgrid(np.arange(side), SHEAR * np.arange(width), indexing="ij")
    sheared = np.array(
        [ndimage.map_coordinates(x[0], [rows, columns], mode="mirror") for x in blurred]
    )
    cropped = np.array(list(train.images))[..., (side - width) // 2 :][..., :width]
    result = scatgraph.evaluate(
        SPECS / "outex.yaml", cropped, train.labels, test=(sheared, test.labels)
    )
    print(f"accuracy {result.accuracy:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=["kth", "shear"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--splits", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.experiment == "kth":
        run_kth_experiment(arguments.directory, arguments.splits)
    else:
        run_shear_experiment(arguments.directory)
