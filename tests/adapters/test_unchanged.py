"""Recording changes no result, gradient, print or compile count."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path


def run_programs(name, recorder, folder):
    output = folder / f"{recorder}.json"
    subprocess.run(
        [sys.executable, "-m", "tests.adapters.run_programs", name, recorder, output],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"MIN_GRAPH_SIZE": "0", "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"},
        check=True,
        timeout=900,
    )
    return json.loads(output.read_text())


def test_the_sample_programs_behave_the_same_when_recorded(fw, tmp_path):
    with ThreadPoolExecutor() as pool:
        off, on = pool.map(partial(run_programs, fw.name, folder=tmp_path), ("off", "on"))
    assert {name: it["behaviour"] for name, it in on.items()} == {
        name: it["behaviour"] for name, it in off.items()
    }
    assert {name: it["faults"] for name, it in on.items() if it["faults"]} == {}
    # The comparison means something only if most programs compile and differentiate.
    assert sum(it["graphs"] > 0 for it in on.values()) > len(on) / 2
    assert sum(bool(it["behaviour"].get("gradients")) for it in on.values()) > len(on) / 2
