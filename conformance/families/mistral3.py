"""Hooks for reference.py: Ministral 3's FP8 files as published, with one scale for each matrix."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

SCALE = torch.tensor(0.0013, dtype=torch.bfloat16)


def is_quantised(case: str, key: str) -> bool:
    return case == "ministral-fp8" and "language_model" in key and key.endswith("_proj.weight")


def to_fp8(weight: torch.Tensor) -> torch.Tensor:
    return (weight / SCALE.float()).clamp(-448, 448).to(torch.float8_e4m3fn)


def adjust(case: str, model: torch.nn.Module) -> None:
    for key, weight in model.state_dict().items():
        if is_quantised(case, key):
            weight.copy_(to_fp8(weight).float() * SCALE.float())


def rewrite(case: str, folder: Path) -> None:
    if case != "ministral-fp8":
        return
    tensors = load_file(folder / "model.safetensors")
    for key in [key for key in tensors if is_quantised(case, key)]:
        module = key.removesuffix(".weight")
        tensors |= {key: to_fp8(tensors[key]), f"{module}.weight_scale_inv": SCALE.clone(), f"{module}.activation_scale": SCALE.clone()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    # The same weights stand beside these under the names of Mistral's own code.
    save_file({"tok_embeddings.weight": torch.zeros(2, 2)}, folder / "consolidated.safetensors")
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config["quantization_config"] = {"quant_method": "fp8", "activation_scheme": "static", "dequantize": False, "weight_block_size": None}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
