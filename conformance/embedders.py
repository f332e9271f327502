"""Writes what transformers computes for embedding models and rerankers, for embedders_test.go.

    python embedders.py OUT CASE...

CASE is a key of embedders.json. OUT/CASE gets reference.json, and the model unless it is
a published one. A case has these keys:

    hub         a published model; bare if it has no files of sentence-transformers
    model_type  and settings: a random model's configuration, over SMALL
    tokenizer   a key of TOKENIZERS
    pooling     "mean", "cls" or "lasttoken"
    dense       each Dense module's outputs, activation and whether it has a bias
    similarity  "dot" for a model that does not normalise
    experts     how many Nomic's mixture has
    reranks     "classifier", or "yes" for a decoder that is asked in words
    convert     the flags with which the Go test also converts the folder to GGUF
"""

import json
import os
import shutil
import sys
from pathlib import Path

import torch
from gguf import GGUFReader
from huggingface_hub import hf_hub_download
from reference import PROMPT, TOKENIZER
from safetensors.torch import load_file, save_file
from tokenizers import processors
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer, Qwen2Tokenizer

TEXTS = ["A cat.", "Naïve rain falls on Zürich, 2,000 times a year!", "", PROMPT]
QUERY = "How many steps did the keeper climb?"
DOCUMENTS = [PROMPT, "He climbed 112 steps.", "A cat.", "Naïve rain falls on Zürich, 2,000 times a year!", "Stairs have steps."]
SMALL = {"hidden_size": 128, "intermediate_size": 192, "num_hidden_layers": 3, "num_attention_heads": 4, "max_position_embeddings": 256}
XLM = "FacebookAI/xlm-roberta-base"

# Qwen3-Reranker's prompt, which llama.cpp's converter writes too.
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"
QUESTION = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and the Instruct provided. "
    'Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n<Instruct>: %s\n<Query>: %s\n<Document>: %s<|im_end|>\n'
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


def qwen_tokenizer() -> Qwen2Tokenizer:
    """Qwen's vocabulary, which appends an end token other than its eos_token, as Qwen3-Embedding's does."""
    fields = GGUFReader(Path(os.environ["CONFORMANCE_VOCABS"]) / "ggml-vocab-qwen2.gguf").fields
    tokens = fields["tokenizer.ggml.tokens"].contents()
    end = tokens.index("<|endoftext|>")
    merges = [tuple(merge.split(" ")) for merge in fields["tokenizer.ggml.merges"].contents()]
    tokenizer = Qwen2Tokenizer(vocab={token: i for i, token in enumerate(tokens[: end + 3])}, merges=merges, eos_token="<|im_end|>")
    appended = processors.TemplateProcessing(single="$A <|endoftext|>", pair="$A $B <|endoftext|>", special_tokens=[("<|endoftext|>", end)])
    tokenizer.backend_tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), appended])
    return tokenizer


TOKENIZERS = {
    "wordpiece": lambda: AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"),
    "unigram": lambda: AutoTokenizer.from_pretrained(XLM),
    "bpe": lambda: AutoTokenizer.from_pretrained(TOKENIZER),
    "qwen": qwen_tokenizer,
}


class Mixture(torch.nn.Module):
    """The experts of nomic-embed-text-v2-moe, which transformers lacks, under their published names."""

    def __init__(self, width: int, inner: int, count: int) -> None:
        super().__init__()
        self.count = count
        self.router = torch.nn.ModuleDict({"layer": torch.nn.Linear(width, count, bias=False)})
        self.experts = torch.nn.Module()
        self.experts.bias = torch.nn.Parameter(torch.zeros(width))
        self.experts.mlp = torch.nn.ParameterDict({name: torch.zeros(count * inner, width) for name in ("w1", "w2")})

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shares = self.router["layer"](x).softmax(-1)
        shares = shares * (shares >= shares.topk(2).values[..., -1:])
        matrices = zip(self.experts.mlp["w1"].chunk(self.count), self.experts.mlp["w2"].chunk(self.count))
        return self.experts.bias + sum(shares[..., i, None] * (torch.nn.functional.gelu(x @ up.T) @ down) for i, (up, down) in enumerate(matrices))


def add_experts(model: torch.nn.Module, count: int) -> None:
    width, inner = model.config.hidden_size, model.config.intermediate_size
    for i, layer in enumerate(model.layers):
        layer.mlp = Mixture(width, inner, count) if i % 2 else torch.nn.Sequential()
        if i % 2 == 0:
            for name, module in {"fc1": torch.nn.Linear(width, inner), "act": torch.nn.GELU(), "fc2": torch.nn.Linear(inner, width)}.items():
                layer.mlp.add_module(name, module)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def publish_config(case: dict, folder: Path) -> None:
    """Gives config.json what the published one has, and transformers does not save."""
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    if case["model_type"] == "qwen3":
        config["architectures"] = ["Qwen3ForCausalLM"]
    elif case["model_type"] == "nomic_bert":
        for old, new in {"n_embd": "hidden_size", "n_layer": "num_hidden_layers", "n_head": "num_attention_heads", "n_inner": "intermediate_size"}.items():
            config[old] = config.pop(new) if "experts" in case else config[new]
        config |= {"activation_function": "swiglu", "n_positions": 8192, "max_trained_positions": 2048, "rotary_emb_base": 1000, "rotary_emb_fraction": 1.0}
        config |= {"rotary_emb_scale_base": None, "scale_attn_weights": True, "fused_dropout_add_ln": True, "pad_vocab_size_multiple": 64}
        config |= dict.fromkeys(["causal", "prenorm", "qkv_proj_bias", "mlp_fc1_bias", "mlp_fc2_bias", "rotary_emb_interleaved", "use_rms_norm"], False)
    if "experts" in case:
        config |= {"activation_function": "gelu", "moe_every_n_layers": 2, "moe_top_k": 2, "num_experts": case["experts"], "ffn_div": 1}
    write_json(folder / "config.json", config)


def save_modules(case: dict, folder: Path, width: int, tokenizer: object) -> None:
    """Writes the files of sentence-transformers."""
    modules = [("Transformer", "")]
    if case.get("reranks") == "yes":
        modules.append(("LogitScore", "1_LogitScore"))
        yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
        write_json(folder / "1_LogitScore/config.json", {"true_token_id": yes, "false_token_id": no})
        write_json(folder / "config_sentence_transformers.json", {"model_type": "CrossEncoder", "prompts": {"query": INSTRUCTION}, "default_prompt_name": "query"})
        texts = tuple('{{ messages | selectattr("role", "eq", "%s") | map(attribute="content") | first }}' % role for role in ("system", "query", "document"))
        (folder / "chat_template.jinja").write_text(QUESTION % texts + "\n", encoding="utf-8")  # Jinja drops the last newline
        (folder / "README.md").write_text("# Qwen3-Reranker", encoding="utf-8")  # by which the converter knows it
    elif "pooling" in case:
        modules.append(("Pooling", "1_Pooling"))
        write_json(folder / "1_Pooling/config.json", {"embedding_dimension": width, "pooling_mode": case["pooling"]})
        write_json(folder / "config_sentence_transformers.json", {"similarity_fn_name": case.get("similarity", "cosine")})
        for outputs, activation, bias in case.get("dense", []):
            path = f"{len(modules)}_Dense"
            modules.append(("Dense", path))
            write_json(folder / path / "config.json", {"in_features": width, "out_features": outputs, "bias": bias, "activation_function": f"torch.nn.modules.{activation}"})
            save_file(torch.nn.ModuleDict({"linear": torch.nn.Linear(width, outputs, bias)}).state_dict(), folder / path / "model.safetensors")
            width = outputs
        if "similarity" not in case:
            modules.append(("Normalize", f"{len(modules)}_Normalize"))
    write_json(folder / "modules.json", [{"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"} for i, (kind, path) in enumerate(modules)])


def loader(case: dict) -> type:
    return {"classifier": AutoModelForSequenceClassification, "yes": AutoModelForCausalLM}.get(case.get("reranks"), AutoModel)


def make_random(case: dict, folder: Path) -> tuple[torch.nn.Module, object]:
    """Saves a small model whose every weight, gain and bias matters to the result."""
    torch.manual_seed(1)
    tokenizer = TOKENIZERS[case["tokenizer"]]()
    config = AutoConfig.for_model(case["model_type"], vocab_size=len(tokenizer), **SMALL | case.get("settings", {}))
    model = loader(case).from_config(config, attn_implementation="eager").eval()
    if "experts" in case:
        add_experts(model, case["experts"])
    for key, weight in model.named_parameters():
        weight.normal_(mean=weight.mean().item() if "norm" in key.lower() else 0.0, std=0.1)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    if case["tokenizer"] == "unigram":
        shutil.copy(hf_hub_download(XLM, "sentencepiece.bpe.model"), folder)
    publish_config(case, folder)
    save_modules(case, folder, config.hidden_size, tokenizer)
    return model, tokenizer


def embed(case: dict, folder: Path, model: torch.nn.Module, tokenizer: object) -> dict:
    texts = [text for text in TEXTS if tokenizer(text).input_ids]
    ids = tokenizer(texts).input_ids
    states = [model(torch.tensor([text])).last_hidden_state[0] for text in ids]
    vectors = torch.stack([{"mean": rows.mean(dim=0), "cls": rows[0], "lasttoken": rows[-1]}[case["pooling"]] for rows in states])
    for i, (_, activation, _) in enumerate(case.get("dense", []), 2):
        dense = load_file(folder / f"{i}_Dense/model.safetensors")
        vectors = torch.nn.functional.linear(vectors, dense["linear.weight"], dense.get("linear.bias"))
        vectors = vectors.tanh() if activation.endswith("Tanh") else vectors
    return {"texts": texts, "ids": ids, "vectors": (vectors if "similarity" in case else torch.nn.functional.normalize(vectors)).tolist()}


def rerank(case: dict, _: Path, model: torch.nn.Module, tokenizer: object) -> dict:
    if case["reranks"] == "yes":
        yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
        pairs = [tokenizer(QUESTION % (INSTRUCTION, QUERY, document), return_tensors="pt") for document in DOCUMENTS]
        scores = [logits[yes] - logits[no] for logits in (model(**pair).logits[0, -1] for pair in pairs)]
    else:
        pairs = [tokenizer(QUERY, document, return_tensors="pt") for document in DOCUMENTS]
        scores = [model(**pair).logits for pair in pairs]
    return {"query": QUERY, "texts": DOCUMENTS, "ids": [pair.input_ids[0].tolist() for pair in pairs], "scores": [score.item() for score in scores]}


def keep_pooler(folder: Path, copy: Path) -> None:
    """Copies a BERT cross-encoder with its pooler under a name that llama.cpp's converter does not drop."""
    shutil.copytree(folder, copy)
    tensors = load_file(folder / "model.safetensors")
    save_file({name.replace("bert.pooler.", "classifier."): tensor for name, tensor in tensors.items()}, copy / "model.safetensors")


def write_reference(out: Path, case: dict) -> None:
    out.mkdir(parents=True, exist_ok=True)
    folder = out / "model"
    if "hub" in case:
        model = loader(case).from_pretrained(case["hub"], dtype=torch.float32, attn_implementation="eager")
        tokenizer = AutoTokenizer.from_pretrained(case["hub"])
        names = ["tokenizer.json", "config.json"] if "bare" in case else ["1_Pooling/config.json", "sentence_bert_config.json", "modules.json"]
        snapshot = [Path(hf_hub_download(case["hub"], name)) for name in names][-1].parent
        shutil.copytree(snapshot, folder, copy_function=lambda source, link: os.symlink(Path(source).resolve(), link))
        if "reranks" in case:
            keep_pooler(folder, out / "pooled")
    else:
        model, tokenizer = make_random(case, folder)
    write_json(out / "reference.json", (rerank if "reranks" in case else embed)(case, folder, model, tokenizer))


if __name__ == "__main__":
    cases = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    with torch.no_grad():
        for name in sys.argv[2:]:
            shutil.rmtree(Path(sys.argv[1]) / name, ignore_errors=True)
            write_reference(Path(sys.argv[1]) / name, cases[name])
