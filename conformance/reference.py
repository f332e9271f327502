"""Writes what transformers computes, for the Go tests beside this file.

    python reference.py OUT FAMILY CASE

CASE is a key of families/FAMILY.json. OUT gets reference.json and values.npy (the
logits), all computed in float32. A case has these keys:

    hub           a published model; without it a random one is made, from the keys below
    model_type    and settings: its configuration, over SMALL; null removes one of those
    outer         settings beside text_config, for a model with a vision tower
    tokenizer     the hub name of another than the default
    as_in_memory  saves the tensors as transformers holds them, and not as it publishes them
    convert       the Go test also converts the folder to GGUF

families/FAMILY.py, if there is one, may define tokenizer(text) to make a tokenizer of
the family's kind, adjust(case, model) to set weights that must lie in some range, and
rewrite(case, folder) to give the files a published layout.
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer

# More than a page of the attention cache, and than the windows of the cases.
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
FAMILIES = Path(__file__).parent / "families"


def save_random(name: str, case: dict, hooks: dict, folder: Path) -> None:
    """Saves a small model whose every weight, gain and bias matters to the result."""
    torch.manual_seed(1)
    tokenizer = hooks["tokenizer"](PROMPT) if "tokenizer" in hooks else AutoTokenizer.from_pretrained(case.get("tokenizer", TOKENIZER))
    settings = {"vocab_size": len(tokenizer), **SMALL, **case["settings"]}
    settings = {key: value for key, value in settings.items() if value is not None or key not in SMALL}
    if "outer" in case:
        settings = {"text_config": settings, **case["outer"]}
    model = loader(case).from_config(AutoConfig.for_model(case["model_type"], **settings))
    for key, weight in model.named_parameters():
        # Gains start at 1, or at 0 in the families that add 1 to them.
        weight.normal_(mean=weight.mean().item() if "norm" in key.lower() else 0.0, std=0.1)
    hooks.get("adjust", lambda *_: None)(name, model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if case.get("as_in_memory"):
        save_file({key: value.clone() for key, value in model.state_dict().items()}, folder / "model.safetensors", metadata={"format": "pt"})


def loader(case: dict) -> type:
    return AutoModelForImageTextToText if "outer" in case else AutoModelForCausalLM


def predict(source: str, case: dict) -> tuple[torch.Tensor, dict]:
    model = loader(case).from_pretrained(source, dtype=torch.float32, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(source)
    prompt = tokenizer(PROMPT, return_tensors="pt")
    ids = prompt.input_ids[0].tolist()
    answer = model.generate(**prompt, do_sample=False, max_new_tokens=NEW_TOKENS, output_logits=True, return_dict_in_generate=True)
    greedy = answer.sequences[0, len(ids) :].tolist()
    return model(**prompt).logits[0], {
        "prompt": PROMPT,
        "prompt_ids": ids,
        "greedy_ids": greedy,
        "greedy_text": tokenizer.decode(greedy, skip_special_tokens=True),
        "runners_up": [runner_up(logits[0]) for logits in answer.logits],
    }


def runner_up(logits: torch.Tensor) -> dict:
    """The second best token, and how many standard deviations it is behind the best."""
    best = logits.topk(2)
    return {"id": best.indices[1].item(), "gap": ((best.values[0] - best.values[1]) / logits.std()).item()}


def write_reference(out: Path, family: str, name: str) -> None:
    case = json.loads((FAMILIES / f"{family}.json").read_text(encoding="utf-8"))[name]
    script = FAMILIES / f"{family}.py"
    hooks = runpy.run_path(str(script)) if script.exists() else {}
    out.mkdir(parents=True, exist_ok=True)
    folder = out / "model"
    if "hub" not in case:
        save_random(name, case, hooks, folder)
    values, reference = predict(case.get("hub", str(folder)), case)
    if "hub" in case:
        folder = Path(hf_hub_download(case["hub"], "config.json")).parent
    hooks.get("rewrite", lambda *_: None)(name, Path(folder))
    np.save(out / "values.npy", values.numpy())
    (out / "reference.json").write_text(json.dumps({**reference, "folder": str(folder)}), encoding="utf-8")


if __name__ == "__main__":
    with torch.no_grad():
        write_reference(Path(sys.argv[1]), *sys.argv[2:])
