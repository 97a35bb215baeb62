"""Take the manual's screenshots in a real JupyterLab. It needs Chromium and PyTorch.

python -m scripts.screenshots
"""

import tempfile
from pathlib import Path

from tests.browser.lab import Lab, chromium, jupyterlab

IMAGES = Path(__file__).resolve().parent.parent / "docs" / "images"
WIDTH = 1440

SETUP = """
%load_ext sot_notebook
import sot_notebook
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

torch.manual_seed(0)
x = torch.randn(8, 4)
readings = torch.randn(512, 4)
distances = readings.norm(dim=1) + 1
readings[137] = 0
loader = DataLoader(TensorDataset(readings, distances), batch_size=32, shuffle=True)
encoder = nn.Linear(4, 16, bias=False)
optimizer = torch.optim.SGD(encoder.parameters(), lr=0.1)
"""
DIAGNOSED = """
%%backward_debug
for batch, distance in loader:
    length = encoder(batch).square().sum(-1).sqrt()
    optimizer.zero_grad()
    nn.functional.mse_loss(length, distance).backward()
    optimizer.step()
"""
DIVERGING = """
%%backward_debug
net = nn.Sequential(*(nn.Linear(4, 4) for _ in range(6)))
optimizer = torch.optim.SGD(net.parameters(), lr=0.05)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=1.05)
for step in range(100):
    loss = nn.functional.mse_loss(net(x), x)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    schedule.step()
    if loss > 1000:
        break
"""
TRANSLATED = """
%%sot
@torch.compile(backend="eager")
def gate(x, mode):
    h = torch.tanh(x)
    try:
        scale = {"train": 0.5}[mode]
    except LookupError:
        scale = 1.0
    return h * scale if h.sum() > 0 else h

outputs = [gate(x, mode) for mode in ("train", "train", "eval")]
"""
FINGERPRINTED = """
def old(h):
    scores = h @ h.T / 3
    return scores.softmax(-1) @ h

def new(h):
    scores = (h / 3) @ h.T
    return scores.softmax(0) @ h

def train(attend):
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(3)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(2):
        attend(model(x).tanh()).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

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
    take(lab, "stepper.png", height=970)


def backward(lab: Lab) -> None:
    lab.run(DIAGNOSED).get_by_role("button", name="Node").click()
    take(lab, "backward.png", height=780)


def timeline(lab: Lab) -> None:
    lab.run(DIVERGING).get_by_role("tab", name="Timeline").click()
    take(lab, "timeline.png", height=820)


def compared(lab: Lab) -> None:
    lab.run(FINGERPRINTED)
    lab.run("sot_notebook.compare(before, after)").get_by_role("button", name="Compare").click()
    take(lab, "compare.png", height=730)


def take(lab: Lab, name: str, height: int) -> None:
    lab.page.set_viewport_size({"width": WIDTH, "height": height})
    lab.on_panel("content.activeCell.node.scrollIntoView({block: 'start'})")
    lab.on_panel("context.save()")
    lab.page.evaluate("document.activeElement.blur()")
    lab.page.mouse.move(0, 0)
    lab.idle()
    lab.page.screenshot(path=IMAGES / name)


def main() -> None:
    viewport = {"width": WIDTH, "height": 970}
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
        backward(lab)
        timeline(lab)
        compared(lab)
        lab.command("apputils:change-theme", theme="JupyterLab Dark")
        lab.page.wait_for_selector("body[data-jp-theme-light=false]", state="attached")
        lab.started()
        stepper(lab)


if __name__ == "__main__":
    main()
