"""Motions whose highest derivative is a random walk (Bar-Shalom, Li and Kirubarajan 2001, 6.2)."""

import itertools
import math

from streamest.models.formulas.expressions import Expr
from streamest.models.kalman.motions.base import Motion, Square


class Polynomial(Motion):
    def F(self, dt: Expr) -> Square:
        pairs = itertools.combinations_with_replacement(range(len(self.suffixes)), 2)
        return {(i, j): dt ** (j - i) / math.factorial(j - i) for i, j in pairs}

    def Q(self, dt: Expr, variance: Expr) -> Square:
        last, Q = len(self.suffixes) - 1, {}
        for i, j in itertools.product(range(last + 1), repeat=2):
            power = 2 * last + 1 - i - j
            share = 1 / (math.factorial(last - i) * math.factorial(last - j) * power)
            Q[i, j] = variance * share * dt**power
        return Q


class Level(Polynomial):
    suffixes = ("",)


class ConstantVelocity(Polynomial):
    suffixes = ("", "_rate")


class ConstantAcceleration(Polynomial):
    suffixes = ("", "_rate", "_accel")
