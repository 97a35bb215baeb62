"""Times the timeline of a long run of a deep model: building, packing and drawing it.

python -m benchmarks.timeline [--steps N] [--layers N]

The passes are made-up figures given straight to the checks, since training would take hours.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import sot_notebook.engine as paddle
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.diagnosis.events import PassMeasured
from sot_notebook.diagnosis.timeline import TimelineRecorder
from sot_notebook.producers.engine.reader import EngineReader
from sot_notebook.widgets.html import to_html
from sot_notebook.widgets.parcel import pack
from tests.browser.lab import chromium

DRAWN = "document.querySelector('canvas')?.getContext('2d').getImageData(0, 0, 1, 1).data[3]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--layers", type=int, default=500)
    options = parser.parse_args()
    model = paddle.nn.LayerList(paddle.nn.Linear(1, 1) for _ in range(options.layers))
    diagnoser = Diagnoser("engine")
    monitor = diagnoser.monitor(EngineReader())
    nodes = monitor.nodes(layer.weight for layer in reversed(model))
    monitor.names.find(nodes)
    recorder = next(it for it in monitor.checks if isinstance(it, TimelineRecorder))
    random = np.random.default_rng(0)
    norms = [
        dict(zip(nodes, random.lognormal(size=len(nodes)).tolist(), strict=True))
        for _ in range(997)
    ]
    for step in range(1, options.steps + 1):
        recorder.pass_measured(
            PassMeasured(step, [], random.random(), norms[step % 997], False, None)
        )
    start = time.process_time()
    run = diagnoser.finish()
    size = len(pack(run)["data"])
    print(f"{len(run.timeline.steps):,} entries, {len(run.timeline.layers)} layers")
    print(f"report and parcel: {time.process_time() - start:.2f} s of CPU, {size / 1000:.0f} kB")
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        to_html(run, path := Path(folder) / "run.html")
        page = browser.new_page()
        page.goto(path.as_uri())
        page.get_by_role("tab", name="Timeline").wait_for()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def seconds() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(it["value"] for it in metrics if it["name"] == "TaskDuration")

        start = seconds()
        page.get_by_role("tab", name="Timeline").click()
        page.wait_for_function(DRAWN)
        opened = seconds()
        for _ in range(20):
            page.get_by_role("slider").press("ArrowLeft")
        print(
            f"view: {opened - start:.2f} s of CPU to open, {(seconds() - opened) * 50:.0f} ms a key"
        )


if __name__ == "__main__":
    main()
