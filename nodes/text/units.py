"""The units that a number can have, and how they convert."""

import re
from dataclasses import dataclass
from fractions import Fraction

from . import english

# Each line has a base unit, how many of that the unit is, and its names. Plurals in "s" need none.
_TABLE = """
$ 1 $ dollar usd
$ 1/100 ¢ cent
€ 1 € euro eur
£ 1 £ gbp
¥ 1 ¥ yen yuan
₹ 1 ₹ rupee
% 1 % percent pct
m 1e-9 nm nanometer nanometre
m 1e-6 μm micrometer micrometre micron
m 1e-3 mm millimeter millimetre
m 1e-2 cm centimeter centimetre
m 1 m meter metre
m 1000 km kilometer kilometre
m 0.0254 inch inches
m 0.3048 ft foot feet
m 0.9144 yd yard
m 1609.344 mi mile
g 1e-3 mg milligram
g 1 g gram
g 1000 kg kilogram kilo
g 453.59237 lb pound
g 28.349523125 oz ounce
ton 1 ton tonne
l 1e-3 ml milliliter millilitre
l 1 l liter litre
gal 1 gal gallon
gal 1/16 cup
s 1e-3 ms millisecond
s 1 s sec second
s 60 min minute
s 3600 h hr hour
s 86400 day
s 604800 week
month 1 month
month 12 year yr
month 120 decade
month 1200 century centuries
m/s 0.44704 mph
m/s 5/18 kph
° 1 ° degree deg
rad 1 rad radian
°c 1 °c celsius
°f 1 °f fahrenheit
kelvin 1 kelvin
kb 1 kb kilobyte
mb 1 mb megabyte
gb 1 gb gigabyte
tb 1 tb terabyte
w 1 w watt
w 1000 kw kilowatt
v 1 v volt
j 1 j joule
j 1000 kj kilojoule
ev 1 ev
ev 1e3 kev
ev 1e6 mev
hz 1 hz hertz
hz 1e3 khz
hz 1e6 mhz
hz 1e9 ghz
pa 1 pa pascal
pa 1000 kpa
mol 1 mol mole
am 1 am
pm 1 pm
bc 1 bc bce
ad 1 ad ce
"""


@dataclass(frozen=True)
class Unit:
    """A unit, which is `size` of its `base`."""

    base: str
    size: Fraction

    def to_the(self, power: int) -> "Unit":
        return self if power == 1 else Unit(f"{self.base}^{power}", self.size**power)


UNITS = {
    name: Unit(base, Fraction(size))
    for base, size, *names in map(str.split, _TABLE.strip().splitlines())
    for name in names
}
_NAME = rf"(?:{'|'.join(sorted(map(re.escape, UNITS), key=len, reverse=True))})(?:s(?<=\w\w\w))?"
_TERM = rf"(?:(square|sq|cubic) )?({_NAME})(?: ?\^\{{?([1-9])\}}?| (squared|cubed))?(?![\w'])"
UNIT_PATTERN = rf"(?:(?:degrees?|°) ?(?=celsius|fahrenheit))?{_TERM}(?:(?: ?/ ?| per ){_TERM})?"
_UNIT = re.compile(rf"[ -]?{UNIT_PATTERN}")


def unit_at(text: str, position: int) -> tuple[Unit | None, int]:
    """Reads the unit that starts at `position` of lower-cased text, and gives its end."""
    match = _UNIT.match(text, position)
    if not match:
        return None, position
    unit = _term(*match.groups()[:4])
    if match[6]:
        per = _term(*match.groups()[4:])
        unit = Unit(f"{unit.base}/{per.base}", unit.size / per.size)
    return unit, match.end()


def _term(prefix: str | None, name: str, exponent: str | None, suffix: str | None) -> Unit:
    unit = UNITS.get(name) or UNITS[name.removesuffix("s")]
    return unit.to_the(english.POWERS.get(prefix or suffix or "", int(exponent or 1)))
