"""Two real processes under DistributedDataParallel, of which one meets a bad sample late."""

import subprocess
import sys

import pytest

import sot_notebook

pytestmark = pytest.mark.torch

SCRIPT = """
import datetime, sys, torch, torch.distributed as dist

total = torch.zeros(())

def work(rank, store):
    timeout = datetime.timedelta(seconds=120)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for step in range(1, 31):
        x = (torch.rand(4, 2) + 1) * float((rank, step) != (1, 30))
        optimizer.zero_grad()
        loss = model(x.log()).mean()
        loss.backward()
        dist.all_reduce(total.copy_(loss.detach()))
        optimizer.step()
    del model  # If it outlives the group, its destructor may wait for ever for gloo's threads.
    dist.barrier()
    dist.destroy_process_group()

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1],), nprocs=2)
"""


def test_the_replay_of_one_rank_enters_no_collective(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "sot_notebook", "run", "-q", "train.py", tmp_path / "store"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=200)
    job = sot_notebook.load(tmp_path / "train.sot")
    assert job.first_bad == (1,)
    (finding,) = job.ranks[1].findings
    assert (finding.pass_number, finding.origin.line) == (30, "loss = model(x.log()).mean()")
    assert not [note for note in job.ranks[1].report.notes if "cannot be replayed" in note]
    assert "another process" in job.ranks[0].report.notes[0]
