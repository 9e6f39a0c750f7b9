"""The coefficients of explicit Runge-Kutta pairs."""

from typing import NamedTuple


class Tableau(NamedTuple):
    """A pair whose stage `last` is at the new state, so that its slope also begins the next step.

    Any later stages serve only the interpolant. That is the cubic through the values and slopes at
    both ends, plus `(θ - 1)² θ² (q₀ + q₁ (θ - 1) + ...)` times the step, for θ from 0 to 1.
    """

    order: int
    last: int
    nodes: tuple[float, ...]
    a: tuple[float, ...]
    """The lower triangle, by rows. Row `last` holds the weights of the step."""
    error: tuple[float, ...]
    """Those weights less the embedded method's, for the stages up to `last`."""
    dense: tuple[float, ...]
    """For each q in turn, its weight for every stage."""
    stages: int
    degree: int
    twin: int
    """Another stage at the step's end: between it and `last`, F shows its stiffness."""
    stable_up_to: float
    """Nearly where the region of stability ends, on the negative axis."""
    gain: float
    damping: float
    """The PI controller's exponents, for this step's error and the last one's."""


# Tsitouras (2011), "Runge-Kutta pairs of order 5(4) satisfying only the first column simplifying
# assumption", Comput. Math. Appl. 62(2), 770-775.
# fmt: off
TSIT5 = Tableau(
    order=5, last=6, stages=7, degree=4, twin=5, stable_up_to=3.3, gain=0.17, damping=0.04,
    nodes=(0.0, 0.161, 0.327, 0.9, 0.9800255409045097, 1.0, 1.0),
    a=(
        0.161,
        -0.008480655492356989, 0.335480655492357,
        2.8971530571054935, -6.359448489975075, 4.3622954328695815,
        5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525,
        5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
        -0.028269050394068383,
        0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
        2.324710524099774,
    ),
    error=(
        -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
        0.5823571654525552, -0.45808210592918697, 1 / 66,
    ),
    dense=(
        -1.0530884977290216, 0.1017, 2.490627285651253, -16.548102889244902, 47.37952196281928,
        -34.87065786149661, 2.5,
    ),
)
# fmt: on
