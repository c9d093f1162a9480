"""Checks of plain arguments. Each error gives the name, what came and what was expected."""

import math
import numbers
from collections.abc import Iterable

INT32_MAX = 2**31 - 1


def expect(name: str, value: object, kinds: Iterable[type]) -> None:
    """Raises a TypeError unless an argument is of one of these types."""
    if not isinstance(value, tuple(kinds)):
        expected = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} is of type {type(value).__name__}; expected {expected}")


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; expected {' or '.join(map(repr, choices))}")


def check_integer(name: str, value: int, least: int, most: int | None = None) -> None:
    expect(name, value, (int,))
    if value < least or (most is not None and value > most):
        expected = f"{least} or more" if most is None else f"{least} to {most}"
        raise ValueError(f"{name} is {value}; expected {expected}")


def check_amount(name: str, value: float) -> None:
    """For a rate, an epsilon or the like."""
    expect(name, value, (numbers.Real,))
    if isinstance(value, bool) or not 0 <= value < math.inf:
        raise ValueError(f"{name} is {value}; expected a finite number, 0 or more")
