"""Units of length and time, as file metadata spell them. An unrecognized unit is never guessed."""

import re
import unicodedata

METERS_PER_UNIT = {"pm": 1e-12, "Å": 1e-10, "nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3}
SECONDS_PER_UNIT = {"ps": 1e-12, "ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
PREFIX_SYMBOLS = {"pico": "p", "nano": "n", "micro": "µ", "milli": "m", "centi": "c", "kilo": "k"}
BASE_SYMBOLS = {"meter": "m", "metre": "m", "second": "s", "sec": "s"}
# Lowercase singular names. Symbols are case-sensitive, since Mm is not mm.
UNIT_ALIASES = {
    **{prefix + base: a + b for prefix, a in {"": "", **PREFIX_SYMBOLS}.items() for base, b in BASE_SYMBOLS.items()},
    **{"um": "µm", "micron": "µm", "angstrom": "Å", "ångström": "Å"},
    **{"us": "µs", "usec": "µs", "µsec": "µs", "msec": "ms", "nsec": "ns"},
    **{"min": "min", "minute": "min", "hr": "h", "hour": "h", "day": "d"},
}


def normalize_unit(unit: object) -> str:
    r"""Return the standard symbol of a unit, such as µm for ``micron`` or ``\u03BCm``; otherwise the text itself."""
    text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), str(unit)).strip()
    text = unicodedata.normalize("NFC", text).replace("\N{GREEK SMALL LETTER MU}", "\N{MICRO SIGN}")
    return UNIT_ALIASES.get(text.lower()) or UNIT_ALIASES.get(text.lower().removesuffix("s"), text)


def convert_to_seconds(duration: float, unit: object) -> float | None:
    """Convert `duration` from `unit` to seconds. Return None if `unit` is not a known unit of time."""
    factor = SECONDS_PER_UNIT.get(normalize_unit(unit))
    return None if factor is None else float(f"{duration * factor:.12g}")
