"""Text to polynomial, by a grammar that knows only numbers, symbols and arithmetic."""

import re
from fractions import Fraction
from typing import NoReturn

from dpo.algebra import Polynomial

MAX_LENGTH = 10_000
MAX_DEGREE = 100
MAX_NESTING = 50
# A short text can expand into a huge one, so the work and the numbers are bounded too.
MAX_TERM_PRODUCTS = 20_000
MAX_DIGITS = 100

_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?(?P<exponent>[0-9]+))?")
_TOKEN = re.compile(rf"{_NUMBER.pattern}|\w+|\*\*|\S")
_TYPESET = str.maketrans("−×·", "-**")
_TOO_BIG = 10**MAX_DIGITS
_ONE = Polynomial([((), 1)])


def parse(text: str) -> Polynomial:
    """Expand a polynomial such as `2 - a + d^2*(1 - a)/3`. Nothing in the text is executed.

    It may hold numbers, symbols, brackets, `+`, `-`, `*`, division by a number, and whole powers
    written `**` or `^`.
    """
    if not isinstance(text, str):
        raise ValueError(f"Expected a polynomial as text, but got {text!r}.")
    if len(text) > MAX_LENGTH:
        raise ValueError(f"The polynomial is longer than the limit of {MAX_LENGTH:,} characters.")
    if not text.strip():
        raise ValueError("The polynomial is empty.")
    parser = _Parser(text)
    result = parser.sum(nesting=0)
    if parser.peek():
        parser.expected("+, -, *, / or a power")
    return result


class _Parser:
    """Recursive descent: one method for each level of precedence."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text.translate(_TYPESET)))[::-1]
        self.term_products = 0

    def sum(self, nesting: int) -> Polynomial:
        terms = list(self.product(nesting).terms.items())
        while self.peek() in ("+", "-"):
            terms += self.product(nesting).terms.items()
        return self.bounded(Polynomial(terms))

    def product(self, nesting: int) -> Polynomial:
        result = self.signed_power(nesting)
        while self.peek() in ("*", "/"):
            operator, factor = self.take(), self.signed_power(nesting)
            if operator == "/":
                if set(factor.terms) != {()}:
                    self.refuse("it divides by a symbol or by zero")
                factor = Polynomial([((), 1 / factor.terms[()])])
            result = self.multiply(result, factor)
        return result

    def signed_power(self, nesting: int) -> Polynomial:
        negative = False
        while self.peek() in ("+", "-"):
            negative ^= self.take() == "-"
        result = self.atom(nesting)
        if self.peek() in ("**", "^"):
            self.take()
            if not re.fullmatch("[0-9]{1,3}", self.peek()) or int(self.peek()) > MAX_DEGREE:
                self.expected(f"a whole power from 0 to {MAX_DEGREE}")
            base, result = result, _ONE
            for _ in range(int(self.take())):
                result = self.multiply(result, base)
        return -result if negative else result

    def atom(self, nesting: int) -> Polynomial:
        if self.peek().isidentifier():
            return Polynomial([(((self.take(), 1),), 1)])
        if number := _NUMBER.fullmatch(self.peek()):
            if len(number[0]) > MAX_DIGITS or int(number["exponent"] or 0) > MAX_DIGITS:
                self.refuse(f"a number has over {MAX_DIGITS} digits")
            return Polynomial([((), Fraction(self.take()))])
        if self.peek() != "(":
            self.expected("a number, a symbol or (")
        if nesting == MAX_NESTING:
            self.refuse(f"its brackets nest over {MAX_NESTING} deep")
        self.take()
        result = self.sum(nesting + 1)
        if self.peek() != ")":
            self.expected(")")
        self.take()
        return result

    def multiply(self, left: Polynomial, right: Polynomial) -> Polynomial:
        self.term_products += max(1, len(left.terms) * len(right.terms))
        if self.term_products > MAX_TERM_PRODUCTS:
            self.refuse(f"expanding it takes over {MAX_TERM_PRODUCTS:,} products of terms")
        if left.degree + right.degree > MAX_DEGREE:
            self.refuse(f"its degree is over {MAX_DEGREE}")
        return self.bounded(left * right)

    def bounded(self, polynomial: Polynomial) -> Polynomial:
        for coefficient in polynomial.terms.values():
            if max(abs(coefficient.numerator), coefficient.denominator) > _TOO_BIG:
                self.refuse(f"a number has over {MAX_DIGITS} digits")
        return polynomial

    def peek(self) -> str:
        return self.tokens[-1][0] if self.tokens else ""

    def take(self) -> str:
        return self.tokens.pop()[0]

    def expected(self, wanted: str) -> NoReturn:
        if not self.tokens:
            self.refuse(f"expected {wanted} at the end")
        column = self.tokens[-1].start() + 1
        self.refuse(f"expected {wanted} at character {column}, but found {self.peek()[:20]!r}")

    def refuse(self, reason: str) -> NoReturn:
        shown = self.text if len(self.text) <= 60 else self.text[:57] + "..."
        raise ValueError(f"Cannot read the polynomial {shown!r}: {reason}.")
