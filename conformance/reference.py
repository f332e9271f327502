"""Writes what transformers computes, for the Go tests beside this file.

    python reference.py OUT MODEL...

A MODEL is a hub name, or a key of RANDOM. Each gets OUT/<its position>/ with
reference.json and logits.npy, all computed in float32.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

# More than a page of the attention cache, and than the windows below.
PROMPT = (
    "The lighthouse keeper climbed the 112 steps every evening, trimmed the wick, and wrote the "
    "weather in a book that nobody read. In the winter of 1887 a storm took the roof off the "
    "boathouse, and for nine days no ship could reach the island. He counted his candles, his "
    "biscuits and his matches, and on the tenth morning, when the sea had gone quiet, he saw"
)
NEW_TOKENS = 24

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
RANDOM = {
    "qwen2": ("qwen2", {"tie_word_embeddings": True, "rope_theta": 1e6}),
    "qwen3": ("qwen3", {"head_dim": 64}),
    "mistral": ("mistral", {"head_dim": 16, "sliding_window": 24}),
    "llama3": ("llama", {"rope_theta": 5e5, "rope_scaling": LLAMA3_ROPE}),
}


def save_random(name: str, folder: Path) -> None:
    """Saves a small model whose every weight, gain and bias matters to the result."""
    torch.manual_seed(1)
    tokenizer = AutoTokenizer.from_pretrained(TOKENIZER)
    kind, settings = RANDOM[name]
    config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SMALL, **settings)
    model = AutoModelForCausalLM.from_config(config)
    for key, weight in model.named_parameters():
        weight.normal_(mean=1.0 if "norm" in key else 0.0, std=0.1)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def write_reference(name: str, out: Path) -> None:
    out.mkdir(parents=True)
    source = name
    if name in RANDOM:
        source = str(out / "model")
        save_random(name, Path(source))
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(source)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = prompt.input_ids[0].tolist()
    np.save(out / "logits.npy", model(**prompt).logits[0].numpy())
    greedy = model.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS)[0, len(ids) :].tolist()
    reference = {
        "folder": source if name in RANDOM else str(Path(hf_hub_download(name, "config.json")).parent),
        "prompt": PROMPT,
        "prompt_ids": ids,
        "greedy_ids": greedy,
        "greedy_text": tokenizer.decode(greedy, skip_special_tokens=True),
    }
    (out / "reference.json").write_text(json.dumps(reference), encoding="utf-8")


if __name__ == "__main__":
    with torch.no_grad():
        for position, model_name in enumerate(sys.argv[2:]):
            write_reference(model_name, Path(sys.argv[1], str(position)))
