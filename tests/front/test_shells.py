"""The magics in a real kernel and in terminal IPython."""

import re

import pytest

ENGINE = "%load_ext sot_notebook\nimport asyncio, time\nimport sot_notebook.engine as paddle"


@pytest.fixture(scope="module")
def kernel():
    pytest.importorskip("ipykernel")
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()

    def execute(cell):
        """The reply and the outputs by type. A cell that prints `interrupt me` is interrupted."""
        outputs = {}

        def collect(message):
            outputs.setdefault(message["msg_type"], []).append(message["content"])
            if "interrupt me" in message["content"].get("text", ""):
                manager.interrupt_kernel()

        reply = client.execute_interactive(
            cell, output_hook=collect, stop_on_error=False, timeout=60
        )
        return reply["content"], outputs

    assert execute(ENGINE)[0]["status"] == "ok"
    yield execute
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def shown(reply):
    return re.sub(r"\x1b\[[\d;]*m", "", "\n".join(reply["traceback"]))


def test_report_then_value(kernel):
    reply, outputs = kernel("%%sot\ny = paddle.ones([2]) * 2\ny.shape")
    [report], [value] = outputs["display_data"], outputs["execute_result"]
    assert report["data"]["text/plain"].startswith(f"In [{reply['execution_count']}]: 1 graph")
    assert len(report["data"]) > 1
    assert value["data"]["text/plain"] == "[2]"


@pytest.mark.parametrize("magic", ["%%sot", "%%backward_debug"])
def test_error_has_the_users_frames_and_this_cells_number(kernel, magic):
    for _ in range(2):
        reply, outputs = kernel(f"{magic}\ndef f():\n    return 1 / 0\nf()")
        cell = f"Cell In[{reply['execution_count']}]"
        assert (reply["status"], reply["ename"]) == ("error", "ZeroDivisionError")
        assert re.findall(r"(?m)^(Cell \S+|File \S+), line (\d+)", shown(reply)) == [
            (cell, "4"),
            (cell, "3"),
        ]
        assert "File" not in shown(reply)
        assert len(outputs["error"]) == 1


@pytest.mark.parametrize("magic", ["%%sot", "%%backward_debug"])
def test_await_runs_in_the_kernels_loop(kernel, magic):
    kernel("task = asyncio.ensure_future(asyncio.sleep(0.05, 41))")
    _, outputs = kernel(f"{magic} -q\nanswer = await task\nanswer + 1")
    assert outputs["execute_result"][0]["data"]["text/plain"] == "42"


def test_interrupt_keeps_the_result(kernel):
    cell = "print('interrupt me', flush=True)\nwhile True:\n    time.sleep(0.01)"
    reply, _ = kernel(f"%%sot -o trace\n{cell}")
    assert reply["ename"] == "KeyboardInterrupt"
    assert "sot_notebook" not in shown(reply)
    assert "KeyboardInterrupt" in kernel("print(trace.error)")[1]["stream"][0]["text"]


def test_terminal(python):
    source = f"""{ENGINE}
x = paddle.to_tensor([0.0], stop_gradient=False)
%backward_debug paddle.sqrt(x).backward()
%sot x + 1
%sot 1 / 0
"""
    done = python("-m", "IPython", "--quick", "--colors=nocolor", "-c", source)
    assert "SqrtGradNode" in done.stdout
    assert "1 graph (1 op)" in done.stdout
    assert "ZeroDivisionError" in done.stdout
    assert "run_line_magic" not in done.stdout
    assert done.returncode == 1


@pytest.mark.parametrize(
    ("name", "wrap", "tensor"),
    [
        pytest.param(
            "torch",
            "torch.compile(f, backend='eager')",
            "torch.zeros(2, requires_grad=True)",
            marks=pytest.mark.torch,
        ),
        pytest.param(
            "paddle",
            "paddle.jit.to_static(f, backend=None)",
            "paddle.to_tensor([0.0, 0.0], stop_gradient=False)",
            marks=pytest.mark.paddle,
        ),
    ],
)
def test_cell_that_imports_a_real_framework(python, name, wrap, tensor):
    cell = f"""%%sot -q -o trace
%%backward_debug -q -o report
early = {name!r} in sys.modules
import {name}
def f(x):
    return x * 2 + 1
x = {tensor}
{wrap}(x.detach())
x.sqrt().sum().backward()
"""
    source = f"""
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance(user_ns=globals())
        shell.run_cell("%load_ext sot_notebook")
        for _ in range(2):
            shell.run_cell({cell!r}).raise_error()
            line = report.findings[0].origin.lineno
            translated = any(not step.earlier for step in trace.steps)
            print(early, trace.producer, report.producer, translated, line)
    """
    done = python("cell.py", files={"cell.py": source})
    # As without the magic: to Dynamo a redefined function is new, and to Paddle it is the same.
    assert done.stdout.splitlines() == [
        f"False {name} {name} True 9",
        f"True {name} {name} {name == 'torch'} 9",
    ]
