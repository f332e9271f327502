"""Hooks for reference.py: gpt-oss's ranges of weights, and its MXFP4 files as published."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
PACKED: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}


def random_mxfp4(key: str, experts: int, inputs: int, outputs: int) -> torch.Tensor:
    """Notes random blocks and scales in PACKED, and returns the weights that they stand for."""
    codes = torch.randint(16, (experts, outputs, inputs // 32, 32))
    # A quantised product rounds its input to 8 bits, so experts must not drown the rest of the model.
    exponents = torch.randint(-7, -4, codes.shape[:-1]) - 2 * key.endswith("down_proj")
    PACKED[key] = (codes[..., ::2] | codes[..., 1::2] << 4).to(torch.uint8), (exponents + 127).to(torch.uint8)
    return (E2M1[codes] * 2.0 ** exponents[..., None]).flatten(2).transpose(1, 2)


def adjust(case: str, model: torch.nn.Module) -> None:
    for key, weight in model.state_dict().items():
        if key.endswith("sinks"):
            weight.uniform_(0, 4)
        elif key.endswith("gate_up_proj_bias") and case == "unquantised":
            weight.normal_(std=4)  # so that the clamps are reached
        elif key.endswith("down_proj") and case == "unquantised":
            weight *= 0.1
        elif key.endswith("_proj") and case == "mxfp4":
            weight.copy_(random_mxfp4(key, *weight.shape))


def rewrite(case: str, folder: Path) -> None:
    if case != "mxfp4":
        return
    tensors = load_file(folder / "model.safetensors")
    for key, (blocks, scales) in PACKED.items():
        del tensors[key]
        tensors |= {f"{key}_blocks": blocks, f"{key}_scales": scales}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    rope = config.pop("rope_parameters")
    config |= {
        "rope_theta": rope.pop("rope_theta"),
        "rope_scaling": rope,
        "experts_per_token": config["num_experts_per_tok"],
        "initial_context_length": rope["original_max_position_embeddings"],
        "swiglu_limit": 7.0,
        "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router"]},
    }
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
