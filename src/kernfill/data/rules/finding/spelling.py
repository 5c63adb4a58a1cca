"""From columns that depend on each other to a formula as a person would write it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kernfill.arrays import Floats
from kernfill.data.rules.finding.dependence import Terms
from kernfill.data.rules.tokens import written_number

_STANDARD_ERRORS = 5
"""A weight is replaced by the simplest number this near to it."""
_MOST_SUBJECTS = 3
_MOST_WEIGHTS = 6
"""Of different sizes. With more, it is a regression that fits well, not a formula."""


@dataclass(frozen=True, eq=False)
class Spelling:
    text: str
    fitted: int = 0
    """How many of its numbers were chosen to fit, beyond signs and one constant."""


def sums(terms: Terms, names: Sequence[str]) -> Iterator[Spelling]:
    """Of complete `terms`; the most natural first."""
    free = np.append(-1, terms.regress(np.full(len(names), np.nan))[0][:-1])
    sizes = np.sort(np.abs(free))
    if np.sum(sizes[1:] > 1.1 * sizes[:-1]) >= _MOST_WEIGHTS:
        return
    lone = [at for at in range(len(names)) if np.sum(free * free[at] > 0) == 1]
    for subject in list(dict.fromkeys([*lone[::-1], *range(len(names))[::-1]]))[:_MOST_SUBJECTS]:
        others = [at for at in range(len(names)) if at != subject]
        ordered = terms.complete(np.array([subject, *others]))
        *weights, constant = _simplest_weights(ordered, _simplest_factor)
        if not all(weights):
            continue
        fitted = len({abs(weight) for weight in weights} - {1})
        parts = [(weight, names[at]) for weight, at in zip(weights, others, strict=True)]
        if set(weights) == {-1} and constant:
            yield Spelling(constant_sum(names, constant))
            return
        text = f"{names[subject]} = {_sum(parts, constant)}"
        yield Spelling(text, fitted)
        if not fitted:
            return


def constant_sum(names: Sequence[str], total: float) -> str:
    return f"{' + '.join(names)} = {written_number(total)}"


def products(logs: Terms, signs: Floats, names: Sequence[str]) -> Iterator[Spelling]:
    """Of the complete logarithms of magnitudes, whose product has these `signs`."""
    for subject, exponents in _exponents(logs):
        others = [at for at in range(len(names)) if at != subject]
        ordered = logs.complete(np.array([subject, *others]))
        ratios = np.exp(ordered.values[:, 0] - ordered.values[:, 1:] @ exponents)
        own = ordered.rounding[:, 0]
        for reach in (own, own + ordered.rounding[:, 1:] @ np.abs(exponents)):
            low, high = np.max(ratios * (1 - reach * 1.001)), np.min(ratios * (1 + reach * 1.001))
            if 0 < low <= high < np.inf:
                sign = np.prod(signs[subject]) * np.prod(signs[others] ** np.rint(exponents))
                factor = sign * _simplest_factor(low, high)
                parts = [(power, names[at]) for power, at in zip(exponents, others, strict=True)]
                fitted = sum(power % 0.5 != 0 for power in exponents) + (abs(factor) != 1)
                text = f"{names[subject]} = {_product(parts, factor)}"
                yield Spelling(text, int(fitted))
                break


def _exponents(logs: Terms) -> Iterator[tuple[int, list[float]]]:
    """Subjects, with the others' exponents: whole or half, or any among at most three terms."""
    size = logs.values.shape[1]
    free = np.append(-1, logs.regress(np.full(size, np.nan))[0][:-1])
    for subject in range(size)[::-1]:
        exponents = np.delete(-free / free[subject], subject)
        halves = np.rint(2 * exponents) / 2
        if np.all(np.abs(exponents - halves) < 0.1) and np.all(
            (halves != 0) & (np.abs(halves) <= 4)
        ):
            yield subject, halves.tolist()
    for subject in range(size)[::-1] if size <= 3 else ():
        others = [at for at in range(size) if at != subject]
        fitted = _simplest_weights(logs.complete(np.array([subject, *others])), simplest)[:-1]
        if all(0.2 <= abs(own) <= 4 for own in fitted) and any(own % 0.5 for own in fitted):
            yield subject, fitted


def simplest(low: float, high: float) -> float:
    """The number in the range that has the fewest digits."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 16))
    return next((number for number in rounded if low <= number <= high), float(middle))


def _simplest_factor(low: float, high: float) -> float:
    """Or the reciprocal of such a number, if that is shorter: 1 / 18 rather than 0.0556."""
    direct = simplest(low, high)
    if not direct or abs(direct) >= 1:
        return direct
    divisor = simplest(1 / high, 1 / low)
    return 1 / divisor if _digits(divisor) < _digits(direct) else direct


def _simplest_weights(terms: Terms, simplify: Callable[[float, float], float]) -> list[float]:
    """One after another, the shortest first, with the rest fitted again. The constant is last."""
    fixed = np.full(terms.values.shape[1], np.nan)
    while np.isnan(fixed[-1]):
        weights, errors, _ = terms.regress(fixed)
        if not np.isfinite(weights + errors).all():
            return [0.0] * len(fixed)
        room = _STANDARD_ERRORS * errors + 1e-11 * np.abs(weights)
        room[-1] += 1e-11 * np.abs(terms.values[:, 0]).max()
        low, high = weights - room, weights + room
        options = {at: simplify(low[at], high[at]) for at in np.flatnonzero(np.isnan(fixed[:-1]))}
        lengths = {at: min(_digits(own), _digits(1 / (own or 1))) for at, own in options.items()}
        if not options:
            fixed[-1] = simplest(low[-1], high[-1])
        elif units := [at for at, own in options.items() if abs(own) == 1]:
            fixed[units] = [options[at] for at in units]
        else:
            shortest = min(lengths, key=lengths.__getitem__)
            fixed[shortest] = options[shortest]
    return fixed.tolist()


def _digits(number: float) -> int:
    return len(f"{abs(number):.14e}".partition("e")[0].replace(".", "").rstrip("0"))


def _scaled(factor: float, text: str) -> str:
    if factor == 1:
        return text
    if _digits(1 / factor) < _digits(factor) and factor < 1:
        return f"{text} / {1 / factor:.14g}"
    return f"{written_number(factor)} * {text}"


def _sum(parts: Sequence[tuple[float, str]], constant: float) -> str:
    weights = {weight for weight, _ in parts}
    if len(parts) > 1 and len(weights) == 1 and 0 < parts[0][0] != 1:
        parts = [(parts[0][0], f"({' + '.join(name for _, name in parts)})")]
    signed = [(weight < 0, _scaled(abs(weight), name)) for weight, name in parts]
    signed += [(constant < 0, written_number(abs(constant)))] if constant else []
    signed.sort(key=lambda own: own[0])
    text = " ".join(f"{'-' if negative else '+'} {part}" for negative, part in signed)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def _product(parts: Sequence[tuple[float, str]], factor: float) -> str:
    def powered(power: float, name: str) -> str:
        return name if power == 1 else f"{name}**{written_number(power)}"

    above = " * ".join(powered(power, name) for power, name in parts if power > 0)
    below = "".join(f" / {powered(-power, name)}" for power, name in parts if power < 0)
    top = _scaled(abs(factor), above) if above else written_number(abs(factor))
    return "-" * bool(factor < 0) + top + below
