"""`ranks-differ`: with two real processes, and with each producer's ranks run one by one."""

import os
import socket
import subprocess
import sys

import pytest

import sot_notebook
from sot_notebook.diagnosis.diagnoser import Diagnoser
from sot_notebook.producers.table import PRODUCERS
from sot_notebook.trace.drift import drift
from tests.autograd.cells import PRODUCER_PARAMS, Cell

SCRIPT = """\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(dist.get_rank())
for step in range(1, 9):
    (model if step < 4 else model.module)(torch.randn(4, 2)).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
"""
LOOP = """
x, model = paddle.randn([8, 2]), nn.Linear(2, 1)
optimizer = paddle.optimizer.SGD(0.01, parameters=model.parameters())
{before}
for step in range(1, {steps}):
    model(x * ({scale})).square().mean().backward()
    optimizer.step()
    optimizer.clear_grad()
    {after}
"""
NUDGE = "model.bias.set_value(paddle.ones([1]) * rank)"
RESET = (
    "if step % 3 == 0:\n        model.weight.set_value(paddle.ones(model.weight.shape))\n"
    "        model.bias.set_value(paddle.ones([1]))"
)
VARIANTS = {
    "own data": ({"scale": "1 + rank"}, "in step 1,"),
    "one rank writes": ({"after": f"if step == 5:\n        {NUDGE}"}, "in step 5."),
    "late": ({"scale": "1 + rank * (step > 50)", "steps": 103}, "in steps 20 to 100,"),
    "in step": ({}, None),
    "shards": ({"before": NUDGE, "scale": "1 + rank"}, None),
    "averaged now and then": ({"scale": "1 + rank", "after": RESET}, None),
}


@pytest.mark.parametrize("producer", PRODUCER_PARAMS)
@pytest.mark.parametrize("variant", VARIANTS)
def test_only_replicas_that_part_for_good_are_reported(producer, variant):
    changes, when = VARIANTS[variant]
    source = LOOP.format(**{"before": "", "after": "", "scale": 1, "steps": 9, **changes})
    recorded = {}
    for rank in (0, 1):
        diagnoser = Diagnoser(producer, is_rank=True)
        cell = Cell(producer, f"rank = {rank}{source}")
        assert cell.run(PRODUCERS[producer].training(diagnoser)).error is None
        recorded[rank] = diagnoser.finish().replicas
    warning = drift(recorded)
    if when is None:
        assert warning is None and len(recorded[0].checksums) == 8
    else:
        assert when in warning.message and warning.origin.line == "optimizer.step()"


@pytest.mark.torch
def test_a_forward_pass_that_goes_round_the_wrapper_makes_two_processes_drift(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port} "
        "-m sot_notebook run -o job train.py"
    )
    done = subprocess.run(
        [sys.executable, "-m", *command.split()],
        cwd=tmp_path,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    job = sot_notebook.load(tmp_path / "job")
    assert repr(job).startswith("The parameters of 2 recorded ranks drift apart")
    for rank in job.ranks.values():
        (warning,) = rank.report.warnings
        assert (warning.kind, warning.pass_number) == ("ranks-differ", 4)
        assert warning.origin.line == "optimizer.step()"
        assert set(warning.reached) == {"model.module.weight", "model.module.bias"}
