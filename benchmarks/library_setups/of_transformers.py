"""Small configurations of the models in transformers, with and without peft."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import peft
import torch
import transformers as hf

from benchmarks.library_setups.faults import IN_ANY_LOOP, Setup

Batch = dict[str, torch.Tensor]
_TEXT = {
    "vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2,
    "intermediate_size": 32, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
_GROUPED = {**_TEXT, "num_key_value_heads": 1}
_PAIR = {
    "vocab_size": 50, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1,
    "encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
}  # fmt: skip
_IMAGE = {"image_size": 16, "patch_size": 4, "num_labels": 3}
_EXPERTS = {"num_experts_per_tok": 2, "output_router_logits": True}


def tokens() -> Batch:
    ids = torch.randint(3, 50, (4, 8))
    return {"input_ids": ids, "labels": ids}


def sentences() -> Batch:
    return {"input_ids": torch.randint(3, 50, (4, 8)), "labels": torch.randint(2, (4,))}


def images() -> Batch:
    return {"pixel_values": torch.randn(4, 3, 16, 16), "labels": torch.randint(3, (4,))}


def captions() -> dict[str, Any]:
    return {**images(), **tokens(), "labels": None, "return_loss": True}


def train(
    build: Callable[[], Any], batch: Callable[[], Batch], style: int, fault: str, steps: int
) -> None:
    """AdamW with warm-up and clipping. `style` adds bfloat16 autocast, or accumulation."""
    torch.manual_seed(0)
    model = build()
    rate = {"rate_zero": 0.0, "rate_too_high": 30.0}.get(fault, 1e-3)
    optimizer = torch.optim.AdamW(model.parameters(), rate)  # planted: rate_zero
    schedule = hf.get_cosine_schedule_with_warmup(optimizer, 4, steps)
    if fault == "model_rebuilt":
        model = build()  # planted: model_rebuilt
    model.train()

    def loss() -> torch.Tensor:
        given = {name: value for name, value in batch().items() if value is not None}
        with torch.autocast("cpu", torch.bfloat16, enabled=style == 1):
            return model(**given).loss  # planted: no_eval

    for step in range(steps):
        for _ in range(1 + (style == 2)):
            weight = 0.0 if fault == "zero_factor" else 1.0
            (loss() * weight).backward()  # planted: never_cleared zero_factor
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if fault == "cleared_early":
            optimizer.zero_grad()  # planted: cleared_early
        optimizer.step()  # planted: rate_too_high
        schedule.step()
        if fault != "never_cleared":
            optimizer.zero_grad()
        if step == steps // 2:
            if fault != "no_eval":
                model.eval()  # planted: left_in_eval
            with torch.no_grad():
                loss()
            if fault != "left_in_eval":
                model.train()


def _model(auto: Any, kind: str, **settings: Any) -> Callable[[], Any]:
    return lambda: auto.from_config(hf.AutoConfig.for_model(kind, **settings))


def _adapted(base: Callable[[], Any], settings: Any, checkpoints: bool = False) -> Any:
    model = base()
    if checkpoints:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return peft.get_peft_model(model, settings(task_type="CAUSAL_LM"))


def _models() -> Iterator[tuple[str, Callable[[], Any], Callable[[], Batch], str]]:
    """Each with the fault to plant in it, if that needs something of the model, such as dropout."""
    masked, causal = hf.AutoModelForMaskedLM, hf.AutoModelForCausalLM
    labelled, pair = hf.AutoModelForSequenceClassification, hf.AutoModelForSeq2SeqLM
    vision = hf.AutoModelForImageClassification
    yield "BERT, masked words", _model(masked, "bert", **_TEXT), tokens, "left_in_eval"
    yield "BERT, classes", _model(labelled, "bert", **_TEXT), sentences, "no_eval"
    yield "RoBERTa", _model(labelled, "roberta", **_TEXT), sentences, "rate_too_high"
    yield "DistilBERT", _model(masked, "distilbert", hidden_dim=32, **_TEXT), tokens, ""
    yield "ALBERT", _model(labelled, "albert", embedding_size=8, **_TEXT), sentences, ""
    yield "ELECTRA", _model(masked, "electra", embedding_size=8, **_TEXT), tokens, ""
    yield "GPT-2", _model(causal, "gpt2", **_TEXT), tokens, "left_in_eval"
    yield (
        "OPT",
        _model(causal, "opt", ffn_dim=32, word_embed_proj_dim=16, **_TEXT),
        tokens,
        "no_eval",
    )
    yield "GPT-NeoX", _model(causal, "gpt_neox", **_TEXT), tokens, "rate_too_high"
    yield "Llama", (llama := _model(causal, "llama", **_GROUPED)), tokens, ""
    yield "Qwen2, tied", _model(causal, "qwen2", tie_word_embeddings=True, **_GROUPED), tokens, ""
    yield "Gemma", _model(causal, "gemma", head_dim=8, **_GROUPED), tokens, "rate_too_high"
    yield (
        "Mixtral",
        _model(causal, "mixtral", num_local_experts=16, **_EXPERTS, **_GROUPED),
        tokens,
        "",
    )
    sizes = {"num_experts": 8, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8}
    yield "Qwen2-MoE", _model(causal, "qwen2_moe", **sizes, **_EXPERTS, **_GROUPED), tokens, ""
    sizes = {
        "vocab_size": 50,
        "d_model": 16,
        "d_kv": 8,
        "d_ff": 32,
        "num_layers": 2,
        "num_heads": 2,
    }
    sizes["decoder_start_token_id"] = 0
    yield "T5", _model(pair, "t5", **sizes), tokens, ""
    sparse = {
        "num_decoder_layers": 2,
        "num_sparse_encoder_layers": 1,
        "num_sparse_decoder_layers": 1,
    }
    yield (
        "Switch",
        _model(pair, "switch_transformers", num_experts=16, **sparse, **sizes),
        tokens,
        "",
    )
    yield "BART", _model(pair, "bart", **_PAIR), tokens, "left_in_eval"
    yield "ViT", _model(vision, "vit", **_IMAGE, **_TEXT), images, ""
    stages = {"depths": [1, 1], "num_labels": 3}
    sizes = {"embed_dim": 8, "num_heads": [1, 2], "window_size": 2, **_IMAGE}
    yield "Swin", _model(vision, "swin", **{**stages, **sizes}), images, ""
    yield (
        "ConvNeXt",
        _model(vision, "convnext", num_stages=2, hidden_sizes=[8, 16], **stages),
        images,
        "",
    )
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16]}
    yield "ResNet", _model(vision, "resnet", **sizes, **stages), images, "left_in_eval"
    towers = {"text_config": _TEXT, "vision_config": {**_TEXT, **_IMAGE}, "projection_dim": 8}
    yield "CLIP", _model(hf.AutoModel, "clip", **towers), captions, ""
    lora = partial(peft.LoraConfig, r=2, target_modules="all-linear", lora_dropout=0.1)
    yield "Llama, LoRA", partial(_adapted, llama, lora), tokens, "no_eval"
    yield "Llama, LoRA, checkpoints", partial(_adapted, llama, lora, True), tokens, ""
    yield "Llama, DoRA", partial(_adapted, llama, partial(lora, use_dora=True)), tokens, ""
    yield "Llama, IA3", partial(_adapted, llama, peft.IA3Config), tokens, ""
    prompt = partial(peft.PromptTuningConfig, num_virtual_tokens=2)
    yield "Llama, prompt tuning", partial(_adapted, llama, prompt), tokens, ""


def setups() -> Iterator[Setup]:
    hf.logging.set_verbosity_error()
    faults = itertools.cycle(IN_ANY_LOOP)
    for number, (name, build, batch, fault) in enumerate(_models()):
        yield Setup(name, "torch", partial(train, build, batch, number % 3), fault or next(faults))
