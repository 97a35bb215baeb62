"""The `Layer` base class, containers, hooks and paths."""

import copy
import pickle
import subprocess
import sys
from collections import OrderedDict

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine import nn
from sot_notebook.engine.core.state import state
from sot_notebook.engine.nn.paths import layer_path, sublayers
from sot_notebook.support.layers import LayerPaths


class Where(nn.Layer):
    def forward(self, x):
        return layer_path(state.layers)


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.gate = Where()
        self.linear = nn.Linear(2, 2)

    def forward(self, x):
        return self.gate(x)


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = nn.LayerList([Block(), Block()])
        self.scale = self.create_parameter([1])
        self.register_buffer("mean", paddle.zeros([2]))
        self.register_buffer("scratch", paddle.zeros([2]), persistable=False)

    def forward(self, call):
        return call(self)


def names(named):
    return [name for name, _ in named]


def test_members_are_named_by_their_attributes():
    net = Net()
    linears = [f"blocks.{i}.linear.{name}" for i in (0, 1) for name in ("weight", "bias")]
    assert names(net.named_parameters()) == ["scale", *linears]
    assert list(net.state_dict()) == ["scale", "mean", *linears]
    assert names(net.named_buffers()) == ["mean", "scratch"]
    assert names(net.named_sublayers())[:3] == ["blocks", "blocks.0", "blocks.0.gate"]
    assert names(net.named_parameters("net", include_sublayers=False)) == ["net.scale"]
    del net.blocks
    assert names(net.named_parameters()) == ["scale"]


def test_a_subclass_works_without_the_base_constructor():
    class Forgetful(nn.Layer):
        def __init__(self):
            self.gain = self.create_parameter([1], is_bias=True)

        def forward(self, x):
            return x + self.gain

    assert (Forgetful()(1).tolist(), list(Forgetful().state_dict())) == ([1], ["gain"])


def test_a_shared_parameter_is_trained_once_and_saved_under_both_names():
    pair = nn.Sequential(nn.Linear(2, 2, bias_attr=False), nn.Linear(2, 2, bias_attr=False))
    pair[1].weight = pair[0].weight
    pair[1].owner = pair
    assert len(pair.parameters()) == 1
    assert list(pair.state_dict()) == ["0.weight", "1.weight"]


def test_loading_reports_what_did_not_fit():
    layer = nn.Linear(2, 3)
    with pytest.warns(
        UserWarning, match=r"bias \(shape \[3\]\) was not loaded.*shape \[4\]"
    ) as seen:
        report = layer.set_state_dict({"weight": np.ones((2, 3)), "bias": np.ones(4), "other": 1})
    assert (report, seen[0].filename) == ((["bias"], ["bias", "other"]), __file__)
    assert (layer.weight.numpy() == 1).all() and (layer.bias.numpy() == 0).all()


def test_a_value_that_is_no_array_loads_nothing():
    layer = nn.Linear(2, 3, nn.initializer.Constant(5))
    with pytest.raises((TypeError, ValueError)):
        layer.set_state_dict({"weight": np.ones((2, 3)), "bias": "zeros"})
    assert (layer.weight.numpy() == 5).all()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_weights(duplicate):
    model, x = nn.Sequential(nn.Linear(2, 2), nn.GELU(), nn.LayerNorm(2)), paddle.randn([3, 2])
    twin = duplicate(model)
    assert twin(x).tolist() == model(x).tolist()
    twin(x).sum().backward()
    assert twin[0].weight.grad is not None and model[0].weight.grad is None


def test_modes_dtypes_and_apply_reach_every_sublayer():
    net, visited = Net(), []
    assert not any(layer.training for layer in net.eval().sublayers(include_self=True))
    assert all(layer.training for layer in net.train().sublayers(include_self=True))
    net.to(dtype="float64").apply(lambda layer: visited.append(type(layer).__name__))
    assert {tensor.dtype for tensor in net.state_dict().values()} == {paddle.float64}
    assert visited == ["Where", "Linear", "Block"] * 2 + ["LayerList", "Net"]


def test_hooks_replace_inputs_and_outputs_until_removed():
    layer = nn.Identity()
    before = layer.register_forward_pre_hook(lambda layer, inputs: inputs[0] + "b")
    layer.register_forward_pre_hook(lambda layer, inputs: (inputs[0] + "a",), prepend=True)
    layer.register_forward_post_hook(lambda layer, inputs, output: output + "c")
    layer.register_forward_post_hook(lambda layer, inputs, output: None)
    assert layer("") == "abc"
    assert (before.remove(), before.remove(), layer("")) == (True, False, "ac")


def test_hooks_can_take_keyword_arguments():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda _, args, kw: (args, {"input": 2}), with_kwargs=True)
    layer.register_forward_post_hook(lambda _, args, kw, out: (kw, out), with_kwargs=True)
    assert layer(input=1) == ({"input": 2}, 2)


def test_hooks_and_changed_containers_are_seen_by_a_translated_caller():
    chain = nn.Sequential(nn.ReLU())
    call = paddle.jit.to_static(lambda: chain(paddle.ones([])))
    found = [call(), call()]
    hook = chain[0].register_forward_post_hook(lambda layer, inputs, output: output * 3)
    found += [call(), call()]
    chain.append(nn.Softsign())
    found.append(call())
    hook.remove()
    assert [float(value) for value in [*found, call()]] == [1, 1, 3, 3, 0.75, 0.5]


def test_sequential_runs_what_it_holds_now():
    chain = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Tanh()))
    chain.first = nn.Identity()
    chain.append(nn.Sigmoid())
    chain[1] = nn.Softsign()
    assert float(chain(paddle.to_tensor(-1.0))) == pytest.approx(1 / (1 + np.exp(0.5)))
    del chain[0]
    chain.append(nn.ReLU())
    assert [type(layer) for layer in chain] == [nn.Softsign, nn.Sigmoid, nn.ReLU]
    assert chain["second"] is chain.second is chain[0] is chain[:1][0]


def test_lists_and_dicts_register_their_items():
    layers = nn.LayerList([nn.Linear(1, 1, bias_attr=False)])
    layers.insert(0, nn.ReLU())
    heads = nn.LayerDict({"train": layers, "keys": nn.ParameterList([layers[1].weight])})
    assert list(heads.state_dict()) == ["train.1.weight", "keys.0"]
    assert (len(layers[1:]), "train" in heads, list(heads.keys())) == (1, True, ["train", "keys"])


def test_repr_is_a_tree():
    assert repr(nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.ReLU()))) == (
        "Sequential(\n  (0): Linear(in_features=2, out_features=3, dtype=float32)\n"
        "  (1): Sequential(\n    (0): ReLU()\n  )\n)"
    )


def test_paths_are_the_source_that_reaches_the_layer():
    net = Net()
    net.heads = nn.LayerDict({"a": nn.Sequential(nn.Identity(), Where())})
    net.named = nn.Sequential(("last", Where()))
    assert net(lambda net: net.blocks[1](0)) == "Net.blocks[1].gate"
    assert net(lambda net: net.heads["a"](0)) == "Net.heads['a'][1]"
    assert net(lambda net: net.named(0)) == "Net.named.last"
    assert net(lambda net: Block()(0)) == "Net > Block.gate"
    assert layer_path(None) == ""


def test_the_finder_of_paths_lists_a_model_once_and_again_when_it_has_grown():
    class Counted(nn.Sequential):
        def _steps(self):
            listings.append(len(self))
            return super()._steps()

    model, finder, listings = Counted(*[nn.ReLU() for _ in range(3)]), LayerPaths(sublayers), []
    paths = [finder.path([model, layer]) for layer in model]
    paths.append(finder.path([model, model.append(nn.ReLU())[3]]))
    assert (paths, listings) == ([f"Counted[{n}]" for n in range(4)], [3, 4])


def test_a_failed_forward_leaves_no_layer_running():
    with pytest.raises(NotImplementedError, match="LayerList does not define forward"):
        Net()(lambda net: net.blocks(0))
    assert state.layers is None


def test_importing_loads_no_notebook_or_compiler():
    program = (
        "import sys, sot_notebook.engine.amp.debugging, sot_notebook.engine.nn.functional;"
        "print({'IPython', 'numba', 'xlsxwriter', 'sot_notebook.widgets'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
