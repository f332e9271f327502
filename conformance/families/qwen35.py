"""Hooks of reference.py for Qwen3-Next and Qwen3.5."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


def adjust(_case: str, model: torch.nn.Module) -> None:
    """Slows the decay, so that a state lasts for tens of tokens."""
    for key, weight in model.named_parameters():
        if key.endswith("A_log"):
            weight.uniform_(-4, 0)
        elif key.endswith("dt_bias"):
            weight.uniform_(-3, 0)


def rewrite(case: str, folder: Path) -> None:
    """Adds a draft head, as every published model has, and gives Qwen3-Next its published settings."""
    tensors = load_file(folder / "model.safetensors")
    for key in list(tensors):
        _, found, module = key.partition("layers.1.")
        if found and "linear_attn" not in module:
            tensors[f"mtp.layers.0.{module}"] = tensors[key].clone()
    tensors["mtp.fc.weight"] = torch.ones(128, 256)
    tensors["mtp.norm.weight"] = torch.ones(128)
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    if case == "next":
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        del config["layer_types"]
        config |= {"full_attention_interval": 4, "rope_scaling": None, "rope_theta": config.pop("rope_parameters")["rope_theta"]}
        (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
