"""What `fingerprint()` adds to a training step, how large its file is, and how `compare()` scales.

    python -m benchmarks.fingerprint [engine] [paddle] [torch] [--rounds N]

Each round times a few steps in each way in turn, in CPU seconds of this process. A figure is the
median over rounds of the ratio to that round's plain steps. Set OMP_NUM_THREADS=1 for steady ones.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import sot_notebook
import sot_notebook.engine as paddle
from benchmarks import models
from benchmarks.frameworks import FRAMEWORKS
from benchmarks.step_cost import frameworks_and_rounds, seconds, slowdowns

MODELS = {"MLP": (models.mlp, 15), "transformer": (models.transformer, 3)}
"""Each with the number of steps that are timed together."""
OP_COUNTS = 5_000, 50_000


def debug_mode() -> contextlib.AbstractContextManager[object]:
    """PyTorch's own way to hash each op's result. It keeps no figure of how far two are apart."""
    from torch.utils._debug_mode import DebugMode

    both = contextlib.ExitStack()
    both.enter_context(DebugMode())
    both.enter_context(DebugMode.log_tensor_hashes())
    return both


@contextlib.contextmanager
def md5_log(api: Any) -> Any:
    """Paddle's own way, over the raw bytes, which is its fastest."""
    flags = "FLAGS_tensor_md5_checksum_output_path", "FLAGS_tensor_md5_checksum_use_binary_format"
    with tempfile.TemporaryDirectory() as folder:
        api.set_flags(dict(zip(flags, (f"{folder}/md5", True), strict=True)))
        yield
        api.set_flags(dict(zip(flags, ("", False), strict=True)))
        api.set_flags({"FLAGS_enable_unique_name": False})


def cost(name: Any, rounds: int) -> None:
    fw = FRAMEWORKS[name]()
    taking = partial(sot_notebook.fingerprint, on=name)
    peer = debug_mode if name == "torch" else partial(md5_log, fw.api)
    ways = [partial(taking, steps=100), partial(taking, steps=0)]
    for title, (model, steps) in MODELS.items():
        step = model(fw)
        plain, ratios = slowdowns(step, ways, steps, rounds)
        # Paddle's log is so slow that one round of it is enough.
        ratios.append(seconds(step, peer, steps) / plain)
        cells = " | ".join(f"{ratio:.2f}x" for ratio in ratios)
        size = saved_size(step, name)
        print(f"| {name}, {title} | {plain * 1e3:.1f} ms | {cells} | {size / 1e3:.0f} kB |")


def saved_size(step: Callable[[], object], name: Any) -> int:
    with sot_notebook.fingerprint(on=name) as result:
        step()
    with tempfile.TemporaryDirectory() as folder:
        result.save(path := Path(folder, "step.json"))
        return path.stat().st_size


def recurrence(ops: int, is_respelled: bool) -> sot_notebook.Fingerprint:
    """A recurrent net of so many ops, all of one size, which is the hardest to pair."""
    paddle.seed(0)
    cell, state = paddle.nn.Linear(16, 16), paddle.zeros([4, 16])
    inputs = [paddle.randn([4, 16]) for _ in range(ops // 5)]
    with sot_notebook.fingerprint(on="engine") as result:
        for x in inputs:
            mixed = (cell(state) + x) / 3 if is_respelled else cell(state) * (1 / 3) + x / 3
            state = mixed.tanh()
        state.sum().backward()
    return result


def pairing() -> None:
    print("\n| Ops, each with a gradient | The same code | Respelled |\n|---|---|---|")
    for ops in OP_COUNTS:
        first, cells = recurrence(ops, True), []
        for second in (first, recurrence(ops, False)):
            start = time.process_time()
            with contextlib.redirect_stdout(io.StringIO()):
                comparison = sot_notebook.compare(first, second)
            cells.append(f"{time.process_time() - start:.1f} s")
            if comparison.verdict != "agree":
                raise SystemExit(f"The runs should agree:\n{comparison}")
        print(f"| {ops:,} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    names, rounds = frameworks_and_rounds(__doc__)
    print(
        "| | Plain | A step in full | A later step | Its own hashes | A step, saved |\n"
        + "|---" * 6
        + "|"
    )
    for name in names:
        cost(name, rounds)
    pairing()


if __name__ == "__main__":
    main()
