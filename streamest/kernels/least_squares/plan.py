"""The core of the least-squares plan and state. Each feature adds a plan of its own to it."""

from streamest.kernels.rows import HEADER, RowPlan
from streamest.kernels.runtime.memory import Floats, Ints, Routine

# The single values of a fit, which follow the key's clock. The other parts come after the factor.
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
    FACTOR,
) = range(HEADER, HEADER + 14)

# What `statistics` adds to a report for each target. The degrees of freedom come last.
STATISTICS = ("pred_std", "residual", "cusum", "sigma", "rss", "r2")


class FitPlan(RowPlan):
    """A design row has `terms` regressors and then `targets` targets: `size` values."""

    terms: int
    targets: int
    size: int
    intercept: bool  # whether the first term is one
    constrained: bool
    penalised: bool
    factor_width: int
    fit_width: int  # where the parts of one fit end

    # From the registers to a design row.
    evaluate: Routine[Floats]
    sources: Ints  # the register of each value
    inputs: int  # a row is rejected without these first columns,
    given: int  # and is not learned without these
    targets_at: int
    weight_at: int
    offset_at: int

    forgetting: float
    half_life: float
    window: int
    ar: float
    whiten: bool
    sigma: float  # 0 to estimate it

    # Where the parts of a state start, or 0 for those that it lacks.
    sums_at: int  # of each target, then of its recursive residuals
    tracked_at: int
    second_at: int
    previous_at: int
    guard_at: int
    window_at: int
    estimate_at: int  # the parameters of a nonlinear model
    noise_at: int  # a calibrated σ²

    # What features do to a state, in the order of a step.
    prior: Routine[Floats]
    follow: Routine[Floats]
    centre: Routine[Floats]
    forecast: Routine[Floats]
    forecast_std: Routine[Floats]
    set_reach: Routine[Floats]
    decorrelate: Routine[Floats]
    track: Routine[Floats]
    second: Routine[Floats]
    guard: Routine[Floats]
    slide: Routine[Floats]
    calibrate: Routine[Floats, float, float]  # (state, the row's error, its stated variance)

    # What they add to a report.
    refresh: Routine[Floats]
    to_raw: Routine[Floats, Floats]  # (state, one target's coefficients)
    raw_marks: Routine[Floats]
    raw_covariance: Routine[Floats, Floats]  # (state, where to put it)
    held_bias: Routine[Floats]  # returns whether it has filled `bias`, about the origins
    rival_bias: Routine[Floats]  # the same, for raw powers
    statistics: Routine[Floats, Floats]  # (state, where to put them)
    intervals: bool
    always_std: bool  # whether each step needs `forecast_std`, at any detail

    # Steps that only forecast: from all features, and from those that a row has.
    predict: Routine[Floats]
    predict_reduced: Routine[Floats]

    # The row in hand.
    design: Floats
    weight: float  # in the fit
    variance: float  # of its noise, in units of σ²
    leverage: float  # xᵀ(XᵀWX)⁻¹x, as `forecast` left it
    decay: float  # of all that came before it
    nis: float
    predicted: Floats  # [targets], like the next four
    predicted_std: Floats
    reach: Floats  # half the width of the interval, in standard deviations
    residuals: Floats  # recursive
    noises: Floats  # σ², as the rows before it suggest

    # The report in hand.
    marks: Floats  # [terms]: 1 for a coefficient that is determined, else NaN
    bias: Floats  # [targets, terms]: a possible error that the covariance leaves out
    dofs: Floats  # [targets]
    raw_triangle: Floats  # the covariance of raw powers, laid out as the tracked one

    # Scratch of the factor's kernels, of `size` values each.
    remainder: Floats  # what the pivots so far leave of a row
    fitted: Floats
    gain: Floats
    null_vector: Floats
    second_product: Floats
