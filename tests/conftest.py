import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests import onnxruntime before scatgraph does
# Chromium's software Vulkan driver substitutes for a GPU, unless the environment names a driver.
SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
if SWIFTSHADER.exists() and not {"VK_ICD_FILENAMES", "VK_DRIVER_FILES"} & set(os.environ):
    os.environ["VK_ICD_FILENAMES"] = str(SWIFTSHADER)
    os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
BUNDLED_CLASSIFIERS = ["textures", "outex", "mnist", "objects"]


def pytest_configure(config):
    """Set the environment that the workers and their subprocesses inherit."""
    os.environ["SCATGRAPH_CACHE_DIR"] = str(config.rootpath / ".pytest_cache" / "scatgraph")
    # The workers already use every core. A plugin loads BLAS before a worker imports this file.
    if config.getoption("numprocesses"):
        os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture
def find_reference_file():
    """Return a function that finds external reference data, or skips the test without it."""

    def find_file(name):
        path = ROOT.parent / "shared" / name
        if not path.exists():
            pytest.skip(f"{name} is not available")
        return path

    return find_file
