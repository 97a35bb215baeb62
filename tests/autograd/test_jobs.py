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
