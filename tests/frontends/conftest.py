import pytest

from scatgraph.frontends.kernel_segment import KernelProgram
from scatgraph.steps.passes.differentiation import get_cotangent_name


@pytest.fixture
def kernel_runs(monkeypatch):
    """A list that receives "forward" or "adjoint" for each run of the CPU kernels."""
    runs, run_on_host = [], KernelProgram.run_on_host

    def record_run(program, *arguments, **keywords):
        is_adjoint = next(iter(program.signature.outputs)).startswith(get_cotangent_name(""))
        runs.append("adjoint" if is_adjoint else "forward")
        run_on_host(program, *arguments, **keywords)

    monkeypatch.setattr(KernelProgram, "run_on_host", record_run)
    return runs
