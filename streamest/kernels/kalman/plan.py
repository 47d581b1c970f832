"""The plan of a Kalman filter, and the layout of its state.

The states fall into `blocks` uncoupled groups of `size` each; a general model is one block.
F and Q hold one square for each block, and a row of H covers only its reading's block.
"""

from streamest.kernels.rows import HEADER, RowPlan
from streamest.kernels.runtime.compiler import inline
from streamest.kernels.runtime.memory import Floats, Ints, pointer_cast

# After the common header: the dt of the last row, or AFRESH if that row began the track.
# Then come the estimates, and whatever optional parts the plan gives a place.
SPAN, ESTIMATE = HEADER, HEADER + 1
AFRESH = -1.0

# An estimate starts with -2 log-likelihood, held as DEVIANCE + log(PRODUCT) to spare a logarithm
# for each reading. Then come the mean, the factor of each block, and the unknowns of each block.
DEVIANCE, PRODUCT, MEAN = range(3)


class KalmanPlan(RowPlan):
    # Sizes, and places in an estimate or a state. An optional part that is absent is at 0.
    states: int
    readings: int
    size: int
    blocks: int
    unknowns_at: int
    estimate_width: int
    estimates: int  # the one reported, then one for each mode
    runs_at: int  # for each reading, its rejections in a row
    scales_at: int  # for each reading, the learned factor on its variance
    anchor_at: int
    weights_at: int  # for each mode, its log probability
    core_width: int  # of a state, without its history

    # The model. What varies is in the registers, and is computed by the code beside it.
    required: Ints  # a count, then (register, the reading that needs it or -1)
    dt: Floats
    control_code: Ints
    motion_code: Ints
    timed_only: bool  # F and Q depend on nothing but dt
    fixed_motion: bool  # nor on that
    static: bool  # F = I and Q = 0
    F: Floats
    Q: Floats
    c: Floats
    sensor_code: Ints
    readings_in_row: Floats
    observed: Floats  # the same, but with position fixes in metres
    homes: Ints  # the block of each reading
    periods: Floats  # a full turn for a reading that is an angle, and else 0
    twins: Ints  # for each reading, the first that measures the same thing
    widths: Ints  # for each reading, how many stand or fall with it: 2 for a position
    slopes_vary: bool
    correlation_varies: bool
    H: Floats
    R: Floats
    d: Floats
    scales: Floats
    has_prior: bool
    x0: Floats
    P0: Floats
    most_late: int
    limits: Floats  # the gate, by degrees of freedom
    reset_after: int
    self_starting: bool  # the readings alone determine the state
    adapt_rate: float

    # Routines (plan, estimate or state).
    prepare_motion: int
    prepare_sensors: int
    begin: int
    decorrelate: int  # only if R is not diagonal
    predict: int
    update: int
    move_unknowns: int
    observe_rare: int
    linearise_motion: int  # only if nonlinear: fills F and `moved`
    linearise_sensors: int  # only if nonlinear: fills H and `expected`
    wrap_residuals: int  # only with angles
    gate: int
    locate: int
    recentre: int
    reframe: int
    in_degrees: int

    # Nonlinear models.
    x: Floats  # the state, as the code reads it
    next_code: Ints
    next_slope_code: Ints  # computes the values too
    next_values: Floats
    next_slopes: Floats
    expected_code: Ints
    expected_slope_code: Ints
    expected_values: Floats
    expected_slopes: Floats
    curved: Ints  # [readings + 1, states]: what each reading, then the motion, is nonlinear in
    given_Q: Floats  # the unscented transform adds to these to make Q and R
    given_R: Floats

    # Multiple models.
    modes: Ints  # the addresses of their plans
    dwell: float

    # History and reports.
    advance: int  # the step without history
    report_extras: int
    smooth_lagged: int
    smooth_back: int
    rewind: int
    lag: int
    kept: int  # rows of history
    horizon: float
    ahead: int  # the address of a plan for forecasts
    extras: Floats  # where in `out` they go
    filtered: Floats  # the state after each row of a key, for the smoother
    rewound: bool
    reported: bool  # the step has already made its report
    fixes: Ints  # a count, then the index of each latitude reading; longitude follows it
    bearings: Ints  # a count, then the (east, north) states that turn with the frame

    # Results of the last step, and scratch.
    factored_dt: float  # the dt that `noise_factor` is for
    noise_factor: Floats
    whitened_dt: float  # the dt that `whitened` is for
    whitened: Floats  # the smoother's rows of F and I
    moved: Floats
    expected: Floats
    residuals: Floats  # observed - expected, NaN for a reading that is not used
    sensor_factor: Floats  # of R, if correlated
    rows: Floats  # H, or its decorrelated copy
    gains: Floats  # of each scalar update in turn
    variances: Floats  # of its innovation; infinite if it resolved an unknown
    innovations: Floats
    reading: int  # arguments of the routines that handle rare cases
    block: int
    from_prior: bool
    used: int
    freedom: int  # how many of those used had a determined forecast
    nis: float
    gated: float  # the NIS that the gate judges
    invariant: bool  # the covariance depends only on dt and on which readings are present
    steady: bool  # it is at its fixed point, so the last gains serve again
    steady_dt: float  # NaN unless the last step ended at a fixed point
    before: Floats  # the state before this step
    predicted: Floats  # the gate's copy of the state before any reading
    offered: Floats  # and of `observed`
    aside: Floats  # for each reading, whether the gate set it aside
    fixed_point: Floats
    origin: Floats  # the anchor that `observed` is measured from, and room for another
    carried: Floats  # a state on its way back through the smoother
    work: Floats
    spare: Floats


kalman_plan_at = pointer_cast(KalmanPlan)


@inline
def triangle(size: int) -> int:
    """The floats in a packed factor, and so also the start of its column number `size`."""
    return size * (size + 1) >> 1


@inline
def factor_of(plan: KalmanPlan, estimate: Floats, block: int) -> Floats:
    return estimate + (MEAN + plan.states + block * triangle(plan.size))


@inline
def unknowns_of(plan: KalmanPlan, estimate: Floats, block: int) -> Floats:
    return estimate + (plan.unknowns_at + block * (1 + plan.size * plan.size))


@inline
def count_unknowns(plan: KalmanPlan, estimate: Floats) -> float:
    count = 0.0
    for block in range(plan.blocks):
        count += unknowns_of(plan, estimate, block)[0]
    return count
