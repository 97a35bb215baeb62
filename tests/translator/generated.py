"""A Hypothesis strategy for programs of nested try, with, loops, raises, breaks and mutation."""

import contextlib
import sys
import textwrap

from hypothesis import strategies as st

import sot_notebook.engine as paddle

ERRORS = st.sampled_from(["KeyError", "IndexError", "ValueError", "Custom"])
CAUGHT = st.sampled_from(["KeyError", "LookupError", "(ValueError, Custom)", "Exception"])
CONDITIONS = st.sampled_from(
    ["n > 1", "n % 2", "flag", "not log", "x.sum() > 4", "box.count < 3", "'k' in table",
     "x.shape[0] == 2", "len(log) % 2", "other is table", "y is None"]
)  # fmt: skip
SIMPLE = st.sampled_from(
    ["x = x * 0.5 + n", "x = x - w", "y = x * w", "x = x + y", "del y", "n += 1", "n = 6 // n",
     "log.append(n)", "log.append(x.sum())", "log.append(log.pop())", "log.insert(0, len(log))",
     "table['k'] = n", "n = table['k']", "del table['k']", "table[n] = x", "other['k'] = 5",
     "log.append(list(table))", "box.count += 1", "box.kept = x", "x = x + box.kept",
     "total.add_(x.detach().sum())", "log.append(total * 1)", "n = int(x.sum().item()) % 4",
     "x = x * w[paddle.to_tensor(n)]", "log.append(seen(sys.exc_info()[1]))", "bump()",
     "x = helper(x, n)", "log.append([i * n for i in range(2)])", "log.append(next(stream, None))",
     "x = sum(part for part in parts(x, log))", "stream = parts(x, log)", "raise",
     "assert n < 3, n", "return x, n", "log.append(f'{n}')", "x = x + paddle.rand([1])",
     "n, flag = flag + 1, n > 1"]
)  # fmt: skip

HEADER = """\
def program(x, n, flag, log, table, other, box, w, total):
    y = None
    stream = iter(())
    def bump():
        nonlocal n
        n += 2
"""


class Custom(Exception):
    def __init__(self, *args):
        super().__init__("custom", *args)


class Box:
    count = 0


class Manager:
    def __init__(self, log, swallows):
        self.log, self.swallows = log, swallows

    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, kind, error, traceback):
        self.log.append(seen(error))
        return self.swallows


@contextlib.contextmanager
def managed(log):
    try:
        yield
    except IndexError as error:
        log.append(seen(error))
    finally:
        log.append("left")


def seen(error):
    if error is None:
        return None
    return type(error).__name__, error.args, seen(error.__cause__), seen(error.__context__)


def helper(x, n):
    if n == 2:
        raise IndexError(n)
    return x + 1 if x.mean() > 1 else x * 2


def parts(x, log):
    for index in range(2):
        log.append(index)
        yield x * index


def _indent(lines):
    return textwrap.indent("\n".join(lines), "    ")


@st.composite
def _block(draw, depth, in_loop):
    return _indent(draw(st.lists(_statement(depth, in_loop), min_size=1, max_size=3)))


@st.composite
def _statement(draw, depth, in_loop):
    def block(loop=in_loop):
        return draw(_block(depth - 1, loop))

    kinds = ["simple"] * 4 + ["raise"] + ["jump"] * in_loop
    kind = draw(st.sampled_from(kinds + ["if", "for", "while", "try", "try", "with"] * (depth > 0)))
    if kind == "simple":
        return draw(SIMPLE)
    if kind == "raise":
        cause = draw(st.sampled_from(["", "", " from None", " from ValueError('cause')"]))
        return f"if {draw(CONDITIONS)}: raise {draw(ERRORS)}(n){cause}"
    if kind == "jump":
        return f"if {draw(CONDITIONS)}: {draw(st.sampled_from(['break', 'continue']))}"
    if kind == "if":
        return f"if {draw(CONDITIONS)}:\n{block()}\nelse:\n{block()}"
    if kind == "for":
        source = draw(
            st.sampled_from(["range(2)", "range(n % 3)", "parts(x, log)", "zip('ab', w)"])
        )
        return f"for _ in {source}:\n{block(True)}" + draw(st.sampled_from(["", "\nelse: n += 1"]))
    if kind == "while":
        turns = f"turns{depth}"
        return f"{turns} = 0\nwhile {turns} < 2:\n    {turns} += 1\n{block(True)}"
    if kind == "with":
        managers = ["Manager(log, flag)", "managed(log)", "paddle.no_grad()"]
        return f"with {draw(st.sampled_from(managers))}:\n{block()}"
    text = f"try:\n{block()}"
    clauses = draw(st.sampled_from(["except", "finally", "except else finally"]))
    if "except" in clauses:
        text += f"\nexcept {draw(CAUGHT)} as error:\n    log.append(seen(error))\n{block()}"
    for clause in ("else", "finally"):
        if clause in clauses:
            text += f"\n{clause}:\n{block()}"
    return text


programs = st.lists(_statement(3, False), min_size=2, max_size=5).map(
    lambda body: f"{HEADER}{_indent(body)}\n    return x, n, y\n"
)
calls = st.lists(
    st.tuples(st.sampled_from([[1.0, 2.0], [4.0, 3.0], [-1.0], [0.5, 9.0]]), st.integers(0, 3),
              st.booleans(), st.booleans()),
    min_size=2, max_size=4,
)  # fmt: skip


def define(source):
    scope = {**globals(), "sys": sys, "paddle": paddle}
    exec(compile(source, "generated_program.py", "exec"), scope)
    return scope["program"]
