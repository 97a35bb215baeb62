"""Asks each of the six questions about a small faulty program, and prints the real answers.

The programs run on the built-in engine, as cells of a plain IPython shell.
"""

import sys
import textwrap

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

SET_UP = """
%load_ext sot_notebook
import sot_notebook
import sot_notebook.engine as paddle
from sot_notebook.engine import nn

paddle.seed(0)
x, y = paddle.rand([64, 4]) + 1, paddle.rand([64, 1])
"""

QUESTIONS = {
    "Did my function compile, and if not, why not?": """
@paddle.jit.to_static
def limited(h):
    if h.max() > 100:
        h = h / 100
    return h.tanh()

%sot h = limited(x)
""",
    "Why does it keep recompiling, and what does that cost?": """
@paddle.jit.to_static
def average(history):
    return paddle.stack(history).mean(0)

%sot -o trace for length in (1, 2, 3, 4): average([x] * length)
print(f"The recompiles took {sum(each.seconds for each in trace.recompiles):.3f} s.")
""",
    "What happened to this exception while the function was translated?": """
@paddle.jit.to_static
def scaled(h, settings):
    try:
        return h * settings["scale"]
    except KeyError:
        return h * 0.5

%sot h = scaled(x, {"shift": 2.0})
""",
    "Which line, and which sample, is behind this NaN?": """
%%backward_debug
amounts = x.clone()
amounts[37, 2] = -1
model = nn.Linear(4, 1)
for inputs, target in paddle.io.DataLoader(
    paddle.io.TensorDataset([amounts, y]), batch_size=16, shuffle=True
):
    nn.functional.mse_loss(model(inputs.log()), target).backward()
""",
    "Nothing fails, so why does my model not learn?": """
%%backward_debug
model = nn.Linear(4, 1)
optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())
for step in range(10):
    nn.functional.mse_loss(model(x), y).backward()
    optimizer.clear_grad()
    optimizer.step()
""",
    "Where do two runs part?": """
with sot_notebook.fingerprint() as before:
    nn.functional.softmax(x @ x.T / 2, axis=-1) @ x
with sot_notebook.fingerprint() as after:
    nn.functional.softmax((x / 2) @ x.T, axis=0) @ x
comparison = sot_notebook.compare(before, after)
""",
}

WAY_IN = "`make lab` opens a tour in JupyterLab, where tabs show what is behind each verdict."


def run(shell: InteractiveShell, cell: str) -> None:
    """Print a cell as a terminal would show it, and run it. An error in it ends the demo."""
    source, prompt = cell.strip(), f"In [{shell.execution_count}]: "
    print(f"{prompt}{textwrap.indent(source, ' ' * len(prompt)).lstrip()}\n")
    if not shell.run_cell(source, store_history=True).success:
        sys.exit("The demo's cell failed.")


def main() -> None:
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    run(shell, SET_UP)
    for number, (question, cell) in enumerate(QUESTIONS.items(), 1):
        heading = f"{number}. {question}"
        print(f"\n{heading}\n{'-' * len(heading)}")
        run(shell, cell)
    print(f"\n{WAY_IN}")


if __name__ == "__main__":
    main()
