"""Hooks for reference.py: Gemma 4's tokenizer, its ranges of weights, and its published files."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import GemmaTokenizer

VOCAB = 512


def tokenizer(text: str) -> GemmaTokenizer:
    """Learns a vocabulary of Gemma's kind, since llama.cpp converts no other for this family."""
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    reserved = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *(f"<0x{byte:02X}>" for byte in range(256))]
    learner.train_from_iterator([text], trainers.BpeTrainer(vocab_size=VOCAB, special_tokens=reserved, show_progress=False))
    learned = json.loads(learner.to_str())["model"]
    vocab = learned["vocab"] | {f"<unused{i}>": i for i in range(len(learned["vocab"]), VOCAB)}
    return GemmaTokenizer(vocab=vocab, merges=[tuple(pair) for pair in learned["merges"]], add_bos_token=True)


def adjust(_: str, model: torch.nn.Module) -> None:
    for key, weight in model.state_dict().items():
        if key.endswith(("layer_scalar", "per_expert_scale")):
            weight.uniform_(0.5, 1.5)
        elif key.endswith("router.scale"):
            weight.uniform_(4, 16)
        elif key.endswith("k_norm.weight"):
            weight *= weight.numel() ** -0.5  # nothing else scales the scores


def rewrite(case: str, folder: Path) -> None:
    """Published folders name the global heads by two keys, and keep keys and values that no layer uses."""
    if case not in ("experts", "shared", "unified"):
        return
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    text = config["text_config"]
    heads = next(iter(text.pop("per_layer_config").values()))
    text |= {"global_head_dim": heads["head_dim"], "num_global_key_value_heads": heads.get("num_key_value_heads")}
    config["vision_soft_tokens_per_image"] = 280
    if case != "experts":
        text["expert_intermediate_size"] = None
    if case == "shared":
        tensors = load_file(folder / "model.safetensors")
        for layer in range(3):
            for module in ("k_proj", "v_proj", "k_norm"):
                name = f"model.language_model.layers.{{}}.self_attn.{module}.weight"
                tensors[name.format(layer + 3)] = torch.randn_like(tensors[name.format(layer)])
        save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
