"""Writes what transformers computes for a chat with images, for images_test.go.

    python images.py OUT CASE

CASE is a key of images.json. OUT gets the pictures, reference.json and values.npy: the
logits after the prompt, and after each of a few more tokens. A case has these keys:

    hub           a published model; without it a random one is made, from the keys below
    model_type    and settings: its text_config, over reference.py's SMALL
    outer         the settings beside text_config
    processor     the name and the settings of its image processor
    marker        what the chat template writes for an image
    tokens        the special tokens that it needs, by the settings that hold their ids
    template      a published chat template, in shared/templates, in place of TEMPLATE
    hooks         the file in families/ whose tokenizer and adjust are used
    convert_flags for llama.cpp's converter, when the Go test converts the text model
    image_tokens  the Go test's --image-tokens

That converter does not write LLaVA's mmproj file, so this runs llama.cpp's older one, which
it finds from LLAMA_CONVERT.
"""

import json
import os
import runpy
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from reference import FAMILIES, PROMPT, SMALL, TOKENIZER
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor, AutoTokenizer

# Like many published ones, it shows nothing of content that is a string.
TEMPLATE = (
    "{% if bos_token == '<bos>' %}<bos>{% endif %}{% for message in messages %}<|im_start|>{{ message.role }}\n{% for part in message.content %}"
    "{% if part.type == 'image' %}MARKER{% elif part.type == 'text' %}{{ part.text }}{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
# Each turn is its text before an image, the image's size if it has one, and its text after.
TURNS = [("", (250, 130), "What is this?"), ("A pattern.", None, ""), ("And this one ", (41, 97), " here?")]
CONTINUATION = " It is another one"


def draw(size: tuple[int, int]) -> Image.Image:
    """Has both gradients and noise, so that any error of place or of filter shows."""
    y, x = np.mgrid[: size[1], : size[0]]
    smooth = np.stack([x * 255 / size[0], y * 255 / size[1], (x * y) % 256], axis=-1)
    return Image.fromarray((0.6 * smooth + np.random.default_rng(size[0]).uniform(0, 100, smooth.shape)).astype(np.uint8))


def save_random(case: dict, folder: Path) -> None:
    torch.manual_seed(1)
    hooks = runpy.run_path(str(FAMILIES / f"{case['hooks']}.py")) if "hooks" in case else {}
    tokenizer = hooks["tokenizer"](PROMPT) if "tokenizer" in hooks else AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.add_tokens(list(case["tokens"].values()), special_tokens=True)
    if case["model_type"] == "idefics3":
        tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolVLM-256M-Instruct")
    tokenizer.chat_template = TEMPLATE.replace("MARKER", case["marker"])
    if "template" in case:
        tokenizer.chat_template = (Path(__file__).parents[2] / "shared" / "templates" / case["template"]).read_text(encoding="utf-8")
    ids = {key: tokenizer.convert_tokens_to_ids(token) for key, token in case["tokens"].items()}
    text = {"vocab_size": len(tokenizer), **SMALL, "max_position_embeddings": 512, "pad_token_id": 0, **case["settings"]}
    model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(case["model_type"], text_config=text, **ids, **case["outer"]))
    for key, weight in model.named_parameters():
        weight.normal_(mean=weight.mean().item() if "norm" in key.lower() or "ln_q" in key or "patch_ln" in key else 0.0, std=0.1)
    for key, buffer in model.named_buffers():  # Gemma 4's
        if key.endswith(("put_min", "put_max")):
            buffer.uniform_(1.5, 2.5).mul_(-1 if key.endswith("min") else 1)
        elif key.endswith(("std_bias", "std_scale")):
            buffer.uniform_(0.5, 1.5)
    hooks.get("adjust", lambda *_: None)("", model)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    image_processor(case).save_pretrained(folder)
    tensors = dict(as_published(case["model_type"], *item) for item in load_file(folder / "model.safetensors").items())
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    if case["model_type"] == "llava":
        convert_llava(model, folder.parent)


def as_published(model_type: str, name: str, tensor: torch.Tensor) -> tuple[str, torch.Tensor]:
    if model_type in ("gemma3", "llava"):
        name = name.replace("vision_tower.", "vision_tower.vision_model.")
    elif model_type == "qwen3_vl_moe" and ".experts." in name:
        tensor = tensor.transpose(1, 2)
    return name, tensor.contiguous().clone()


def convert_llava(model: torch.nn.Module, out: Path) -> None:
    """The old converter wants the tower and the projector apart, and the tower as transformers 4 nested it."""
    source, clip, nested = Path(os.environ["LLAMA_CONVERT"]).parent, out / "clip", torch.nn.Module()
    model.config.vision_config.save_pretrained(clip)
    nested.vision_model = AutoModelForImageTextToText.from_pretrained(out / "model").model.vision_tower
    torch.save(model.model.multi_modal_projector.state_dict(prefix="multi_modal_projector."), clip / "llava.projector")
    arguments = ["", "-m", str(clip), "--llava-projector", str(clip / "llava.projector"), "--clip-model-is-vision", "--use-f32"]
    sys.path.insert(0, str(source / "gguf-py"))
    with mock.patch("sys.argv", arguments), mock.patch.object(transformers.CLIPVisionModel, "from_pretrained", return_value=nested):
        runpy.run_path(str(source / "tools" / "mtmd" / "legacy-models" / "convert_image_encoder_to_gguf.py"))
    (clip / "mmproj-model-f32.gguf").rename(out / "mmproj.gguf")


def image_processor(case: dict):
    """Takes the one that scales with PIL, where there is one."""
    name, settings = case["processor"]
    return getattr(transformers, name + ("ImageProcessor" if name == "Gemma4Unified" else "ImageProcessorPil"))(**settings)


def expand(case: dict, pixels: dict, image: int) -> str:
    """Is for the models whose processors also need one for videos or sound."""
    if "image_grid_thw" in pixels:
        return "<|vision_start|>" + "<|image_pad|>" * (int(pixels["image_grid_thw"][image].prod()) // 4) + "<|vision_end|>"
    return "<|image>" + "<|image|>" * int(pixels["num_soft_tokens_per_image"][image]) + "<image|>"


def processor_of(case: dict, folder: Path):
    if "hub" in case:
        return AutoProcessor.from_pretrained(folder, backend="pil")
    extra = {"image_token": "<image_soft_token>", "boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
    tokenizer = AutoTokenizer.from_pretrained(folder, extra_special_tokens=extra if case["model_type"] == "gemma3" else {})
    parts = {"image_processor": image_processor(case), "tokenizer": tokenizer}
    match case["model_type"]:
        case "idefics3":
            return transformers.Idefics3Processor(**parts, image_seq_len=4)
        case "llava":
            return transformers.LlavaProcessor(**parts, patch_size=7, vision_feature_select_strategy="default", num_additional_image_tokens=1)
        case "gemma3":
            return transformers.Gemma3Processor(**parts, image_seq_length=case["outer"]["mm_tokens_per_image"])

    def process(text: str, images: list, **_) -> dict:
        pixels = dict(parts["image_processor"](images[0], return_tensors="pt"))
        first, *rest = text.split(case["marker"])
        ids = tokenizer(first + "".join(expand(case, pixels, i) + after for i, after in enumerate(rest)), return_tensors="pt", add_special_tokens=False).input_ids
        pixels.pop("num_soft_tokens_per_image", None)
        return {**pixels, "input_ids": ids, "mm_token_type_ids": (ids == tokenizer.convert_tokens_to_ids(case["tokens"]["image_token_id"])).long()}

    return process


def write_reference(out: Path, name: str) -> None:
    case = json.loads((Path(__file__).parent / "images.json").read_text(encoding="utf-8"))[name]
    out.mkdir(parents=True, exist_ok=True)
    folder = out / "model"
    if "hub" in case:
        folder = Path(snapshot_download(case["hub"], allow_patterns=["*.json", "model.safetensors"], ignore_patterns=["*/*"]))
    else:
        save_random(case, folder)
    messages, turns, images = [], [], []
    for i, (before, size, after) in enumerate(TURNS[:1] if "hub" in case else TURNS):
        parts = [{"type": "text", "text": before}, {"type": "image"} if size else {}, {"type": "text", "text": after}]
        messages.append({"role": "assistant" if i % 2 else "user", "content": [part for part in parts if part and part.get("text") != ""]})
        turns.append({"role": messages[-1]["role"], "before": before, "after": after, "image": str(out / f"{i}.png") if size else ""})
        if size:
            images.append(draw(size))
            images[-1].save(turns[-1]["image"])
    tokenizer, processor = AutoTokenizer.from_pretrained(folder), processor_of(case, folder)
    prompt = (processor if "hub" in case else tokenizer).apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    options = {"size": {"longest_edge": 512}} if "hub" in case else {}  # one tile and not five, to be quick
    inputs = processor(text=prompt + CONTINUATION, images=[images], return_tensors="pt", **options)
    more = len(tokenizer(CONTINUATION, add_special_tokens=False).input_ids)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    if case.get("model_type") == "gemma4_unified":  # left to itself, its forward pass does not mask as generate does
        embeddings = model.get_input_embeddings()(inputs["input_ids"])
        inputs["attention_mask"] = model.create_masks_for_generate(model.config, embeddings, None, None, None, inputs["mm_token_type_ids"])
    np.save(out / "values.npy", model(**inputs).logits[0, -1 - more :].numpy())
    ids = inputs["input_ids"][0].tolist()
    reference = {"folder": str(folder), "turns": turns, "prompt_ids": ids[:-more], "more_ids": ids[-more:]}
    (out / "reference.json").write_text(json.dumps(reference), encoding="utf-8")


if __name__ == "__main__":
    with torch.no_grad():
        write_reference(Path(sys.argv[1]), sys.argv[2])
