"""Hooks for DeepSeek V3.2 and GLM-5."""

import json
from pathlib import Path

import routed
import torch
from routed import adjust
from safetensors.torch import load_file, save_file
from transformers import Cache, DynamicCache

__all__ = ["adjust", "rewrite"]


def update_indexer(cache: Cache, keys: torch.Tensor, layer: int) -> torch.Tensor:
    """Caches the indexer's keys in F16, as weft and llama.cpp do.

    Where two positions score almost alike, rounding decides which is selected. With so few
    selected as here, the other one moves a row's logits by whole standard deviations.
    """
    return Cache.update_indexer(cache, keys.half().float(), layer)


DynamicCache.update_indexer = update_indexer


def rewrite(case: str, folder: Path) -> None:
    """Adds a draft layer. A case named after a setting keeps that alone to say which layers have an indexer."""
    routed.rewrite(case, folder)
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    tensors = load_file(folder / "model.safetensors")
    routed.add_draft_layer(config, tensors)
    if case in config:
        del config["indexer_types"]
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
