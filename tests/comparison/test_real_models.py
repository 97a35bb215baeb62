"""Models that people use, in small configurations."""

import inspect
import linecache

import numpy as np
import pytest

import sot_notebook
from tests.comparison.kit import quietly_compare


def gpt2(attention, edit=lambda block: None):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"vocab_size": 100, "n_positions": 16, "n_embd": 32, "n_layer": 4, "n_head": 4}
    config = GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, attn_implementation=attention)
    model, ids = GPT2LMHeadModel(config).eval(), torch.randint(100, (2, 12))
    mask = torch.arange(12) < torch.tensor([[12], [7]])
    with torch.no_grad():
        edit(model.transformer.h[2])
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    with sot_notebook.fingerprint() as result:
        for _ in range(2):
            model(ids, attention_mask=mask.long(), labels=ids.where(mask, -100)).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return result


@pytest.fixture(scope="module")
def eager():
    return gpt2("eager")


@pytest.mark.transformers
def test_eager_and_fused_attention_agree(eager):
    comparison = quietly_compare(eager, gpt2("sdpa"))
    assert comparison.verdict == "agree", comparison


@pytest.mark.transformers
@pytest.mark.parametrize(
    ("edit", "layer", "cause"),
    [
        (lambda block: block.mlp.c_fc.weight.mul_(1.001), "h[2].mlp.c_fc", "weights"),
        (lambda block: setattr(block.ln_2, "eps", 1e-6), "h[2].ln_2", "mathematics"),
    ],
)
def test_the_changed_block_is_named_with_both_lines(eager, edit, layer, cause):
    first = quietly_compare(eager, gpt2("sdpa", edit)).first
    assert (first.layer, first.cause) == (f"GPT2LMHeadModel.transformer.{layer}", cause)
    assert first.origin.line.startswith("model(ids")
    assert first.inside.library and "transformers" in first.inside.filename


def resnet_on_engine():
    """Paddle's own source of the model, with the engine in the place of Paddle."""
    from paddle.vision.models import resnet

    import sot_notebook.engine as engine

    names = {"paddle": engine, "nn": engine.nn}
    source = "from __future__ import annotations\n" + "".join(
        map(inspect.getsource, (resnet.BasicBlock, resnet.BottleneckBlock, resnet.ResNet))
    )
    linecache.cache["resnet.py"] = len(source), None, source.splitlines(True), "resnet.py"
    exec(compile(source, "resnet.py", "exec"), names)
    return engine, names["ResNet"](names["BasicBlock"], 18, num_classes=10)


@pytest.mark.paddle
def test_a_resnet_agrees_between_paddle_and_the_engine():
    import paddle

    paddle.seed(0)
    original = paddle.vision.models.resnet18(num_classes=10)
    engine, port = resnet_on_engine()
    port.set_state_dict({name: value.numpy() for name, value in original.state_dict().items()})
    images = np.random.default_rng(0).standard_normal((4, 3, 32, 32), "float32")

    def step(fw, model):
        optimizer = fw.optimizer.Momentum(0.01, parameters=model.parameters())
        with sot_notebook.fingerprint() as result:
            scores = model(fw.to_tensor(images))
            fw.nn.functional.cross_entropy(scores, fw.to_tensor([0, 1, 2, 3])).backward()
            optimizer.step()
        return result

    comparison = quietly_compare(step(paddle, original), step(engine, port))
    assert comparison.verdict == "agree", comparison
    assert comparison._run.pair_count > 250
