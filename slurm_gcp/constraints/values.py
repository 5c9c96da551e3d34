"""The values that nodes hold and constraints ask for. Numbers are exact, and sizes are bytes."""

import re
import reprlib
from fractions import Fraction
from typing import TypeGuard

from slurm_gcp.model.errors import UsageError

Number = int | Fraction
Scalar = int | Fraction | bool | str | None
Value = Scalar | tuple[Scalar, ...]

MIB = 2**20
# A node's value is repeated in the reason of every term that it fails.
LONGEST_SHOWN = 100
_MOST_SHOWN = 10

_LARGEST = 10**30
_SIZE_PREFIXES = ("memory::", "size::")
_SIZE = re.compile(r"\w+::(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})([bkmgtpKMGTP]?)", re.ASCII)
_BINARY: dict[str, int] = {unit: 1024**power for power, unit in enumerate("bkmgtp")}
_DECIMAL: dict[str, int] = {unit: 1000**power for power, unit in enumerate("KMGTP", 1)}
_UNITS = {"": 1} | _BINARY | _DECIMAL


def is_number(value: object) -> TypeGuard[Number]:
    """Say whether a value is a quantity, which a boolean is not."""
    return type(value) is int or type(value) is Fraction


def is_size(data: object) -> bool:
    return isinstance(data, str) and data.startswith(_SIZE_PREFIXES)


def exact(number: float) -> Number:
    """Take a float as it was written, so that 0.1 goes into 0.3 three times."""
    return number if isinstance(number, int) else _simplest(Fraction(repr(number)))


def read_scalar(data: object, path: str) -> Scalar:
    """Read one value as JSON or YAML gives it.

    >>> read_scalar("memory::1.5k", "mem"), read_scalar("size::2K", "disk")
    (1536, 2000)
    """
    if isinstance(data, str):
        return _read_size(data, path) if data.startswith(_SIZE_PREFIXES) else data
    if data is None or isinstance(data, bool):
        return data
    if not isinstance(data, (int, float)):
        raise UsageError(
            f"{path}: expected text, a number, true, false or null, not {quote(data)}."
        )
    if not abs(data) < _LARGEST:
        raise UsageError(f"{path}: expected a finite number below {_LARGEST:.0e}.")
    return exact(data)


def read_value(data: object, path: str) -> Value:
    if isinstance(data, (list, tuple)):
        return tuple([read_scalar(item, f"{path}[{index}]") for index, item in enumerate(data)])
    return read_scalar(data, path)


def read_amount(data: object, path: str) -> Number:
    amount = read_scalar(data, path)
    if not is_number(amount) or amount < 0:
        raise UsageError(
            f"{path}: expected a number of zero or more, or a size such as memory::4g,"
            f" not {quote(data)}."
        )
    return amount


def plain(value: Value) -> object:
    """Return a value as JSON can hold it."""
    if isinstance(value, tuple):
        return [plain(item) for item in value]
    if isinstance(value, Fraction):
        return int(value) if value.denominator == 1 else float(value)
    return value


def show(value: Value) -> str:
    """Word a value for a reason. Text is quoted, so that '8' and 8 can be told apart."""
    if isinstance(value, tuple):
        more = f" and {len(value) - _MOST_SHOWN} more" if len(value) > _MOST_SHOWN else ""
        return f"[{', '.join(map(show, value[:_MOST_SHOWN]))}]{more}"
    if isinstance(value, str) and len(value) > LONGEST_SHOWN:
        return f"{value[:LONGEST_SHOWN]!r}..."
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return repr(plain(value))


def show_size(size: Number) -> str:
    """Word a number of bytes.

    >>> show_size(32 * 1024**3), show_size(32 * 1000**3)
    ('32g', '29.8023g')
    """
    unit = next((unit for unit in "ptgmk" if size >= _BINARY[unit]), "b")
    return f"{float(size / _BINARY[unit]):g}{unit}"


def quote(data: object) -> str:
    """Show faulty input briefly, however large or deep it is."""
    if isinstance(data, dict):
        return "an object"
    return "a list" if isinstance(data, (list, tuple)) else reprlib.repr(data)


def _simplest(number: Fraction) -> Number:
    return number.numerator if number.denominator == 1 else number


def _read_size(text: str, path: str) -> Number:
    match = _SIZE.fullmatch(text)
    if not match:
        raise UsageError(
            f"{path}: {quote(text)} is not a size. Write a number and one letter, as in"
            " memory::4g: b is bytes, k m g t p are powers of 1024, K M G T P of 1000."
        )
    number, unit = match.groups()
    if number.isdigit():
        return int(number) * _UNITS[unit]
    return _simplest(Fraction(number) * _UNITS[unit])
