"""Writes what transformers computes, for the Go tests beside this file.

    python reference.py OUT MODEL...

A MODEL is a hub name, or a key of RANDOM. Each gets OUT/<its position>/ with
reference.json and values.npy (logits, or an embedding model's vectors), all
computed in float32.
"""

import copy
import json
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

# More than a page of the attention cache, and than the windows below.
PROMPT = (
    "The lighthouse keeper climbed the 112 steps every evening, trimmed the wick, and wrote the "
    "weather in a book that nobody read. In the winter of 1887 a storm took the roof off the "
    "boathouse, and for nine days no ship could reach the island. He counted his candles, his "
    "biscuits and his matches, and on the tenth morning, when the sea had gone quiet, he saw"
)
NEW_TOKENS = 24

TEXTS = ["A cat.", "Naïve rain falls on Zürich, 2,000 times a year!", "", PROMPT]

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
QWEN_EXPERTS = {"head_dim": 64, "moe_intermediate_size": 96, "num_experts": 12, "num_experts_per_tok": 3}
GEMMA = {
    "head_dim": 64,
    "query_pre_attn_scalar": 48,
    "sliding_window": 24,
    "sliding_window_pattern": 2,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
SIGLIP = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}


def phi3(short_context: int, **settings) -> tuple[str, dict]:
    pairs = int(16 * settings.get("partial_rotary_factor", 1))
    rope = {
        "type": "longrope",
        "short_factor": [1 + i / 8 for i in range(pairs)],
        "long_factor": [1.0 + i for i in range(pairs)],
    }
    return "phi3", {"original_max_position_embeddings": short_context, "rope_scaling": rope, "pad_token_id": 0, **settings}


RANDOM = {
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "rope_theta": 1e6}),
    "qwen3": ("qwen3", {"head_dim": 64}),
    "mistral": ("mistral", {"head_dim": 16, "sliding_window": 24}),
    "llama3": ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE}),
    "yarn": ("qwen3", {"head_dim": 64, "rope_scaling": YARN}),
    "qwen3moe": ("qwen3_moe", {**QWEN_EXPERTS, "norm_topk_prob": True}),
    "qwen3moe-fused": ("qwen3_moe", {**QWEN_EXPERTS, "norm_topk_prob": False}),
    "mixtral": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2}),
    "mixtral-fused": ("mixtral", {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 24}),
    "gemma3": ("gemma3_text", GEMMA),
    "gemma3-vision": ("gemma3", GEMMA),
    # weft chooses LongRoPE's factors by its context of 128, and transformers by the text's length.
    "phi3-short": phi3(128, sliding_window=24),
    "phi3-long": phi3(64, partial_rotary_factor=0.75),
    "bert-cls": ("bert", {}),
}


def save_random(name: str, folder: Path) -> None:
    """Saves a small model whose every weight, gain and bias matters to the result."""
    torch.manual_seed(1)
    kind, settings = RANDOM[name]
    tokenizer = AutoTokenizer.from_pretrained(EMBEDDER if kind == "bert" else TOKENIZER)
    settings = copy.deepcopy({"vocab_size": len(tokenizer), **SMALL, **settings})
    if kind == "bert":
        del settings["num_key_value_heads"]
    if kind == "gemma3":
        settings = {"text_config": settings, "vision_config": SIGLIP, "mm_tokens_per_image": 4}
    model = (AutoModel if kind == "bert" else AutoModelForCausalLM).from_config(AutoConfig.for_model(kind, **settings))
    for key, weight in model.named_parameters():
        is_gain = key.lower().endswith("norm.weight") and "gemma" not in kind
        weight.normal_(mean=1.0 if is_gain else 0.0, std=0.1)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if name.endswith("-fused"):  # the experts as transformers holds them in memory
        save_file(model.state_dict(), folder / "model.safetensors", metadata={"format": "pt"})
    if kind == "bert":
        (folder / "1_Pooling").mkdir()
        (folder / "1_Pooling/config.json").write_text('{"pooling_mode_cls_token": true}', encoding="utf-8")


def predict(source: str) -> tuple[torch.Tensor, dict]:
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(source)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = prompt.input_ids[0].tolist()
    greedy = model.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)[0, len(ids) :].tolist()
    return model(**prompt).logits[0], {
        "prompt": PROMPT,
        "prompt_ids": ids,
        "greedy_ids": greedy,
        "greedy_text": tokenizer.decode(greedy, skip_special_tokens=True),
    }


def embed(source: str) -> tuple[torch.Tensor, dict]:
    model = AutoModel.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    ids = AutoTokenizer.from_pretrained(source)(TEXTS).input_ids
    states = [model(torch.tensor([text])).last_hidden_state[0] for text in ids]
    pooled = torch.stack([rows.mean(dim=0) if source == EMBEDDER else rows[0] for rows in states])
    return torch.nn.functional.normalize(pooled), {"texts": TEXTS, "text_ids": ids}


def write_reference(name: str, out: Path) -> None:
    out.mkdir(parents=True)
    source = name
    if name in RANDOM:
        source = str(out / "model")
        save_random(name, Path(source))
    values, reference = (embed if name in (EMBEDDER, "bert-cls") else predict)(source)
    np.save(out / "values.npy", values.numpy())
    if name == EMBEDDER:
        hf_hub_download(name, "1_Pooling/config.json")
    reference["folder"] = source if name in RANDOM else str(Path(hf_hub_download(name, "config.json")).parent)
    (out / "reference.json").write_text(json.dumps(reference), encoding="utf-8")


if __name__ == "__main__":
    with torch.no_grad():
        for position, model_name in enumerate(sys.argv[2:]):
            write_reference(model_name, Path(sys.argv[1], str(position)))
