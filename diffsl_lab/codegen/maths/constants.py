"""Polynomial coefficients, from the constant term up, and constants beyond double precision.

Each polynomial interpolates at Chebyshev nodes (`mpmath.chebyfit`) and is rounded to doubles.
tests/codegen/test_maths.py derives every number here again.
"""

import math

# (exp(r) - 1 - r - r²/2) / r³ for |r| ≤ 0.36.
EXP_TAIL = (
    0.16666666666666669,
    0.041666666666666664,
    0.008333333333328903,
    0.0013888888888885724,
    0.0001984126986862009,
    2.4801587321119614e-05,
    2.755726014240448e-06,
    2.755727702983205e-07,
    2.510419190091969e-08,
    2.0913954834682796e-09,
)

# (log(1 + r) - r + r²/2) / r³ for |r| ≤ 0.0067.
LOG_TAIL = (
    0.33333333333333365,
    -0.2500000000000003,
    0.19999999987404882,
    -0.1666666665533105,
    0.142864624832958,
    -0.12500673378338625,
)

# (sin(r) - r) / r³, in powers of r², for r² ≤ 0.62.
SIN_TAIL = (
    -0.16666666666666666,
    0.008333333333330887,
    -0.0001984126983666588,
    2.755731605459391e-06,
    -2.5051121875169608e-08,
    1.5917412836707387e-10,
)

# (cos(r) - 1 + r²/2) / r⁴, likewise.
COS_TAIL = (
    0.041666666666666664,
    -0.0013888888888887359,
    2.48015872987077e-05,
    -2.755731724172776e-07,
    2.0876140031390975e-09,
    -1.138218421447753e-11,
)

# Each of these is the sum of its parts.
LN2 = (0.6931471805599453, 2.3190468138462996e-17)
LOG10_E = (0.4342944819032518, 1.098319650216765e-17)
HALF_PI = (math.pi / 2, 6.12323399538461e-17, 3.5215598651832e-27)  # The second has 33 bits.

# For |x| below this, exp(x) and half of it are normal numbers.
EXP_LIMIT = 708.0

# Adding this rounds a number below 2⁵¹ to an integer, and leaves it in the sum's lowest bits.
ROUNDER = 1.5 * 2.0**52
