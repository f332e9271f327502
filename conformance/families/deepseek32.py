"""Hooks for DeepSeek V3.2 and GLM-5."""

import json
from pathlib import Path

import routed
from routed import adjust
from safetensors.torch import load_file, save_file

__all__ = ["adjust", "rewrite"]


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
