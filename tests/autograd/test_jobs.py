"""A real two-process job, on the loopback interface."""

import os
import socket
import subprocess
import sys

import pytest

import sot_notebook

SCRIPT = """\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    variance = torch.full([4, 2], -1.0 if (dist.get_rank(), step) == (1, 1) else 1.0)
    spread = variance.sqrt()
    model(spread).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
"""


@pytest.mark.torch
def test_a_nan_on_one_rank_is_traced_to_that_rank_and_line(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = (
        f"torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            *launcher.split(),
            "-m",
            "sot_notebook",
            "run",
            "-o",
            "job",
            "train.py",
        ],
        cwd=tmp_path,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    job = sot_notebook.load(tmp_path / "job")
    assert job.first_bad == (1,)
    finding = job.ranks[1].findings[0]
    assert (finding.origin.line, finding.pass_number) == ("spread = variance.sqrt()", 2)
    # The all-reduce spoils the other rank's weights, one step later.
    assert job.ranks[0].findings[0].pass_number == 3


SPAWNING = """\
import sys, time
import torch, torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh

def sharded(rank, meeting):
    dist.init_process_group("gloo", init_method=meeting, rank=rank, world_size=2)
    model = fully_shard(torch.nn.Linear(2, 3), mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(2):
        scale = 0.0 if (rank, step) == (1, 1) else 1.0
        size = (model(torch.ones(4, 2)).square() * scale).sqrt()
        size.mean().backward()
        optimizer.step()
    dist.destroy_process_group()

def failing(rank, ready):
    torch.ones(2, requires_grad=True).sum().backward()
    ready.wait()
    if rank == 1:
        raise KeyError("lost")
    time.sleep(200)

if __name__ == "__main__":
    torch.multiprocessing.spawn(sharded, args=(sys.argv[1],), nprocs=2)
    ready = torch.multiprocessing.get_context("fork").Barrier(2)
    torch.multiprocessing.start_processes(failing, (ready,), 2, start_method="fork")
"""


@pytest.mark.torch
def test_the_workers_that_a_script_starts_are_its_ranks(tmp_path):
    (tmp_path / "train.py").write_text(SPAWNING)
    command = ["-m", "sot_notebook", "run", "-o", "job", "train.py", (tmp_path / "met").as_uri()]
    done = subprocess.run(
        [sys.executable, *command],
        cwd=tmp_path,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 1 and "KeyError: 'lost'" in done.stderr, done.stderr
    assert "python -m sot_notebook show job" in " ".join(done.stderr.split())

    first = sot_notebook.load(tmp_path / "job")
    (finding,) = first.ranks[1].findings
    assert (first.first_bad, finding.pass_number) == ((1,), 2)
    assert finding.stack == (finding.origin,) and finding.origin.line.startswith("size = ")
    assert finding.reached == ("model.bias.grad", "model.weight.grad")

    second = sot_notebook.load(tmp_path / "job" / "spawn2")
    assert (second.first_bad, second.ranks[0].pass_count) == ((1,), 1)
    assert "rank 0: stopped from outside" in repr(second)
    assert sot_notebook.load(tmp_path / "job" / "parent.json").report.has_gaps
