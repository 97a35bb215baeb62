"""Methods that a program patches onto Tensor, or hides with an attribute of one tensor."""

from unittest import mock


def counting(counts, original):
    def method(self, *args):
        counts["calls"] += 1
        return original(self, *args)

    return method


def counts_with_patch(fw, jit, name, use):
    """Calls `use` before, under and after a patch that counts."""
    counts = {"calls": 0}

    @jit
    def run(x):
        counts["calls"] = 0
        return use(x), counts["calls"]

    x = fw.to_tensor([1.0, 3.0])
    results = [run(x), run(x)]
    with mock.patch.object(fw.Tensor, name, counting(counts, getattr(fw.Tensor, name))):
        results += run(x), run(x)
    return [*results, run(x)]


def case_whole_patched_methods_and_operators(fw, jit):
    uses = {
        "sum": lambda x: x.sum(),
        "__add__": lambda x: x + x,
        "__rmul__": lambda x: 2 * x,
        "__gt__": lambda x: x > 2,
        "__neg__": lambda x: -x,
        "__len__": lambda x: x * len(x),
        "__getitem__": lambda x: x[0],
    }
    return [counts_with_patch(fw, jit, name, use) for name, use in uses.items()]


def case_patched_operator_inside_a_composite_op(fw, jit):
    return counts_with_patch(fw, jit, "__sub__", lambda x: fw.nn.functional.mse_loss(x, x * 2))


def case_whole_patched_property(fw, jit):
    run, x = jit(lambda x: x.T + 1), fw.to_tensor([1.0, 3.0])
    before = run(x), run(x)
    with mock.patch.object(fw.Tensor, "T", property(lambda self: self * 7)):
        return before, run(x)


def case_attribute_that_shadows_a_method(fw, jit):
    @jit
    def run(q):
        return q * (q.scale if isinstance(q.scale, float) else 2.0)

    @jit
    def after_a_write(q):
        return q * callable(q.add_(q).scale)

    results = []
    for function in (run, after_a_write):
        plain, shadowed = fw.to_tensor([1.0]), fw.to_tensor([1.0])
        shadowed.scale = 3.0
        results += [function(each) for each in (plain, plain, shadowed)]
    return results
