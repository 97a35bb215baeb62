"""Optimizers, clipping and schedules, against real Paddle's."""

import pickle
from importlib import import_module

import numpy as np
import pytest

import sot_notebook.engine as engine
from sot_notebook.engine.optimizer import SGD, AdamW, lr


def scope_of(module):
    spaces = module.nn, module.nn.utils, module.regularizer, module.optimizer, module.optimizer.lr
    return {name: value for space in spaces for name, value in vars(space).items()}


def parameters(module, **settings):
    rng = np.random.default_rng(0)
    return [
        module.create_parameter(
            shape,
            "float32",
            attr=module.ParamAttr(**own),
            default_initializer=module.nn.initializer.Assign(rng.normal(size=shape)),
        )
        for shape, own in (([2, 3], settings), ([3], {}))
    ]


def descend(optimizer, pair, steps, before_step=lambda: None):
    for _ in range(steps):
        ((pair[0] * 2 + pair[1]).sin() ** 2).sum().backward()
        before_step()
        optimizer.step()
        optimizer.clear_grad()
    return np.concatenate([p.numpy().ravel() for p in pair])


def trained(module, source, attr="", before_step="None"):
    scope = scope_of(module)
    scope["p"] = pair = parameters(module, **eval(f"dict({attr})", scope))
    return descend(eval(source, scope), pair, 6, lambda: eval(before_step, scope))


@pytest.mark.paddle
@pytest.mark.parametrize(
    "case",
    [
        ["SGD(0.1, p)"],
        ["SGD(0.1, p, 0.3)"],
        ["SGD(0.1, p, L1Decay(0.3))"],
        ["SGD(0.1, p, 0.3)", "learning_rate=0.5, regularizer=L1Decay(0.1)"],
        ["SGD(0.1, p, 0.3)", "trainable=False"],
        ["SGD(0.1, [dict(params=p[:1], weight_decay=1.0), dict(params=p[1:], learning_rate=0.2)])"],
        ["SGD(0.1, p, grad_clip=ClipGradByValue(0.5))"],
        ["SGD(0.1, p, grad_clip=ClipGradByNorm(1.5))"],
        ["SGD(0.1, p, 0.3, ClipGradByGlobalNorm(1.5))"],
        ["SGD(0.1, p, grad_clip=ClipGradByGlobalNorm(0.5))", "need_clip=False"],
        ["SGD(0.1, p)", "", "clip_grad_norm_(p, 1.5)"],
        ["SGD(0.1, p)", "", "clip_grad_norm_(p, 0.5, float('inf'))"],
        ["SGD(0.1, p)", "", "clip_grad_value_(p, 0.5)"],
        ["Momentum(0.05, 0.8, p, weight_decay=0.1)"],
        ["Momentum(0.05, 0.8, p, True)"],
        ["RMSProp(0.02, parameters=p)"],
        ["RMSProp(0.02, 0.8, 0.01, 0.5, True, p)"],
        ["Adam(0.1, parameters=p)"],
        ["Adam(0.1, 0.5, 0.6, 0.01, p, 0.2)"],
        ["Adam(0.1, 0.5, 0.3, parameters=p, amsgrad=True)"],
        ["AdamW(0.1, parameters=p, weight_decay=0.5)"],
        ["AdamW(0.1, parameters=p, apply_decay_param_fun=lambda name: name == p[0].name)"],
        ["AdamW(0.1, parameters=[{'params': p[:1], 'weight_decay': 0.9}, {'params': p[1:]}])"],
    ],
    ids=" ".join,
)
def test_steps_agree_with_paddle(case):
    real = trained(import_module("paddle"), *case)
    np.testing.assert_allclose(trained(engine, *case), real, 1e-4, 1e-5)


def rates(module, source):
    schedule = eval(source, scope_of(module))
    optimizer = module.optimizer.SGD(schedule, parameters(module))
    found = []
    for metric in [5, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 3, 3, 9]:
        found.append(optimizer.get_lr())
        schedule.step(*[metric] * source.startswith("ReduceOnPlateau"))
    return found


@pytest.mark.paddle
@pytest.mark.parametrize(
    "source",
    [
        "StepDecay(0.5, 3, 0.7)",
        "MultiStepDecay(0.5, [2, 7])",
        "ExponentialDecay(0.5, 0.9, last_epoch=2)",
        "PiecewiseDecay([3, 6], [0.3, 0.2, 0.1])",
        "PolynomialDecay(0.5, 6, power=2.0)",
        "PolynomialDecay(0.5, 4, cycle=True)",
        "CosineAnnealingDecay(0.5, 5, 0.1)",
        "NoamDecay(16, 4)",
        "LambdaDecay(0.5, lambda epoch: 1 / (1 + epoch))",
        "LinearWarmup(0.4, 4, 0.0, 0.5)",
        "LinearWarmup(CosineAnnealingDecay(0.5, 8), 4, 0.1, 0.5)",
        "ReduceOnPlateau(0.5, patience=1, cooldown=2, min_lr=0.003)",
        "ReduceOnPlateau(0.5, 'max', 0.5, 2, 0.5, 'abs')",
    ],
)
def test_schedules_agree_with_paddle(source):
    assert rates(engine, source) == pytest.approx(rates(import_module("paddle"), source))


def test_training_resumes_from_a_state_dict():
    def start():
        pair, schedule = parameters(engine), lr.StepDecay(0.1, 1)
        return AdamW(schedule, parameters=pair), pair, schedule

    optimizer, pair, schedule = start()
    descend(optimizer, pair, 2, schedule.step)
    saved, weights = optimizer.state_dict(), [p.numpy() for p in pair]
    expected = descend(optimizer, pair, 2)

    optimizer, pair, _ = start()
    optimizer.set_state_dict(pickle.loads(pickle.dumps(saved)))
    for parameter, weight in zip(pair, weights, strict=True):
        parameter.set_value(weight)
    assert descend(optimizer, pair, 2).tolist() == expected.tolist()
    with pytest.raises(ValueError, match=r"'0\.moment1' fits none"):
        AdamW(parameters=pair[::-1]).set_state_dict(saved)


def test_a_copied_optimizer_trains_the_copied_parameters():
    pair = parameters(engine)
    optimizer = AdamW(0.1, parameters=pair)
    descend(optimizer, pair, 1)
    twin = pickle.loads(pickle.dumps((optimizer, pair)))
    assert descend(*twin, 2).tolist() == descend(optimizer, pair, 2).tolist()


def test_a_step_between_forward_and_backward_is_caught():
    pair = parameters(engine)
    optimizer = SGD(0.1, pair)
    descend(optimizer, pair, 1)
    loss = (pair[0] * pair[1]).sum()
    optimizer.step()
    with pytest.raises(RuntimeError, match="MultiplyGradNode"):
        loss.backward()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("SGD(0.1)", "must be a list of tensors"),
        ("SGD(0.1, [])", "is empty"),
        ("SGD(p)", "learning_rate must be a number"),
        ("SGD(0.1, Linear(1, 1).named_parameters())", "must hold tensors, not tuple"),
        ("SGD(0.1, [{'params': p}, {'params': p}])", "more than one parameter group"),
        ("SGD(0.1, p, grad_clip=1.0)", "grad_clip must be one of"),
        ("Adam(beta1=1.0, parameters=p)", "beta1 and beta2"),
    ],
)
def test_bad_settings_name_their_cause(source, message):
    with pytest.raises((TypeError, ValueError), match=message):
        eval(source, {**scope_of(engine), "p": parameters(engine)})
