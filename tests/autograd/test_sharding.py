"""DTensor and FSDP2, in a process group of one. test_jobs.py has two ranks."""

import gc
from importlib import import_module

import pytest

from tests.autograd.cells import Cell

pytestmark = pytest.mark.torch

SHARDED = """
    model = torch.nn.Sequential(nn.Linear(2, 4), nn.Tanh(), Middle(), nn.Linear(4, 1))
    for part in model[0], model[3], model:
        fully_shard(part, mesh=mesh)
    optimizer = torch.optim.Adam(model.parameters(), eps={eps})
    for step in range(3):
        model(torch.tensor([[1.0, 0.0]])).square().sum().backward()
        optimizer.step()  # <- step
        optimizer.zero_grad()
"""


@pytest.fixture(scope="module")
def distributed():
    group, tensor = import_module("torch.distributed"), import_module("torch.distributed.tensor")
    group.init_process_group("gloo", store=group.HashStore(), rank=0, world_size=1)
    names = {name: getattr(tensor, name) for name in ("Shard", "Replicate", "distribute_tensor")}
    names["fully_shard"] = import_module("torch.distributed.fsdp").fully_shard
    yield names | {"mesh": tensor.init_device_mesh("cpu", (1,))}
    group.destroy_process_group()


@pytest.fixture
def cell(distributed):
    def make(source):
        made = Cell("torch", source)
        made.names |= distributed
        return made

    return make


def sharded(middle="x", eps=1e-8):
    return f"""
    class Middle(nn.Module):
        def forward(self, x):
            return {middle}  # <- origin
    {SHARDED.format(eps=eps)}"""


@pytest.mark.parametrize(("start", "phase"), [(0.0, "derivative"), (-1.0, "forward")])
@pytest.mark.parametrize("then", ["sum()", "view(2, 2).t()[0].sum().full_tensor()"])
def test_a_bad_value_in_a_dtensor_is_traced_to_its_line(cell, start, phase, then):
    faulty = cell(f"""
        weight = torch.nn.Parameter(distribute_tensor(torch.full([4], {start}), mesh, [Shard(0)]))
        root = weight.sqrt()  # <- origin
        root.{then}.backward()
    """)
    report = faulty.diagnose()
    assert faulty.verdicts(report) == [("nonfinite", "origin", None)]
    assert (report.findings[0].phase, report.findings[0].reached) == (phase, ("weight.grad",))


def test_a_write_to_a_dtensor_is_named(cell):
    faulty = cell("""
        weight = torch.nn.Parameter(distribute_tensor(torch.ones(4), mesh, [Shard(0)]))
        growth = weight.exp()  # <- origin
        growth.add_(1)  # <- write
        growth.sum().backward()
    """)
    assert faulty.verdicts(faulty.diagnose()) == [("raises", "origin", "write")]


def test_healthy_sharded_training_is_quiet_named_and_unchanged(cell):
    def weights(run):
        return [it.full_tensor().tolist() for it in run.names["model"].parameters()]

    source = sharded() + "    model.double()"
    plain, observed = cell(source).run(), cell(source)
    report = observed.diagnose()
    assert (report.findings, report.notes, report.pass_count) == ((), (), 3)
    named = {it.name for it in report.passes[-1].parameters if it.gradient}
    assert named == {f"model[{n}].{name}" for n in (0, 3) for name in ("weight", "bias")}
    assert weights(observed) == weights(plain)


def test_a_sharded_model_can_be_converted_straight_after_the_run(cell):
    observed = cell(sharded())
    gc.disable()
    try:
        observed.diagnose()
        assert observed.names["model"].double()[0].weight.dtype == observed.module.float64
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("middle", "kind", "suffix"),
    [("x.detach()", "nograd", ""), ("(x - x.detach()).sqrt()", "nonfinite", ".grad")],
)
def test_a_fault_under_fsdp_names_the_parameters_that_the_optimizer_holds(
    cell, middle, kind, suffix
):
    faulty = cell(sharded(middle))
    report = faulty.diagnose()
    assert faulty.verdicts(report) == [(kind, "origin", None)]
    assert report.findings[0].reached == (f"model[0].bias{suffix}", f"model[0].weight{suffix}")


def test_gathering_a_bad_shard_is_not_the_write_that_spoiled_it(cell):
    faulty = cell(sharded(eps=0.0))
    report = faulty.diagnose()
    assert faulty.verdicts(report) == [("nonfinite", "step", None)]
    assert "model[0].weight held NaN" in report.findings[0].message
