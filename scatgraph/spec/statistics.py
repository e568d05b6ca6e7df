"""The layers that summarise a field by statistics of the whole image."""

from typing import Literal, Self

from pydantic import model_validator

from scatgraph.spec.layers import BaseLayer, CovarianceFields


class Covariance(CovarianceFields, BaseLayer):
    """The scattering covariances S1, P00, C01 and C11, without their redundant entries."""

    op: Literal["covariance"] = "covariance"

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        self.check_covariance_bank()
        return self


class Ratios(BaseLayer):
    """The ratios s21 and s22 of a translation scattering's averages over orientations."""

    op: Literal["ratios"] = "ratios"
