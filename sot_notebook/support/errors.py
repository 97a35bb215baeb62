"""Puts an exception into words without running any of the user's code."""

_MAX_TEXT = 200
_args_of = vars(BaseException)["args"].__get__


def describe_error(error: BaseException) -> str:
    """Like `repr`, but short, and with no address."""
    text = ", ".join(map(_argument, _args_of(error)))
    first_line = text.partition("\\n")[0][:_MAX_TEXT]
    return f"{type(error).__name__}({text if text == first_line else first_line + '...'})"


def error_text(error: BaseException) -> str:
    """The whole of an exception's message, if that is a string."""
    return " ".join(argument for argument in _args_of(error) if type(argument) is str)


def _argument(value: object) -> str:
    # Python refuses to print a very long int.
    plain = type(value) in (str, float, bool) or (type(value) is int and value.bit_length() < 256)
    return repr(value) if plain else f"<{type(value).__name__}>"
