"""Hooks of reference.py for Granite."""

import json
import runpy
from pathlib import Path

adjust = runpy.run_path(str(Path(__file__).with_name("nemotron.py")))["adjust"]

PUBLISHED = {"linear_attention": "mamba", "full_attention": "attention"}


def rewrite(_case: str, folder: Path) -> None:
    """Names the kinds of layer as IBM does, which is what llama.cpp's converter reads."""
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if "layer_types" in config:
        config["layer_types"] = [PUBLISHED.get(kind, kind) for kind in config["layer_types"]]
        config |= {"normalization_function": "rmsnorm", "init_method": "mup"}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
