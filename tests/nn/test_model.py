"""`Model` and `summary`, against plain loops and against Paddle."""

from importlib import import_module

import numpy as np
import pytest

import sot_notebook.engine as paddle
from sot_notebook.engine import nn

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((10, 4), np.float32)
Y = RANDOM.integers(0, 3, (10, 1))
WEIGHT = RANDOM.standard_normal((4, 3), np.float32)


def prepared(api):
    net = api.nn.Linear(4, 3)
    net.weight.set_value(WEIGHT)
    schedule = api.optimizer.lr.ExponentialDecay(0.5, 0.9)
    model = api.Model(net)
    optimizer = api.optimizer.Momentum(schedule, parameters=net.parameters())
    model.prepare(optimizer, api.nn.CrossEntropyLoss(), api.metric.Accuracy((1, 2)))
    return model, api.io.TensorDataset([api.to_tensor(X), api.to_tensor(Y)])


@pytest.mark.paddle
@pytest.mark.parametrize("options", [{}, {"accumulate_grad_batches": 2}, {"drop_last": True}])
def test_it_trains_evaluates_and_predicts_as_paddle_does(options):
    def results(api):
        model, data = prepared(api)
        model.fit(data, batch_size=4, epochs=2, shuffle=False, verbose=0, **options)
        figures = model.evaluate(data, batch_size=4, verbose=0)
        (batches,) = model.predict(data, batch_size=4, verbose=0)
        losses, (accuracy,) = model.train_batch([X], [Y])
        return [*figures], np.hstack([*figures.values(), *losses, *accuracy]), np.vstack(batches)

    (names, *ours), (their_names, *theirs) = results(paddle), results(import_module("paddle"))
    assert names == their_names
    for own, other in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-5)


def test_fit_prints_its_progress_and_stops_after_num_iters(capsys):
    model, data = prepared(paddle)
    model.fit(data, data, batch_size=4, epochs=9, log_freq=2, num_iters=4)
    lines = [line.partition(" - loss: ")[0] for line in capsys.readouterr().out.splitlines()]
    evaluation = ["Eval begin...", "step 2/3", "step 3/3"]
    first = ["Epoch 1/9", "step 2/3", "step 3/3", *evaluation]
    assert lines == [*first, "Epoch 2/9", "step 1/3", *evaluation]


def test_a_saved_model_goes_on_where_it_was(tmp_path):
    (model, data), (resumed, _) = prepared(paddle), prepared(paddle)
    model.fit(data, batch_size=5, save_dir=tmp_path / "run", verbose=0)
    resumed.load(tmp_path / "run" / "final")
    for each in model, resumed:
        each.fit(data, batch_size=5, shuffle=False, verbose=0)
    assert resumed.network.weight.tolist() == model.network.weight.tolist()
    with pytest.raises(ValueError, match=r"has no '0\.weight', so nothing was loaded"):
        paddle.Model(nn.Sequential(nn.Linear(4, 3))).load(tmp_path / "run" / "0")


def test_training_before_prepare_says_what_is_missing():
    with pytest.raises(RuntimeError, match=r"call prepare\(\) with an optimizer and a loss"):
        paddle.Model(nn.Linear(4, 3)).fit(prepared(paddle)[1], verbose=0)


@pytest.mark.parametrize("size", [(1, 4), [(None, 4)], paddle.static.InputSpec([None, 4])])
def test_summary_lists_the_layers_and_changes_nothing(capsys, size):
    net = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1D(8), nn.Dropout().eval(), nn.Linear(8, 3))
    before = {name: value.tolist() for name, value in net.state_dict().items()}
    assert paddle.summary(net, size) == {"total_params": 99, "trainable_params": 83}
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert rows[3:7] == [
        "Linear-1 [[1, 4]] [1, 8] 40",
        "BatchNorm1D-1 [[1, 8]] [1, 8] 32",
        "Dropout-1 [[1, 8]] [1, 8] 0",
        "Linear-2 [[1, 8]] [1, 3] 27",
    ]
    assert {name: value.tolist() for name, value in net.state_dict().items()} == before
    assert [layer.training for layer in net] == [True, True, False, True]
    assert not any(layer._hooks for layer in net)


def test_an_input_spec_names_a_bad_shape():
    with pytest.raises(ValueError, match="list of sizes and Nones, not 784"):
        paddle.static.InputSpec(784)
