"""The arithmetic of pass rates."""

from math import comb, sqrt

_Z = 1.959964  # 95% of a normal distribution lies within this many deviations


def wilson(rate: float, count: int) -> tuple[float, float]:
    """The 95% score interval, which holds up for few instances and for rates near 0 or 1."""
    spread = _Z * _Z / count
    centre = (rate + spread / 2) / (1 + spread)
    half = _Z * sqrt(rate * (1 - rate) / count + spread / (4 * count)) / (1 + spread)
    return max(centre - half, 0.0), min(centre + half, 1.0)


def pass_at(k: int, passed: int, attempts: int) -> float:
    """The chance that k of the attempts, drawn at random, include one that passed."""
    return 1 - comb(attempts - passed, k) / comb(attempts, k)


def sign_test(wins: int, losses: int) -> float:
    """The two-sided chance of so uneven a split between equals. With one attempt each, this is McNemar's exact test."""
    count, term, tail = wins + losses, 1, 0
    for taken in range(min(wins, losses) + 1):
        tail, term = tail + term, term * (count - taken) // (taken + 1)
    return min(2 * tail / (1 << count), 1.0)
