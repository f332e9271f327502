"""Hooks for the families with DeepSeek's router, whose published folders are alike."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

FP8_STEP = 2.0**-8
FP8_BLOCK = 64
INT4_STEP = 2.0**-5
INT4_GROUP = 32
# The tokens that llama.cpp's converter wants in a GLM's vocabulary, in place of unused ones.
GLM_TOKENS = {"<repo_name>": "[gMASK]", "<reponame>": "<|user|>", "<file_sep>": "<|observation|>"}


def is_fp8(name: str) -> bool:
    return ".layers." in name and ("_proj" in name or ".experts." in name) and not name.endswith("bias")


def adjust(case: str, model: torch.nn.Module) -> None:
    """Gives the routers a bias. In a case named ...fp8 or ...int4, rounds matrices to values that the type holds."""
    for name, buffer in model.named_buffers():
        if name.endswith("e_score_correction_bias"):
            buffer.normal_(std=0.1)
    for name, weight in model.named_parameters():
        if case.endswith("fp8") and is_fp8(name):
            weight.copy_((weight / FP8_STEP).to(torch.float8_e4m3fn).float() * FP8_STEP)
        if case.endswith("int4") and ".experts." in name:
            weight.copy_((weight / INT4_STEP).round().clamp(-7, 7) * INT4_STEP)


def rewrite(case: str, folder: Path) -> None:
    """Adds what published folders have and transformers does not save: a draft layer, and quantised weights."""
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    # transformers saves Kimi K2.5's layers under the name that is published only for its vision tower's.
    tensors = {name.replace("model.blocks.", "model.layers."): value for name, value in load_file(folder / "model.safetensors").items()}
    if config["model_type"] in {"deepseek_v3", "glm4_moe", "glm4_moe_lite"}:
        add_draft_layer(config, tensors)
    if case.endswith("fp8"):
        store_as_fp8(config, tensors)
    if case.endswith("int4"):
        store_as_int4(config, tensors)
    if "rotary_dim" in config:  # MiniMax publishes this alone
        config.pop("partial_rotary_factor", None)
        config["rope_parameters"].pop("partial_rotary_factor")
        config["use_mtp"] = True  # which transformers would take for an option of generate
    if config["model_type"].startswith("glm"):
        for path in folder.glob("tokenizer*.json"):
            text = path.read_text(encoding="utf-8")
            for unused, token in GLM_TOKENS.items():
                text = text.replace(unused, token)
            path.write_text(text, encoding="utf-8")
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")


def add_draft_layer(config: dict, tensors: dict) -> None:
    layers, width = config["num_hidden_layers"], config["hidden_size"]
    last, draft = f"model.layers.{layers - 1}.", f"model.layers.{layers}."
    tensors |= {name.replace(last, draft): value.clone() for name, value in tensors.items() if name.startswith(last)}
    tensors |= {f"{draft}{norm}.weight": torch.ones(width) for norm in ("enorm", "hnorm", "shared_head.norm")}
    tensors[f"{draft}eh_proj.weight"] = torch.zeros(width, 2 * width)
    config.pop("num_mtp_layers", None)
    config["num_nextn_predict_layers"] = 1


def store_as_fp8(config: dict, tensors: dict) -> None:
    for name in list(filter(is_fp8, tensors)):
        rows, columns = tensors[name].shape
        scales = FP8_STEP / 2.0 ** torch.randint(2, (-(-rows // FP8_BLOCK), -(-columns // FP8_BLOCK)))
        each = scales.repeat_interleave(FP8_BLOCK, 0).repeat_interleave(FP8_BLOCK, 1)[:rows, :columns]
        tensors[name], tensors[f"{name}_scale_inv"] = (tensors[name] / each).to(torch.float8_e4m3fn), scales
    config["quantization_config"] = {"activation_scheme": "dynamic", "fmt": "e4m3", "quant_method": "fp8", "weight_block_size": [FP8_BLOCK, FP8_BLOCK]}


def store_as_int4(config: dict, tensors: dict) -> None:
    for name in [name for name in tensors if ".experts." in name]:
        weight = tensors.pop(name)
        rows, columns = weight.shape
        scales = INT4_STEP * (2.0 * torch.randint(2, (rows, columns // INT4_GROUP)) - 1)
        codes = (weight / scales.repeat_interleave(INT4_GROUP, 1)).long() + 8
        tensors[f"{name}_packed"] = (codes.view(rows, -1, 8) << 4 * torch.arange(8)).sum(-1).int()
        tensors[f"{name}_scale"], tensors[f"{name}_shape"] = scales.bfloat16(), torch.tensor(weight.shape, dtype=torch.int32)
    weights = {"num_bits": 4, "type": "int", "strategy": "group", "group_size": INT4_GROUP, "symmetric": True}
    settings = {"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"group_0": {"weights": weights}}}
    config.get("text_config", config)["quantization_config"] = settings
