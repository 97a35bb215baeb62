"""The engine shows Paddle's names and no others, and says so when it lacks one."""

from importlib import import_module

import pytest

import sot_notebook
import sot_notebook.engine as paddle

MODULES = """
    amp amp.debugging autograd device io linalg metric nn nn.functional nn.initializer nn.utils
    optimizer optimizer.lr regularizer static
"""
each_module = pytest.mark.parametrize("path", ["", *(f".{name}" for name in MODULES.split())])


@each_module
def test_a_module_lists_its_public_names_and_no_helper(path):
    module = import_module(paddle.__name__ + path)
    assert dir(module) == sorted(module.__all__)
    assert all(hasattr(module, name) for name in module.__all__)


@pytest.mark.paddle
@each_module
def test_every_public_name_is_paddles(path):
    ours, theirs = import_module(paddle.__name__ + path), import_module(f"paddle{path}")
    assert [name for name in ours.__all__ if not hasattr(theirs, name)] == []


@each_module
def test_a_missing_name_points_to_real_paddle(path):
    with pytest.raises(AttributeError, match=rf"^paddle{path}\.absent is not in .*`import paddle`"):
        _ = import_module(paddle.__name__ + path).absent


@pytest.mark.parametrize(
    "statement",
    [
        "import sot_notebook.engine.vision.transforms",
        "from sot_notebook.engine.vision import datasets",
        "from sot_notebook.engine import vision",
    ],
)
def test_a_missing_submodule_gets_the_same_words(statement):
    with pytest.raises(ImportError, match=r"^paddle\.vision is not in .*`import paddle`"):
        exec(statement)


def test_a_slip_of_the_pen_gets_a_suggestion():
    with pytest.raises(AttributeError, match=r"did you mean Conv2D\?"):
        _ = paddle.nn.Conv2d


@pytest.mark.paddle
def test_a_tensor_has_each_of_paddles_attributes_or_says_that_it_lacks_it():
    real = {name for name in dir(import_module("paddle").Tensor) if not name.startswith("_")}
    x = paddle.ones([2, 2])
    present = {name for name in dir(x) if not name.startswith("_")}
    assert present <= real
    for name in real - present:
        with pytest.raises(AttributeError, match=rf"paddle\.Tensor\.{name} is not in"):
            getattr(x, name)


def test_a_lacking_attribute_is_absent_and_free_for_the_user():
    x = paddle.ones([2])
    assert not hasattr(x, "rank") and not hasattr(paddle.Tensor, "__getattr__")
    x.rank = 3
    assert x.rank == 3 and "rank" in dir(x)


def test_requires_grad_is_the_opposite_of_stop_gradient():
    x = paddle.ones([2])
    x.requires_grad = True
    assert not x.stop_gradient
    assert paddle.nn.Parameter(x, requires_grad=False).stop_gradient


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("x.max(dim=0)", r"max\(\) takes axis=, not dim="),
        ("paddle.split(x, 2, dim=0)", r"split\(\) takes axis=, not dim="),
        ("paddle.mean([x, x])", "mean: x must be a Tensor, not list"),
        ("paddle.nn.LayerNorm(2)(x.numpy())", "layer_norm: x must be a Tensor, not ndarray"),
        ("paddle.nn.CrossEntropyLoss()(x, [0, 1])", "label must be a Tensor, not list"),
        ("paddle.nn.Linear(2, 2).set_state_dict('a.pdparams')", r"as from load\(path\), not str"),
        ("x.sum(axis=0, dim=1)", "both axis= and its alias dim="),
        ("x.sum(0, dim=1)", "multiple values for argument 'axis'"),
    ],
)
def test_a_wrong_call_is_named(call, message):
    with pytest.raises(TypeError, match=message):
        eval(call, {"paddle": paddle, "x": paddle.ones([2, 2])})


def test_aliases_stay_in_one_graph():
    @paddle.jit.to_static
    def spread(x):
        return paddle.nn.functional.softmax(input=x.float(), dim=0).sum(dim=1)

    with sot_notebook.record(on="engine") as trace:
        results = [spread(paddle.ones([2, 3], "int64")).tolist() for _ in range(2)]
    assert results == [[1.5, 1.5]] * 2
    assert (trace.breaks, trace.fallbacks, trace.cache_hits) == ((), (), 1)
