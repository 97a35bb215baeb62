"""Take the manual's screenshots in a real JupyterLab.

python -m scripts.screenshots
"""

import tempfile
from pathlib import Path

from tests.browser.lab import Lab, chromium, jupyterlab

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"

SETUP = """
%load_ext sot_notebook
import sot_notebook.engine as paddle

paddle.seed(0)
x = paddle.randn([8, 4])
encoder = paddle.nn.Linear(4, 3)
"""
TRANSLATED = """
%%sot
@paddle.jit.to_static
def gate(x, mode):
    h = paddle.tanh(encoder(x))
    try:
        scale = {"train": 0.5}[mode]
    except LookupError:
        scale = 1.0
    return h * scale if h.sum() > 0 else h

outputs = [gate(x, mode) for mode in ("train", "train", "eval")]
"""
DIAGNOSED = """
%%backward_debug
def distances(points):
    squared = ((points[:, None] - points[None]) ** 2).sum(-1)
    return paddle.sqrt(squared)

loss = distances(encoder(x)).mean()
loss.backward()
"""
FINGERPRINTED = """
import sot_notebook

def old(h):
    scores = h @ h.T / 3
    return paddle.nn.functional.softmax(scores, -1) @ h

def new(h):
    scores = (h / 3) @ h.T
    return paddle.nn.functional.softmax(scores, 0) @ h

def train(attend):
    paddle.seed(0)
    model = paddle.nn.Sequential(*(paddle.nn.Linear(4, 4) for _ in range(3)))
    optimizer = paddle.optimizer.Adam(0.01, parameters=model.parameters())
    for _ in range(2):
        attend(model(x).tanh()).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

with sot_notebook.fingerprint() as before:
    train(old)
with sot_notebook.fingerprint() as after:
    train(new)
"""


def stepper(lab: Lab) -> None:
    cell = lab.run(TRANSLATED)
    cell.locator(".sot-verdict", has_text="KeyError").get_by_role("button", name="Step").click()
    for _ in range(3):
        cell.get_by_role("button", name="Forward").click()
    take(lab, "stepper.png")


def backward(lab: Lab) -> None:
    lab.run(DIAGNOSED).get_by_role("button", name="Node").click()
    take(lab, "backward.png")


def compared(lab: Lab) -> None:
    lab.run(FINGERPRINTED)
    lab.run("sot_notebook.compare(before, after)").get_by_role("button", name="Compare").click()
    take(lab, "compare.png")


def take(lab: Lab, name: str) -> None:
    lab.on_panel("content.activeCell.node.scrollIntoView({block: 'start'})")
    lab.on_panel("context.save()")
    lab.page.evaluate("document.activeElement.blur()")
    lab.page.mouse.move(0, 0)
    lab.idle()
    lab.page.screenshot(path=IMAGES / name)


def main() -> None:
    viewport = {"width": 1440, "height": 970}
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium() as browser,
        jupyterlab(browser, Path(folder), viewport=viewport) as lab,
    ):
        lab.create("model.ipynb")
        lab.page.evaluate("jupyterapp.shell.collapseLeft()")
        lab.command("sot-notebook:show-runs")
        lab.page.evaluate("jupyterapp.shell._hsplitPanel.setRelativeSizes([0, 0.76, 0.24])")
        lab.run(SETUP)
        stepper(lab)
        lab.command("apputils:change-theme", theme="JupyterLab Dark")
        lab.page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
        lab.started()
        backward(lab)
        lab.command("apputils:change-theme", theme="JupyterLab Light")
        lab.page.wait_for_selector("body[data-jp-theme-light=true]", state="attached")
        lab.started()
        compared(lab)


if __name__ == "__main__":
    main()
