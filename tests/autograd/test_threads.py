"""PyTorch's passes in threads that the observed code starts, or gives work to."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

import sot_notebook
from tests.autograd.cells import Cell

pytestmark = pytest.mark.torch

TRAIN = """
    import threading

    weight = torch.zeros(2, requires_grad=True)

    def train():
        size = weight.sqrt()  # <- origin
        size.sum().backward()

    def in_thread(function):
        thread = threading.Thread(target=function)
        thread.start()
        thread.join()
"""


def modes():
    return import_module("torch.overrides")._get_current_function_mode_stack()


@pytest.mark.parametrize(
    "start",
    ["in_thread(train)", "in_thread(lambda: in_thread(train))", "pool.submit(train).result()"],
)
def test_a_pass_in_another_thread_gets_its_verdict(start):
    cell = Cell("torch", f"{TRAIN}\n    {start}")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # Its thread is older than the run.
        cell.names["pool"] = pool
        report = cell.diagnose()
    assert (cell.verdicts(report), report.notes) == ([("nonfinite", "origin", None)], ())
    assert report.findings[0].reached == ("weight.grad",)


def test_a_block_that_starts_a_thread_claims_no_gap():
    torch = import_module("torch")
    with sot_notebook.backward_debug(on="torch") as report:
        thread = threading.Thread(target=torch.ones(2, requires_grad=True).sum().backward)
        thread.start()
        thread.join()
    assert (report.pass_count, report.notes, report.has_gaps) == (1, (), False)


def test_a_pool_that_outlives_the_run_keeps_nothing_of_it():
    with ThreadPoolExecutor(1) as pool:
        with sot_notebook.backward_debug(on="torch"):
            assert len(pool.submit(modes).result()) == 1
        assert pool.submit(modes).result() == []


def test_a_thread_that_was_running_already_is_left_alone():
    cell, go = Cell("torch", f"{TRAIN}\n    train()"), threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and cell.run())
    thread.start()
    with sot_notebook.backward_debug(on="torch") as report:
        go.set()
        thread.join()
    assert (cell.error, report.passes) == (None, ())


def test_passes_that_overlap_and_share_a_parameter_are_kept_apart():
    cell = Cell(
        "torch",
        """
        import threading

        weight, meeting = torch.zeros(2, requires_grad=True), threading.Barrier(2, timeout=60)

        def meet(gradient):
            meeting.wait()

        def train(shift):
            with torch.set_grad_enabled(shift == 0):
                meeting.wait()
                hidden = weight + shift
                meeting.wait()
            hidden = weight + shift if shift else hidden
            hidden.register_hook(meet)
            hidden.sqrt().sum().backward()  # <- origin

        threads = [threading.Thread(target=train, args=[shift]) for shift in (0, 1)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        """,
    )
    report = cell.diagnose()
    assert cell.verdicts(report) == [("nonfinite", "origin", None)]
    assert (report.pass_count, report.notes) == (2, ())
