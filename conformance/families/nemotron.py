"""Hooks of reference.py for Nemotron-H.

The cases set time_step_min to almost 0. It is a setting for initialisation, but
transformers also bounds the steps of a prompt by it, though not those of an answer.

No dense case is converted: transformers fills in the defaults for experts, from which
llama.cpp's converter takes it for a mixture and writes a file with the wrong layers.
"""

import json
import math
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

LETTERS = {"linear_attention": "M", "full_attention": "*", "mlp": "-", "moe": "E"}


def adjust(_case: str, model: torch.nn.Module) -> None:
    """Slows the decay, so that a state lasts for tens of tokens, and makes the scan and the router's bias matter."""
    for key, weight in model.state_dict().items():
        if key.endswith("A_log"):
            weight.uniform_(-4, 0)
        elif key.endswith("dt_bias"):
            weight.uniform_(-3, 0)
        elif key.endswith((".D", "conv1d.weight")):
            weight.normal_(std=0.5)
        elif key.endswith("e_score_correction_bias"):
            weight.normal_(std=0.1)


def rewrite(case: str, folder: Path) -> None:
    """Writes the settings and names as NVIDIA publishes them, with a bare Infinity and any draft head."""
    if case in ("biases", "stacked"):
        return
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    pattern = "".join(LETTERS[kind] for kind in config.pop("layers_block_type"))
    config |= {"hybrid_override_pattern": pattern, "num_hidden_layers": len(pattern), "time_step_limit": [0.0, math.inf], "rms_norm_eps": 1e-5}
    if "E" in pattern:
        config |= {"norm_eps": 1e-5, "rope_theta": 10000, "partial_rotary_factor": 1.0}
    else:
        config = {key: value for key, value in config.items() if "expert" not in key and not key.startswith(("moe_", "mtp_"))}
        config["attention_head_dim"] = config.pop("head_dim")
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")

    tensors = {key.replace("embedding.", "embeddings."): value for key, value in load_file(folder / "model.safetensors").items()}
    if config["num_nextn_predict_layers"]:
        for draft, layer in enumerate((pattern.index("*"), pattern.index("E"))):
            prefix = f"backbone.layers.{layer}."
            tensors |= {key.replace(prefix, f"mtp.layers.{draft}."): value.clone() for key, value in tensors.items() if key.startswith(prefix)}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
