"""Hooks for DeepSeek V4, whose published folders differ from what transformers saves."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
FP4_EXPONENT = -6
RATIOS = {"sliding_attention": 0, "compressed_sparse_attention": 4, "heavily_compressed_attention": 128}
UNPUBLISHED = ("layer_types", "mlp_layer_types", "compress_rates", "rope_parameters", "partial_rotary_factor")


def fp4_codes(weight: torch.Tensor) -> torch.Tensor:
    return (weight.unsqueeze(-1) / 2.0**FP4_EXPONENT - FP4_VALUES).abs().argmin(-1)


def adjust(case: str, model: torch.nn.Module) -> None:
    """Fills the routers' buffers, and makes the streams' mixing and the sinks matter."""
    config = model.config
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(std=0.1)
        if name.endswith("tid2eid"):
            buffer.copy_(torch.rand(config.vocab_size, config.n_routed_experts).topk(config.num_experts_per_tok).indices)
    for name, weight in model.named_parameters():
        if name.endswith(("base", "sinks", "position_bias")):
            weight.normal_(std=1.0)
        if name.endswith("scale"):
            weight.uniform_(0.2, 0.6)
        if case == "published" and ".experts." in name:
            # weft rounds the inputs of these to 8 bits, so they are kept small.
            weight.copy_(FP4_VALUES[fp4_codes(weight / 3)] * 2.0**FP4_EXPONENT)


def rewrite(case: str, folder: Path) -> None:
    if case != "published":
        return
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    scaling = config["rope_parameters"]["compress"]
    config |= {
        "compress_ratios": [RATIOS[kind] for kind in config["layer_types"]] + [0],
        "num_hash_layers": config["mlp_layer_types"].count("hash_moe"),
        "qk_rope_head_dim": int(config["head_dim"] * config["partial_rotary_factor"]),
        "rope_scaling": {"type": "yarn"} | {key: scaling[key] for key in ("factor", "original_max_position_embeddings", "beta_fast", "beta_slow")},
        "expert_dtype": "fp4",
        "topk_method": "noaux_tc",
    }
    config = {key: value for key, value in config.items() if key not in UNPUBLISHED}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")

    tensors = {published_name(name): value for name, value in load_file(folder / "model.safetensors").items()}
    for name in [name for name in tensors if ".experts." in name]:
        codes = fp4_codes(tensors[name])
        tensors[name] = (codes[:, 0::2] | codes[:, 1::2] << 4).to(torch.uint8).view(torch.int8)
        scales = torch.full((codes.shape[0], codes.shape[1] // 32), 127 + FP4_EXPONENT, dtype=torch.uint8)
        tensors[name.removesuffix("weight") + "scale"] = scales.view(torch.float8_e8m0fnu)
    tensors["mtp.0.enorm.weight"] = torch.ones(config["hidden_size"])
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})


def published_name(name: str) -> str:
    name = name.removeprefix("model.").replace(".attn.norm.", ".attn.kv_norm.")
    return name.replace("embed_tokens.", "embed.").replace("lm_head.", "head.").replace("hc_head.hc_", "hc_head_")
