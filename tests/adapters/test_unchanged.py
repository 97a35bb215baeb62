"""Recording changes no result, gradient, print or compile count of the sample programs."""

import contextlib
import gc
import io
import re
import runpy
from pathlib import Path

import pytest

from tests.adapters.frameworks import faults

PROGRAMS = Path(__file__).parents[1] / "cases" / "translator"


class Shim:
    """The `fw` that the programs take. Its float tensors lead back to leaves with gradients."""

    def __init__(self, framework):
        self.module, self.tensor = framework.module, framework.tensor
        self.matmul, self.no_grad = self.module.matmul, self.module.no_grad
        self.ones, self.zeros = self.module.ones, self.module.zeros
        self.leaves = []

    def to_tensor(self, values):
        leaf = self.tensor(values)
        if not leaf.is_floating_point():
            return leaf
        if self.module.__name__ == "torch":
            leaf.requires_grad = True
        else:
            leaf.stop_gradient = False
        self.leaves.append(leaf)
        return leaf * 1

    def plain(self, value, tensors):
        if isinstance(value, self.module.Tensor):
            tensors.append(value)
            return f"{value.dtype} {value.tolist()}"
        if isinstance(value, dict):
            return self.plain(list(value.items()), tensors)
        if isinstance(value, list | tuple):
            return [self.plain(item, tensors) for item in value]
        # Paddle gives the code that it generates a random name.
        return re.sub(r"(#\w+)_[0-9a-f]{5}", r"\1", repr(value))

    def has_graph(self, tensor):
        return tensor.requires_grad if self.module.__name__ == "torch" else not tensor.stop_gradient

    def gradients(self, tensors):
        total = sum(tensor.sum() for tensor in tensors if self.has_graph(tensor))
        if isinstance(total, self.module.Tensor):
            total.backward()
        return [str(leaf.grad.tolist()) for leaf in self.leaves if leaf.grad is not None]


def compile_counts(framework):
    """Translations, and graphs or cache entries, by the framework's own counters."""
    if framework.name == "torch":
        counters = framework.module._dynamo.utils.counters
        counts = [counters["frames"]["total"], counters["stats"]["unique_graphs"]]
        counters.clear()
        return counts
    from sot_notebook.producers.paddle.versions import cache_entries

    executor = framework.module.jit.sot.opcode_translator.executor
    cache = executor.executor_cache.OpcodeExecutorCache()
    return [cache.translate_count, sum(len(cache_entries(cache, it)) for it in cache.cache)]


def observe(framework, program, recorded):
    framework.adapter.forget()
    gc.freeze()
    shim, seen, tensors = Shim(framework), {}, []
    recording = framework.recording() if recorded else contextlib.nullcontext()
    with contextlib.redirect_stdout(io.StringIO()) as printed, recording as finish:
        try:
            seen["result"] = shim.plain(program(shim, framework.jit), tensors)
            seen["gradients"] = shim.gradients(tensors)
        except Exception as error:
            seen["error"] = type(error).__name__
    seen |= {"printed": printed.getvalue(), "compiles": compile_counts(framework)}
    if not recorded:
        return {"behaviour": seen}
    trace = finish()
    return {"behaviour": seen, "faults": faults(trace), "graphs": len(trace.graphs)}


def run_programs(framework, recorded):
    return {
        f"{path.stem}.{key}": observe(framework, program, recorded)
        for path in sorted(PROGRAMS.glob("*.py"))
        for key, program in runpy.run_path(str(path)).items()
        if key.startswith("case_")
    }


# Dynamo counts the frames that show a warning, and PyTorch gives some only once in a process.
@pytest.mark.filterwarnings("ignore")
def test_the_sample_programs_behave_the_same_when_recorded(fw):
    compile_counts(fw)  # Reading Dynamo's counters clears them.
    off, on = run_programs(fw, recorded=False), run_programs(fw, recorded=True)
    assert {name: it["behaviour"] for name, it in on.items()} == {
        name: it["behaviour"] for name, it in off.items()
    }
    assert {name: it["faults"] for name, it in on.items() if it["faults"]} == {}
    # The comparison means something only if many programs compile and differentiate.
    assert sum(it["graphs"] > 0 for it in on.values()) > 50
    assert sum(bool(it["behaviour"].get("gradients")) for it in on.values()) > len(on) / 2
