"""Prints, as JSON, what the tokenizers of transformers make of some texts.

usage: tokenizer_reference.py fetch MODEL   downloads a model's tokenizer files and prints their folder
       tokenizer_reference.py encode JOBS.json   encodes each job's texts, singly and in pairs
"""

import json
import sys
from pathlib import Path


def fetch(model):
    from huggingface_hub import hf_hub_download, list_repo_files

    names = {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json"}
    paths = [hf_hub_download(model, name) for name in names & set(list_repo_files(model))]
    return str(Path(paths[0]).parent)


def encode(path):
    from transformers import AutoTokenizer

    jobs = json.loads(Path(path).read_text(encoding="utf-8"))
    results = []
    for folder in jobs["Folders"]:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        pairs = [tokenizer(a, b, return_token_type_ids=True) for a, b in jobs["Pairs"]]
        results.append({
            "IDs": tokenizer(jobs["Texts"])["input_ids"],
            "Pairs": [{"IDs": pair["input_ids"], "Types": pair["token_type_ids"]} for pair in pairs],
        })
    return results


print(json.dumps({"fetch": fetch, "encode": encode}[sys.argv[1]](sys.argv[2])))
