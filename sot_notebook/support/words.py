"""Small pieces of English."""

from collections.abc import Sequence


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(items: Sequence[str], conjunction: str = "and") -> str:
    """`a, b and c`"""
    return f" {conjunction} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
