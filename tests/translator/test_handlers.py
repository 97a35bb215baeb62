"""The ExceptionStack of seeded random programs, against what `sys.settrace` sees CPython do."""

import contextlib
import dis
import random
import re
import sys
import textwrap
import warnings

import pytest

import sot_notebook
from sot_notebook.engine.jit import to_static

FILENAME = "nest.py"
ERRORS = ["KeyError", "IndexError", "ValueError"]
CLAUSES = ["except KeyError:", "except LookupError as error:", "except (ValueError, KeyError):"]


class Manager:
    def __init__(self, swallows):
        self.swallows = swallows

    def __enter__(self):
        pass

    def __exit__(self, *details):
        return self.swallows


def block(rng, depth, in_loop):
    statements = (statement(rng, depth, in_loop) for _ in range(rng.randint(1, 3)))
    return textwrap.indent("\n".join(statements), "    ")


def statement(rng, depth, in_loop):
    def inner(loop=in_loop):
        return block(rng, depth - 1, loop)

    kind = rng.choice(
        ["plain", "plain", "fails"] + ["try", "try", "with", "for", "if"] * (depth > 0)
    )
    if kind == "plain":
        return rng.choice(["n += 1", "done = True", "pass"] + ["if n % 2: break"] * in_loop)
    if kind == "fails":
        # Each exception is told from the others by its text.
        number = rng.randrange(10**9)
        return rng.choice(
            [
                f"raise {rng.choice(ERRORS)}({number})",
                f"n = int('oops {number}')",
                f"n = [{{}}[{number}] for _ in 'a']",
            ]
        )
    if kind == "with":
        return f"with Manager({rng.random() < 0.5}):\n{inner()}"
    if kind == "for":
        return f"for _ in range(2):\n{inner(True)}"
    if kind == "if":
        return f"if n % 2:\n{inner()}"
    clauses = rng.sample(CLAUSES, rng.randint(0, 2))
    clauses += ["finally:"] * (not clauses or rng.random() < 0.4)
    return "\n".join(f"{clause}\n{inner()}" for clause in ["try:", *clauses])


def define(source):
    scope = {"Manager": Manager}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SyntaxWarning)  # For `break` in `finally`.
        exec(compile(source, FILENAME, "exec"), scope)
    return scope["nest"]


def run(function):
    with contextlib.suppress(LookupError, ValueError):
        function(0)


def is_spurious(frame):
    """CPython announces its own clean-up code under no line, or under one that does not run."""
    ahead = " ".join(
        each.opname for each in dis.get_instructions(frame.f_code) if each.offset >= frame.f_lasti
    )
    cleanup = "COPY|SWAP|STORE_FAST RERAISE|LOAD_CONST STORE_FAST DELETE_FAST RERAISE"
    return not frame.f_lineno or re.match(cleanup, ahead)


def natively(function):
    """The lines that run, and for each exception the line that runs next, or None."""
    events, last_lines = [], set()

    def trace(frame, event, arg):
        if frame.f_code is not function.__code__:
            return None
        if event == "exception" or (event == "line" and not is_spurious(frame)):
            events.append((event, frame.f_lineno))
        elif event == "return" and not is_spurious(frame):
            last_lines.add(frame.f_lineno)  # 3.15 announces no line that only ends the function.
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        run(function)
    finally:
        sys.settrace(before)
    following = [*events[1:], ("return", None)]
    reached = [
        after[1] for now, after in zip(events, following, strict=True) if now[0] == "exception"
    ]
    return {line for _, line in events} | last_lines, reached


def steps_of(function):
    with sot_notebook.record(on="engine") as trace:
        run(to_static(function))
    assert not trace.fallbacks
    return trace.steps


def raises(step):
    return next((event.text for event in step.events if event.kind == "raise"), None)


def named_handlers(steps):
    """For each exception that arises in the outermost frame or enters it, the line named."""
    named, own = [], None
    for step in steps:
        own = own if step.depth else step
        if raises(step) and step.opname != "RERAISE":
            named.append(own.handlers[-1].lineno if own.handlers else None)
    return named


@pytest.mark.parametrize("seed", range(12))
def test_the_handler_named_is_the_one_that_cpython_reaches(seed):
    rng, handled = random.Random(seed), 0
    for _ in range(20):
        source = f"def nest(n):\n{block(rng, 3, False)}\n"
        lines, reached = natively(define(source))
        steps = steps_of(define(source))
        assert named_handlers(steps) == reached, source
        assert {step.location.lineno for step in steps if not step.depth} <= {1, *lines}, source
        for text in set(map(raises, steps)) - {None}:
            # Once raised, it is there in every step until it has gone for good or is raised anew.
            shown = "".join(
                "r"
                if raises(step) == text and step.opname != "RERAISE"
                else "x"
                if any(entry.text == text for entry in step.exceptions)
                else "."
                for step in steps
            )
            assert not re.search(r"\.x", shown), source
        handled += sum(line is not None for line in reached)
    assert handled > 5


def test_clean_up_code_leads_to_the_clause_and_stays_on_the_line_that_raised():
    source = textwrap.dedent("""\
        def nest(n):
            try:
                try:
                    raise KeyError("k")
                except KeyError as error:
                    n = int("oops")
                    done = True
            except ValueError:
                pass
        """)
    steps = steps_of(define(source))
    failing = next(step for step in steps if "ValueError" in (raises(step) or ""))
    assert (failing.handlers[-1].lineno, failing.handlers[-1].cleanup) == (8, True)
    cleanup = [step for step in steps if step.cleanup]
    assert cleanup[0].number == failing.number + 1
    assert {step.location.lineno for step in cleanup} == {6}
    assert {step.exceptions[-1].state for step in cleanup} == {"in flight"}
