import dis
import sys

import pytest

from sot_notebook.engine.interpreter.bytecode import decode
from sot_notebook.engine.interpreter.opcodes.table import LOWERINGS, REFUSED
from sot_notebook.engine.interpreter.program import Program

# Pseudo-instructions and those of sys.monitoring never appear in `co_code`.
OPCODES = {
    name for name, number in dis.opmap.items() if number < 256 and "INSTRUMENTED" not in name
}


def test_every_opcode_is_handled_or_refused():
    assert len(OPCODES) > 100
    assert OPCODES - LOWERINGS.keys() - REFUSED.keys() == set()
    assert LOWERINGS.keys() & REFUSED.keys() == set()


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if hasattr(constant, "co_code"):
            yield from code_objects(constant)


@pytest.mark.parametrize("module", ["argparse", "contextlib", "dataclasses", "pathlib", "typing"])
def test_standard_library_is_lowered_within_its_stack(module):
    path = __import__(module).__file__
    with open(path, encoding="utf-8") as source:
        codes = list(code_objects(compile(source.read(), path, "exec")))
    for code in codes:
        program = Program(code)
        if program.refusal is None:
            depths = [each.depth or 0 for each in program.instructions.values()]
            assert min(depths) >= 0 and max(depths) <= code.co_stacksize + 1
        else:
            assert "opcode" not in program.refusal.what or "INTRINSIC" in program.refusal.what


def test_a_handler_that_jumps_back_is_not_a_loop():
    def straight(x):
        try:
            x = x()
        except TypeError:
            x = 0
        x += 1
        x += 2
        x += 3
        return x, x, x

    def looping(x):
        while x:
            x -= 1

    assert not any(each.starts_loop for each in decode(straight.__code__).values())
    assert sum(each.starts_loop for each in decode(looping.__code__).values()) == 1


@pytest.mark.skipif(sys.version_info < (3, 11), reason="except* is new in 3.11")
def test_a_refusal_names_the_syntax():
    code = compile("try:\n    pass\nexcept* KeyError:\n    pass", "<cell>", "exec")
    assert "except*" in Program(code).refusal.what
