"""How fast the views open and respond on large runs, beside a run of the usual size.

    python -m benchmarks.views

The runs are real. Times are taken in Chromium, on the HTML export, up to the frame that shows the
result. Opening counts from the start of navigation, so it includes loading the script.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from playwright.sync_api import Browser, Page

import sot_notebook
import sot_notebook.engine as paddle
from benchmarks.scaling import report_of
from sot_notebook.results import Report, Trace
from tests.browser.lab import chromium
from tests.views.runs import Net

REPEATS = 5

# Resolves with the time since `start` once `selector` matches and the page has been laid out.
_SHOWN = """
const shown = (selector, start) => new Promise((resolve) => {
    const look = () => {
        if (!document.querySelector(selector)) return requestAnimationFrame(look);
        setTimeout(() => resolve(performance.now() - start));
    };
    requestAnimationFrame(look);
});
window.opened = shown(".sot-tabs", 0).then(() => {
    document.querySelectorAll("[role=tab]")[1].click();
    return shown(".sot-row, .sot-vertex", 0);
});
window.timed = (action) => {
    const start = performance.now();
    action();
    return shown(".sot", start);
};
"""
_STEP = """() => document.querySelector(".sot-stepper").dispatchEvent(
    new KeyboardEvent("keydown", {key: "ArrowRight"}))"""
_JUMP = """() => {
    const slider = document.querySelector("[type=range]");
    slider.value = (slider.valueAsNumber + 7919) % slider.max;
    slider.dispatchEvent(new Event("input"));
}"""
_UNFOLD = """() => [...document.querySelectorAll(".sot-fold")].at(-1).click()"""
_SELECT = (
    """() => document.querySelector(".sot-vertex:not(.sot-fold, [aria-pressed=true])").click()"""
)


def trace_of(steps: int) -> Trace:
    with sot_notebook.record(max_steps=steps) as trace:
        for width in range(1, 2 + steps // 1000):
            paddle.jit.to_static(Net(40))(paddle.ones([width, 2]))
    return trace


def measure(browser: Browser, name: str, run: Trace | Report, actions: dict[str, str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.html")
        _row(name, "write the page", _repeat(lambda: _timed(lambda: run.to_html(path))))
        print(f"{name:14} the page is {path.stat().st_size:,} bytes")
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.add_init_script(_SHOWN)
        _row(name, "open", _repeat(lambda: _open(page, path)))
        for action, script in actions.items():
            _row(name, action, [page.evaluate(f"timed({script})") for _ in range(8 * REPEATS)])
        page.close()


def _open(page: Page, path: Path) -> float:
    page.goto(path.as_uri())
    return float(page.evaluate("opened"))


def _timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return 1000 * (time.perf_counter() - start)


def _repeat(take: Callable[[], float]) -> list[float]:
    return [take() for _ in range(REPEATS)]


def _row(run: str, action: str, times: list[float]) -> None:
    print(f"{run:14} {action:16} {statistics.median(times):9.0f} {max(times):9.0f}")


def main() -> None:
    print(f"{'run':14} {'action':16} {'median ms':>9} {'worst ms':>9}")
    with chromium() as browser:
        for steps in (200, 20_000):
            trace = trace_of(steps)
            measure(browser, f"{len(trace.steps):,} steps", trace, {"step": _STEP, "jump": _JUMP})
        for nodes in (500, 5_000):
            report = report_of(nodes)
            actions = {"unfold a layer": _UNFOLD, "select a node": _SELECT}
            measure(browser, f"{len(report.passes[-1].nodes):,} nodes", report, actions)


if __name__ == "__main__":
    main()
