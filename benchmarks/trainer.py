"""What `backward_debug()` adds to distilgpt2 with LoRA under Hugging Face's Trainer.

    python -m benchmarks.trainer [--rounds N]

It downloads the model. Rounds are interleaved. A figure is the median CPU time of a step after the
first passes, in the best round. Set OMP_NUM_THREADS=1 for steady ones.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from typing import Any

import peft
import torch
import transformers

import sot_notebook

BATCH, LENGTH = 2, 64
DETAILED_PASSES, TIMED_STEPS = 3, 8


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_step_end(self, *args: object, **kwargs: object) -> None:
        self.times.append(time.process_time())


def late_step_seconds(model: Any, observing: AbstractContextManager[object]) -> float:
    tokens = torch.randint(50_000, (BATCH * (DETAILED_PASSES + 1 + TIMED_STEPS), LENGTH))
    rows, clock = [{"input_ids": ids, "labels": ids} for ids in tokens], Clock()
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            num_train_epochs=1,
            use_cpu=True,
            report_to=[],
            save_strategy="no",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(model, settings, train_dataset=rows, callbacks=[clock])
        trainer.remove_callback(transformers.PrinterCallback)
        with observing:
            trainer.train()
    return statistics.median(b - a for a, b in pairwise(clock.times[DETAILED_PASSES:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=2)
    base = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    lora = peft.LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True, task_type="CAUSAL_LM")
    model, plain, ours = peft.get_peft_model(base, lora), [], []
    for _ in range(parser.parse_args().rounds):
        plain.append(late_step_seconds(model, nullcontext()))
        observing = sot_notebook.backward_debug(on="torch", detailed_passes=DETAILED_PASSES)
        ours.append(late_step_seconds(model, observing))
    print(f"plain {min(plain) * 1e3:.0f} ms, observed {min(ours) / min(plain):.2f}x")


if __name__ == "__main__":
    main()
