"""Sizes, rates and counts as people type and read them. The spelling is that of lib/util/units.c."""

import re
from argparse import ArgumentTypeError
from fractions import Fraction

_LARGEST = 2**63 - 1
# No "m", which could be months.
_SECONDS = {
    word: seconds
    for words, seconds in (
        ("s sec second", 1),
        ("min minute", 60),
        ("h hour", 3600),
        ("d day", 86400),
        ("w week", 7 * 86400),
    )
    for word in words.split()
}
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:b|([kmgt])(ib|b)?)?(?:/s)?\s*", re.ASCII | re.IGNORECASE)


def parse_size(text: str) -> int:
    if match := _SIZE.fullmatch(text):
        number, prefix, ending = match.groups("")
        base = 1000 if ending.lower() == "b" else 1024
        value = Fraction(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0)
        if value > _LARGEST:
            raise ArgumentTypeError(f'"{text}" is too large')
        # "1.5" bytes is more likely a forgotten unit than a wish to round.
        if prefix or value.denominator == 1:
            return int(value)
    raise ArgumentTypeError(f'"{text}" is not a size or rate such as 4096, 512M, 1.5GiB or 400MB/s')


def parse_count(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


def parse_between(text: str, least: int, most: int) -> int:
    if not least <= (count := parse_count(text)) <= most:
        raise ArgumentTypeError(f'"{text}" is not from {least} to {most}')
    return count


def parse_number(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,19}(\.[0-9]+)?", text):
        raise ArgumentTypeError(f'"{text}" is not a number such as 3 or 0.5')
    return float(text)


def parse_duration(text: str) -> int:
    """In seconds. A bare number is refused, except 0: some would mean days by it."""
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*([a-z]*?)s?\s*", text.lower(), re.ASCII)
    unit = (match[2] or "s" * ("s" in text.lower() or match[1] == "0")) if match else ""
    if not match or unit not in _SECONDS:
        raise ArgumentTypeError(f'"{text}" is not a time such as 90s, 30min, 12h, 7d or 2w')
    return int(Fraction(match[1]) * _SECONDS[unit])


def parse_interval(text: str) -> float:
    if not 0.1 <= (seconds := parse_number(text)) <= 3600:
        raise ArgumentTypeError(f'"{text}" is not from 0.1 to 3600 seconds')
    return seconds


def parse_mode(text: str) -> int:
    if not re.fullmatch("0?[0-7]{3,4}", text):
        raise ArgumentTypeError(f'"{text}" is not a mode such as 750')
    return int(text, 8)


def parse_endpoint(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not host.strip("[]") or not port.isdigit():
        raise ArgumentTypeError(f'"{text}" is not HOST:PORT, such as 0.0.0.0:9742')
    return host.strip("[]"), parse_between(port, 1, 65535)


def parse_switch(text: str) -> bool:
    if text not in ("on", "off"):
        raise ArgumentTypeError(f'"{text}" is not on or off')
    return text == "on"


def format_size(size_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size_bytes < 1024:
            return f"{size_bytes:.4g} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.4g} PiB"


def format_time(microseconds: float) -> str:
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= scale:
            return f"{microseconds / scale:.4g} {unit}"
    return f"{microseconds:.4g} us"
