"""Evaluates one LaTeX expression at a few fixed points, with Math-Verify's parser.

That library simplifies with sympy, which has no bound on its time and can run text. Here it only
builds a tree, and the tree is evaluated in numbers of limited size. The module is slow to import.
"""

import math
import random
import re
import threading
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from itertools import accumulate
from typing import Any

import mpmath
import sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig, _Latex2Sympy
from latex2sympy2_extended.math_normalization import NormalizationConfig, normalize_latex
from sympy.core.function import AppliedUndef

from .formulas import FUNCTIONS, MAX_NESTING

Sample = tuple[Fraction, Fraction] | None
"""A value's real and imaginary parts, or None where the expression has no value."""

_MAX_CHARACTERS = 200
# Values reach about 10^346. The same number serves as the precision in decimal digits, and
# `_fraction` rounds to half as many places, which leaves over 200 digits to absorb errors.
_MAX_BITS = 1150
_COMMANDS = frozenset(
    f"{FUNCTIONS}|frac|binom|dbinom|tbinom|cdot|times|div|lfloor|rfloor|lceil|rceil|"
    "alpha|beta|gamma|delta|epsilon|varepsilon|zeta|eta|theta|kappa|lambda|mu|nu|xi|pi|rho|sigma|"
    "tau|phi|varphi|chi|psi|omega|Delta|Theta|Lambda|Sigma|Phi|Omega".split("|")
)
# The range of the variables at each point, and whether they are whole numbers there.
_POINTS = (
    (0.1, 0.9, False),
    (2, 9, False),
    (-9, -2, False),
    (-3, 3, False),
    (-3, 3, False),
    (200, 900, False),
    (-900, -200, False),
    (20, 60, True),
    (20, 60, True),
)
_REWRITES = (
    (r"(?<![\d.^_])(?<![\^_]\{)(\d+) ?\\frac ?\{(\d+)\}\{(\d+)\}", r"(\1+\\frac{\2}{\3})"),
    (r"(?<![\d.^_])(\d+) (\d+/\d+)", r"(\1+\2)"),
    (r"(?<=\d)[eE]([-+]?\d+)", r"\\cdot 10^{\1}"),
    (r"\^ ?(-?\d+(?:\.\d+)?|-[a-z])", r"^{\1}"),
    (r"\\(sin|cos|tan)\^\{-1\}", r"\\arc\1"),
    # The grammar takes x(x+1) for a call, and dx for a differential.
    (r"(\\[A-Za-z]+)|([a-eij-z]) ?(?=\()|(d)(?= ?[a-z\\])", lambda m: m[1] or f"{{{m[0]}}}"),
)

_mp: Any = mpmath.MPContext()
_lock = threading.Lock()  # the parser's tables and `_mp` are shared


def sample(latex: str) -> tuple[Sample, ...]:
    """Evaluates an expression at each point. Raises ValueError if it is unreadable or too large."""
    _check_size(latex)
    latex = normalize_latex(latex, NormalizationConfig(malformed_operators=True, boxed="none"))
    for pattern, replacement in _REWRITES:
        latex = re.sub(pattern, replacement, latex)
    with _lock, _mp.workdps(_MAX_BITS):
        builder = _TreeBuilder()
        try:
            tree = builder.read(latex)
        except Exception as error:  # the library raises no narrower type
            raise ValueError(f"{latex!r} is not an expression.") from error
        if builder.has_variables:
            points = range(len(_POINTS))
            samples = tuple(_Evaluator(builder.parts, point).sample(tree) for point in points)
        else:
            samples = (_Evaluator(builder.parts, None).sample(tree),) * len(_POINTS)
    if not any(samples):
        raise ValueError(f"{latex!r} has no value within the limits.")
    return samples


def _check_size(latex: str) -> None:
    depths = accumulate((c in "([{") - (c in ")]}") for c in latex)
    if (
        len(latex) > _MAX_CHARACTERS
        or max(depths, default=0) > MAX_NESTING
        or latex.count("|") >= MAX_NESTING  # the parser tries every way to pair bars
        or not _COMMANDS.issuperset(re.findall(r"\\([A-Za-z]+|.)", latex))
        # The grammar would misread a base, a tower of powers, n!! and two numbers in a row.
        or re.search(r"(?<![_\d])\d+ ?_|\^(?:\w+|\{[^{}]*\})\^|!!|[%:;'\"]|\d \d+(?![\d/])", latex)
    ):
        raise ValueError(f"{latex!r} is past the limits of an expression.")


class _TreeBuilder(_Latex2Sympy):
    """Parses LaTeX, with a symbol for each part so that sympy computes nothing."""

    def __init__(self) -> None:
        super().__init__(config=ConversionConfig(lowercase_symbols=False))
        self.parts: dict[Any, Any] = {}

    def read(self, latex: str) -> Any:
        parser: Any = self.create_parser(latex)
        tree = parser.expr()
        if parser.getCurrentToken().type != parser.EOF:
            raise ValueError("Text follows the expression.")
        return self.convert_expr(tree)

    @property
    def has_variables(self) -> bool:
        unknowns = (sympy.Symbol, AppliedUndef)
        found = (atom for part in self.parts.values() for atom in part.atoms(*unknowns))
        return any(atom not in self.parts and _name(atom) != "i" for atom in found)

    def parse(self, latex_str: str) -> Any:
        return self.read(latex_str)

    def parse_number(self, text: str) -> Any:
        if not re.fullmatch(r"[\d.]+", text):
            raise ValueError(f"{text!r} is not a plain number.")
        return sympy.Rational(*Fraction(text).as_integer_ratio())

    def convert_expr(self, expr: Any) -> Any:
        return self._hidden(super().convert_expr(expr))

    def convert_comp(self, comp: Any) -> Any:
        return self._hidden(super().convert_comp(comp))

    def convert_atom(self, atom: Any) -> Any:
        return self._hidden(super().convert_atom(atom))

    def _hidden(self, part: Any) -> Any:
        if not isinstance(part, sympy.Expr):
            raise ValueError("The part is not a number.")
        symbol = sympy.Dummy()
        self.parts[symbol] = part
        return symbol


class _Evaluator:
    """Evaluates a tree at one of the points, or at none if it has no variables."""

    def __init__(self, parts: dict[Any, Any], point: int | None) -> None:
        self._parts, self._point = parts, point
        self._value: Callable[[Any], Any] = cache(self._checked)

    def sample(self, tree: Any) -> Sample:
        try:
            value = self._value(tree)
        except (ArithmeticError, ValueError, TypeError):
            return None
        return _fraction(value.real), _fraction(value.imag)

    def _checked(self, node: Any) -> Any:
        value = self._computed(node)
        if not _mp.isfinite(value) or _mp.mag(value) > _MAX_BITS:
            raise OverflowError
        return value

    def _computed(self, node: Any) -> Any:
        if node in self._parts:
            return self._value(self._parts[node])
        if node.is_Rational:
            return _mp.mpf(node.p) / node.q
        if constant := {"pi": _mp.pi, "E": _mp.e, "i": _mp.j, "I": _mp.j}.get(_name(node)):
            return +constant
        if node.is_Symbol or node is sympy.EulerGamma:
            return self._variable(_name(node))
        name, args = type(node).__name__, [self._value(arg) for arg in node.args]
        if name in ("Add", "Mul"):
            return _mp.fsum(args) if name == "Add" else _product(args)
        if name in ("Pow", "exp"):
            return self._power(*args) if name == "Pow" else self._power(+_mp.e, *args)
        if name == "log":
            return _mp.log(*map(self._in_domain, args))
        if name in ("factorial", "binomial"):
            return getattr(_mp, name)(*map(_small_whole_number, args))
        if name == "Abs":
            return abs(*args)
        if name in ("floor", "ceiling"):
            return _mp.mpf((math.floor if name == "floor" else math.ceil)(_fraction(*args)))
        if max(map(abs, args), default=0) > _MAX_BITS:
            raise OverflowError
        if re.fullmatch(FUNCTIONS, re.sub("^a", "arc", name)):
            return getattr(_mp, name)(*args)
        if isinstance(node, AppliedUndef):
            # An unknown function, such as f, stands for an arbitrary one.
            return _mp.sin(_mp.polyval([*args, 1], self._variable(name))) + 2
        raise ValueError(f"{name} is not supported.")

    def _variable(self, name: str) -> Any:
        low, high, is_whole = _POINTS[self._point or 0]
        value = random.Random(f"{name} {self._point}").uniform(low, high)
        return _mp.mpf(round(value) if is_whole else value)

    def _power(self, base: Any, exponent: Any) -> Any:
        if base and abs(exponent * _mp.log(abs(base), 2)) + abs(exponent.imag) > _MAX_BITS:
            raise OverflowError
        if _mp.isint(exponent):
            return base**exponent
        ratio = _fraction(exponent.real)
        if not base.imag and base.real < 0 and ratio.denominator in (3, 5, 7, 9):
            return (-1) ** (ratio.numerator % 2) * (-base) ** exponent  # the real root
        return self._in_domain(base) ** exponent

    def _in_domain(self, value: Any) -> Any:
        """Returns `value`, or raises if an expression with variables makes it negative."""
        if self._point is not None and not value.imag and value.real < 0:
            raise ValueError("The point is outside the domain.")
        return value


def _name(node: Any) -> str:
    """Returns an atom's name. The variable E becomes "E_", since sympy's E is a constant."""
    if node.is_Symbol:
        return node.name + ("_" if node.name == "E" else "")
    return str(node) if node.is_Atom else ""


def _product(factors: list[Any]) -> Any:
    """Multiplies, unless the product would be too small to tell from 0."""
    product = _mp.fprod(factors)
    if _mp.mag(product) < -_MAX_BITS < min(map(_mp.mag, factors)):
        raise OverflowError
    return product


def _small_whole_number(value: Any) -> int:
    number = _fraction(value.real)
    if value.imag or number.denominator != 1 or not 0 <= number <= _MAX_BITS:
        raise ValueError("A factorial needs a small whole number.")
    return int(number)


def _fraction(value: Any) -> Fraction:
    """Rounds away the error of the arithmetic, so that equal values give equal fractions."""
    scale = 10 ** (_MAX_BITS // 2)
    rounded = Fraction(int(_mp.nint(value * scale)), scale)
    simple = rounded.limit_denominator(10**40)
    return simple if abs(simple - rounded) * scale <= 1 else rounded
