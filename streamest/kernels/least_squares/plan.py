"""The plan and the state that the least-squares kernels share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streamest.kernels.rows import HEADER, RowPlan
from streamest.kernels.runtime.memory import Floats, Ints, pointer_cast

# The single values of a state. Its blocks follow, at the offsets that the plan gives.
(
    COUNT,  # rows learned
    MASS,  # their number after forgetting
    NOISE_MASS,  # the same, each times its weight and its noise variance
    RESIDUALS,  # as NOISE_MASS, for the rows that left a residual: the degrees of freedom
    RESIDUALS_SQUARED,  # the same, with each term squared
    FADED,  # what forgetting has left of the ridge penalty
    AGE,  # time since the last row that was learned
    CORRELATION,  # between that row's noise and the next one's
    UNIT_NOISE,  # set once the noise has been given in full, so that σ is 1
    HELD,  # coefficients that the wind-up guard holds
    DOWNDATES,  # since the window was last factored afresh
    TRACKED,  # 0 if the tracked covariance is stale, else 1 + its updates
    TRACKED_DOF,  # the exact degrees of freedom that go with a sandwich covariance
    BLOCKS,
) = range(HEADER, HEADER + 14)

# What `statistics` adds to a report for each target. The degrees of freedom come last.
STATISTICS = ("pred_std", "residual", "cusum", "sigma", "rss", "r2")


class FitPlan(RowPlan):
    """A design row has `terms` regressors and then `targets` targets: `size` values."""

    terms: int
    targets: int
    size: int

    # From the registers to a design row.
    code: Ints
    sources: Ints  # the register of each value
    weight_at: int
    offset_at: int
    targets_at: int
    inputs: int  # a row is rejected without these first columns

    forgetting: float
    half_life: float
    window: int
    ar: float
    whiten: bool
    sigma: float  # 0 to estimate it
    ridge: float
    intercept: bool  # whether the first term is one
    degree: int
    constrained: bool
    constraints: Floats  # a factor that holds nothing else

    # Where the blocks of a state start. The factor is at BLOCKS.
    factor_width: int
    sums_at: int  # of each target, then of its recursive residuals
    tracked_at: int
    second_at: int
    previous_at: int
    guard_at: int
    window_at: int
    estimate_at: int  # the parameters of a nonlinear model
    origins_at: int  # of each feature, if its powers are taken about one

    # Routines, or 0 for those that the model does not need.
    predict: int  # a step that only forecasts
    prior: int
    decorrelate: int
    second: int
    guard: int
    slide: int
    track: int
    refresh: int
    forecast: int
    forecast_std: int
    statistics: int
    follow: int
    centre: int
    raw_coefficients: int
    raw_covariance: int

    # The row in hand.
    design: Floats
    weight: float  # in the fit
    variance: float  # of its noise, in units of σ²
    decay: float  # of all that came before it
    nis: float
    predicted: Floats  # [targets]
    predicted_std: Floats  # [targets]
    residuals: Floats  # [targets], recursive

    # Scratch, of `size` values each.
    work: Floats
    fitted: Floats
    gain: Floats
    moved: Floats
    spare: Floats
    null: Floats
    # Scratch for the covariance of raw powers: in full, and laid out as the tracked one.
    square: Floats
    triangle: Floats

    @contextmanager
    def changed(self, **values: Any) -> Iterator[None]:
        """Set some fields for a while."""
        before = {name: getattr(self, name, 0) for name in values}
        self.set(**values)
        try:
            yield
        finally:
            self.set(**before)


fit_plan_at = pointer_cast(FitPlan)
