"""What PyTorch computes for training_test.go. Each command prints JSON."""

import json
import sys

import gguf
import torch
import torch.nn.functional as F
import transformers

torch.set_num_threads(1)


def interleave(rows, heads):
    """Reorder queries' or keys' rows from Hugging Face's order to GGUF's."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).transpose(1, 2).reshape(rows.shape)


def curve(first_weights, story, steps):
    """Train transformers' Llama as examples/tiny-llama trains its own."""
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(
        vocab_size=258, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4,
        num_key_value_heads=2, rms_norm_eps=1e-5, tie_word_embeddings=False))
    saved = {t.name: torch.tensor(t.data) for t in gguf.GGUFReader(first_weights).tensors}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 2)
    for name, parameter in model.named_parameters():
        value = saved.pop(names.get_name(name, [".weight"]))
        if "q_proj" in name or "k_proj" in name:
            order = interleave(torch.arange(len(value))[:, None], len(value) // 16)
            value = value[order.flatten().argsort()]
        parameter.data.copy_(value)
    assert not saved, saved.keys()

    optimizer = torch.optim.AdamW([
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.1},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0}], lr=0.005)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(step / 10, 1) * 2 ** (-step / 150))
    with open(story, "rb") as f:
        text = torch.tensor(list(f.read()))
    losses = []
    for step in range(int(steps)):
        starts = [(step * 4 + i) * 7919 % (len(text) - 64) for i in range(4)]
        batch = torch.stack([text[start:start + 65] for start in starts])
        loss = F.cross_entropy(model(batch[:, :-1]).logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return losses


def images():
    """A convolution and both poolings, with the gradients of the sum of their squares."""
    torch.manual_seed(0)
    x, w = torch.randn(2, 3, 11, 14, requires_grad=True), torch.randn(4, 3, 2, 3, requires_grad=True)
    y = F.conv2d(x, w, stride=(1, 2), padding=(2, 1), dilation=(2, 1))
    y = F.avg_pool2d(F.max_pool2d(y, (2, 3), (1, 2), (1, 1)), (3, 2), padding=(1, 0))
    y.square().sum().backward()
    return {name: t.flatten().tolist() for name, t in dict(x=x, w=w, y=y, dx=x.grad, dw=w.grad).items()}


def adapter(hub_name, out, prompt, count):
    """Save a random adapter for a Llama in both formats, and continue a prompt with and without it."""
    import huggingface_hub
    import peft

    folder = huggingface_hub.hf_hub_download(hub_name, "model.safetensors").removesuffix("model.safetensors")
    base = transformers.AutoModelForCausalLM.from_pretrained(hub_name, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_name)
    ids = tokenizer(prompt, return_tensors="pt").input_ids

    def greedy(model):
        return tokenizer.decode(model.generate(input_ids=ids, max_new_tokens=int(count), do_sample=False)[0, ids.shape[1]:])

    plain = greedy(base)
    torch.manual_seed(0)
    model = peft.get_peft_model(base, peft.LoraConfig(r=6, lora_alpha=12, target_modules=[
        "embed_tokens", "q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"])).eval()
    for name, parameter in model.named_parameters():
        if "lora_" in name:
            parameter.data.normal_(0, 0.12 if "q_proj" in name or "k_proj" in name else 0.04)
    model.save_pretrained(out + "/peft")

    writer = gguf.GGUFWriter(out + "/adapter.gguf", "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 12)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, base.config.num_hidden_layers)
    for name, value in peft.get_peft_model_state_dict(model, save_embedding_layers=False).items():
        module, side = name.removeprefix("base_model.model.").split(".lora_")
        if side == "embedding_A":
            value = value.T
        if side == "B.weight" and module.endswith(("q_proj", "k_proj")):
            value = interleave(value, len(value) // base.config.head_dim)
        writer.add_tensor(names.get_name(module) + ".weight.lora_" + ("a" if "A" in side else "b"), value.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {"folder": folder, "plain": plain, "adapted": greedy(model)}


if __name__ == "__main__":
    json.dump({"curve": curve, "images": images, "adapter": adapter}[sys.argv[1]](*sys.argv[2:]), sys.stdout)
