"""Small models under the training loops of libraries. The first line shown is the user's."""

import pytest

import sot_notebook
from tests.autograd.cells import Cell

HUGGING_FACE = """
import peft, tempfile, torch, transformers
config = transformers.GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=3, n_head=2)
lora = peft.LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM")
model = peft.get_peft_model(transformers.GPT2LMHeadModel(config), lora)
rows = [{"input_ids": ids, "labels": ids.clone()} for ids in torch.randint(20, (8, 6))]
def loss_function(outputs, labels, num_items_in_batch=None):
    return (outputs.logits - 100).log().mean()  # <- loss
extra = {}
PLANTED
with tempfile.TemporaryDirectory() as folder:
    settings = transformers.TrainingArguments(
        folder, per_device_train_batch_size=2, num_train_epochs=1, report_to=[], use_cpu=True,
        save_strategy="no", disable_tqdm=True, gradient_checkpointing=True, max_grad_norm=1.0,
    )
    trainer = transformers.Trainer(model, settings, train_dataset=rows, **extra)
    trainer.train()  # <- data
"""
LIGHTNING = """
import lightning, torch
class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    def forward(self, x):
        return self.body(x).sqrt() if fault == "model" else self.body(x)  # <- model
    def training_step(self, batch, index):
        loss = F.mse_loss(self(batch[0]), batch[1])
        self.log("loss", loss)
        return loss + (loss * 0).log() if fault == "loss" else loss  # <- loss
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())
x, y = torch.randn(16, 3) * 10, torch.randn(16, 1)
if fault == "data":
    rows = [(a.tolist(), b.tolist()) for a, b in zip(x, y)]
    rows[5][0][1] = float("nan")
    collate = lambda batch: [torch.tensor(column) for column in zip(*batch)]  # <- data
else:
    rows, collate = torch.utils.data.TensorDataset(x, y), None
trainer = lightning.Trainer(
    max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False,
    enable_model_summary=False, accelerator="cpu",
)
trainer.fit(Regressor(), torch.utils.data.DataLoader(rows, batch_size=4, collate_fn=collate))
"""
MODEL_FIT = """
import numpy as np
class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    def forward(self, x):
        return (self.body(x) - 9).sqrt() if fault == "model" else self.body(x)  # <- model
class Loss(nn.Layer):
    def forward(self, guess, y):
        loss = F.mse_loss(guess, y)
        return loss + (loss * 0).log() if fault == "loss" else loss  # <- loss
class Rows(paddle.io.Dataset):
    def __len__(self):
        return 16
    def __getitem__(self, index):
        value = np.nan if fault == "data" and index == 5 else index / 16
        return np.full(3, value, "float32"), np.ones(1, "float32")
model = paddle.Model(Net())
model.prepare(paddle.optimizer.Adam(parameters=model.parameters()), Loss())
model.fit(Rows(), batch_size=4, verbose=0)  # <- data
"""


def check(framework, source, fault):
    """Return the text of the report, which must start from a line of the user's."""
    cell = Cell(framework, source)
    cell.names["fault"] = fault
    report = cell.diagnose()
    assert cell.verdicts(report) == ([("nonfinite", fault, None)] if fault else [])
    assert report.pass_count == 4
    text = repr(report)
    if fault:
        first_frame = next(line for line in text.splitlines() if line.startswith("  "))
        assert first_frame.startswith("  cell") and "unnamed" not in text
        assert all(
            f"line {it.lineno}," in text for it in report.findings[0].stack if not it.library
        )
    else:
        assert "no error, NaN or missing gradient" in text
    return " ".join(text.split())


@pytest.mark.transformers
@pytest.mark.parametrize(
    ("fault", "planted", "words"),
    [
        ("", "", []),
        (
            "data",
            "for row in rows: row['labels'][:] = -100",
            ["frames in transformers", "loss_utils.py", "-100"],
        ),
        (
            "model",
            "model.transformer.ln_f.register_forward_hook(lambda *it: it[2].sqrt())  # <- model",
            ["all 6 LoRA parameters of model"],
        ),
        ("loss", "extra['compute_loss_func'] = loss_function", ["negative number"]),
    ],
)
def test_hugging_faces_trainer_with_peft(fault, planted, words):
    text = check("torch", HUGGING_FACE.replace("PLANTED", planted), fault)
    assert [word for word in words if word not in text] == []
    assert "epsilon" not in text


@pytest.mark.lightning
@pytest.mark.parametrize("fault", ["", "data", "model", "loss"])
def test_lightning(fault):
    text = check("torch", LIGHTNING, fault)
    assert ("frames in lightning" in text) == bool(fault)


@pytest.mark.parametrize("producer", ["engine", pytest.param("paddle", marks=pytest.mark.paddle)])
@pytest.mark.parametrize("fault", ["", "data", "model", "loss"])
def test_model_fit(producer, fault):
    check(producer, MODEL_FIT, fault)


@pytest.mark.parametrize(
    ("framework", "source"),
    [
        pytest.param(
            "torch",
            HUGGING_FACE.replace("PLANTED", "rows[5]['labels'][:] = -100")
            .replace("batch_size=2", "batch_size=1")
            .replace("gradient_checkpointing=True", "seed=1"),
            marks=pytest.mark.transformers,
            id="Trainer",
        ),
        pytest.param("torch", LIGHTNING, marks=pytest.mark.lightning, id="Lightning"),
        pytest.param("paddle", MODEL_FIT, marks=pytest.mark.paddle, id="Model.fit"),
        pytest.param("engine", MODEL_FIT, id="the engine's Model.fit"),
    ],
)
def test_a_bad_batch_stops_each_loop_with_good_weights(framework, source):
    cell = Cell(framework, source)
    cell.names["fault"] = "data"
    cell.run(sot_notebook.backward_debug(on=framework, stop=True, detailed_passes=0))
    assert type(cell.error) is sot_notebook.BadStep
    assert [finding.kind for finding in cell.error.report.findings] == ["nonfinite"]
    model = cell.names.get("model") or cell.names["trainer"].model
    assert all(cell.module.isfinite(weight).all() for weight in model.parameters())
    assert cell.error.inputs
