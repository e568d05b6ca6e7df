"""Minimises the loss of synthesis with L-BFGS."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import optimize

from scatgraph.arrays import Floats
from scatgraph.backends.blas import limit_blas_to_one_thread
from scatgraph.synthesis.band_power import BandPowerConstraint
from scatgraph.synthesis.loss import LossFunction
from scatgraph.synthesis.parameterization import SpectralParameterization

_HISTORY_SIZE = 10


class Stage(NamedTuple):
    losses: Sequence[LossFunction]
    iteration_count: int


def minimize_losses(
    stages: Sequence[Stage],
    parameterization: SpectralParameterization,
    constraint: BandPowerConstraint | None,
    report_iteration: Callable[[], None],
) -> Floats:
    """Return the image that minimising the sum of each stage's losses in turn gives, from noise."""
    initial_variables = parameterization.draw_variables()

    def build_image(variables: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        variables = variables.reshape(initial_variables.shape)
        image = parameterization.mean + parameterization.apply_filter(variables)
        return constraint.project(image) if constraint else (image, lambda gradient: gradient)

    def compute_loss(losses: Sequence[LossFunction], variables: Floats) -> tuple[float, Floats]:
        image, pull_back = build_image(variables)
        values, gradients = zip(*(loss(image) for loss in losses), strict=True)
        return sum(values), parameterization.apply_filter(pull_back(np.sum(gradients, 0))).ravel()

    variables = initial_variables.ravel()
    with limit_blas_to_one_thread():
        for losses, count in stages:
            variables = optimize.minimize(
                partial(compute_loss, losses),
                variables,
                method="L-BFGS-B",
                jac=True,
                callback=lambda _: report_iteration(),
                options={"maxiter": count, "maxcor": _HISTORY_SIZE, "ftol": 0, "gtol": 0},
            ).x
    return build_image(variables)[0]
