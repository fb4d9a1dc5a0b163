"""Polynomials in named symbols, with exact rational coefficients."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

# (symbol, positive power) pairs in alphabetical order. The empty tuple is the constant term.
Monomial = tuple[tuple[str, int], ...]
Term = tuple[Monomial, Fraction | int]


class Polynomial:
    """An expanded polynomial. Equal ones compare, hash and print alike, in Python syntax."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[Term] = (), divisor: int = 1) -> None:
        """Collect like terms, and divide their sum by `divisor`."""
        sums: dict[Monomial, Fraction | int] = {}
        for monomial, coefficient in terms:
            sums[monomial] = sums.get(monomial, 0) + coefficient
        self.terms: Mapping[Monomial, Fraction] = {
            monomial: Fraction(sums[monomial], divisor)
            for monomial in sorted(sums, key=lambda monomial: (_degree(monomial), monomial))
            if sums[monomial]
        }

    @property
    def symbols(self) -> set[str]:
        """The names that occur in it."""
        return {symbol for monomial in self.terms for symbol, _ in monomial}

    @property
    def degree(self) -> int:
        """The highest total power of any term."""
        return max(map(_degree, self.terms), default=0)

    def evaluate(self, values: Mapping[str, float]) -> float:
        """Its value, given one for every symbol. NaN where floats overflow."""
        try:
            return sum(
                float(coefficient) * math.prod(values[symbol] ** power for symbol, power in term)
                for term, coefficient in self.terms.items()
            )
        except OverflowError:
            return math.nan

    def substitute(self, values: Mapping[str, float]) -> "Polynomial":
        """The polynomial in the symbols that remain once those in `values` are set."""
        terms = []
        for monomial, coefficient in self.terms.items():
            for symbol, power in monomial:
                if symbol in values:
                    coefficient *= Fraction(str(float(values[symbol]))) ** power
            terms.append((tuple(pair for pair in monomial if pair[0] not in values), coefficient))
        return Polynomial(terms)

    def __neg__(self) -> "Polynomial":
        return Polynomial(self.terms.items(), divisor=-1)

    def __mul__(self, other: "Polynomial") -> "Polynomial":
        return Polynomial(
            (_product(left, right), first * second)
            for left, first in self.terms.items()
            for right, second in other.terms.items()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Polynomial) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(tuple(self.terms.items()))

    def __str__(self) -> str:
        text = ""
        for monomial, coefficient in self.terms.items():
            factors = [name if power == 1 else f"{name}**{power}" for name, power in monomial]
            if abs(coefficient.numerator) != 1 or not factors:
                factors.insert(0, str(abs(coefficient.numerator)))
            divisor = f"/{coefficient.denominator}" if coefficient.denominator != 1 else ""
            plus, minus = (" + ", " - ") if text else ("", "-")
            text += (plus if coefficient > 0 else minus) + "*".join(factors) + divisor
        return text or "0"

    def __repr__(self) -> str:
        return f"<Polynomial {self}>"


def _degree(monomial: Monomial) -> int:
    return sum(power for _, power in monomial)


def _product(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    return tuple(sorted((Counter(dict(left)) + Counter(dict(right))).items()))
