"""The verdict on each exception, on real translations."""

import contextlib
from dataclasses import replace

import pytest

import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.trace.exceptions import follow


def record(function):
    with sot_notebook.record(fresh=True) as trace, contextlib.suppress(OSError):
        paddle.jit.to_static(function)(paddle.ones([2]))
    return trace


def passes_through(x):
    try:
        raise KeyError("k")
    except ValueError:
        pass
    finally:
        x = x + 1


def second_clause(x):
    try:
        passes_through(x)
    except TypeError:
        pass
    except LookupError as error:
        return error


def bare_clause(x):
    try:
        x.shape[5]
    except TypeError:
        pass
    except:  # noqa: E722
        pass


def raised_again(x):
    try:
        try:
            raise KeyError("k")
        except KeyError:
            raise
    except Exception:
        pass


def chained(x):
    try:
        try:
            raise KeyError("k")
        except KeyError as error:
            raise ValueError from error
    except ValueError:
        pass


def swallowed(x):
    with contextlib.suppress(KeyError):
        raise KeyError("k")


def replaced_in_finally(x):
    try:
        raise KeyError("k")
    finally:
        x = x + 1
        raise OSError("o")


def in_a_loop(x):
    for key in "abc":
        try:
            {}[key]
        except KeyError:
            x = x + 1


@contextlib.contextmanager
def plain():
    yield


def only_inside_a_library(x):
    with plain():
        return x + 1


RAISE = 'raise KeyError("k")'


@pytest.mark.parametrize(
    ("function", "verdicts"),
    [
        (second_clause, [(RAISE, "except LookupError as error:")]),
        (bare_clause, [("x.shape[5]", "except:  # noqa: E722")]),
        (raised_again, [(RAISE, "except Exception:")]),
        (
            chained,
            [
                (RAISE, "except KeyError as error:"),
                ("raise ValueError from error", "except ValueError:"),
            ],
        ),
        (swallowed, [(RAISE, "with contextlib.suppress(KeyError):")]),
        (replaced_in_finally, [(RAISE, None), ('raise OSError("o")', None)]),
        (in_a_loop, [("{}[key]", "except KeyError:")]),
        (only_inside_a_library, []),
    ],
)
def test_the_raise_and_the_clause_that_took_it(function, verdicts):
    found = record(function).exceptions
    assert [(each.location.line, each.caught and each.caught.line) for each in found] == verdicts


def test_no_clause_is_named_across_dropped_steps():
    trace = record(second_clause)
    [raised] = trace.exceptions
    kept = [step for step in trace.steps if step.number != raised.step + 1]
    assert follow(kept) == (replace(raised, caught=None),)


def test_the_text_names_the_clause():
    assert "KeyError('k') was caught at test_exceptions.py line" in repr(record(second_clause))
