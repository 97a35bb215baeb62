"""The verdict on each exception, on real translations."""

import contextlib
import os
from dataclasses import replace

import numpy as np
import pytest

import sot_notebook
import sot_notebook.engine as paddle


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


def test_the_step_limit_loses_no_verdict():
    with sot_notebook.record(fresh=True, max_steps=4) as trace:
        paddle.jit.to_static(in_a_loop)(paddle.ones([2]))
    assert trace.exceptions == record(in_a_loop).exceptions


def test_what_never_left_a_library_is_folded():
    (folded,) = record(only_inside_a_library).folded_exceptions
    assert (folded.text, folded.location.line) == ("StopIteration()", "with plain():")


def many_turns(x, turns):
    for _ in range(turns):
        try:
            x = x * {}["gain"]
        except KeyError:
            x = x + 1
    return x


def raised_for_real(x, turns):
    for turn in range(turns):
        try:
            x = x * np.ones(2)[turn % 2 * (turn + 5)].item()
            os.listdir(f"no such folder {turn}")
        except (OSError, IndexError):
            x = x + 1
    return x


def counts(trace):
    return [(each.text.partition("(")[0], each.count) for each in trace.exceptions]


@pytest.mark.parametrize("turns", [6, 100, 300])
def test_alike_exceptions_are_counted_also_in_turns_from_the_cache(turns):
    for fresh in (True, False):
        with sot_notebook.record(fresh=fresh) as trace:
            paddle.jit.to_static(many_turns)(paddle.ones([2]), turns)
        assert counts(trace) == [("KeyError", turns)]
        assert f"({turns} times)" in repr(trace)


def test_exceptions_from_real_calls_are_counted_as_they_happen():
    for fresh, turns in (True, 10), (False, 7):
        with sot_notebook.record(fresh=fresh) as trace:
            paddle.jit.to_static(raised_for_real)(paddle.ones([2]), turns)
        assert counts(trace) == [
            ("FileNotFoundError", (turns + 1) // 2),
            ("IndexError", turns // 2),
        ]
        assert all(each.caught.line.startswith("except (") for each in trace.exceptions)


def test_an_exception_that_ends_a_cached_call_is_shown():
    first = record(replaced_in_finally)
    with sot_notebook.record() as again:
        for _ in range(3):
            with contextlib.suppress(OSError):
                paddle.jit.to_static(replaced_in_finally)(paddle.ones([2]))
    assert again.exceptions == tuple(replace(each, count=3) for each in first.exceptions)


def test_the_text_names_the_clause():
    assert "KeyError('k') was caught at test_exceptions.py line" in repr(record(second_clause))
