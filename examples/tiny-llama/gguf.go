package main

import (
	"encoding/binary"
	"math"

	"github.com/weft/weft/graph"
)

// GGUF's numbers for the kinds of value.
const kindUint32, kindFloat32, kindBool, kindString, kindArray = 4, 6, 7, 8, 9

type encoding []byte

func (e encoding) u32(n uint32) encoding  { return binary.LittleEndian.AppendUint32(e, n) }
func (e encoding) u64(n int) encoding     { return binary.LittleEndian.AppendUint64(e, uint64(n)) }
func (e encoding) text(s string) encoding { return append(e.u64(len(s)), s...) }
func (e encoding) aligned() encoding      { return append(e, make([]byte, -len(e)&31)...) }

func entry(key string, kind uint32) encoding { return encoding{}.text(key).u32(kind) }

func list(key string, items ...string) encoding {
	e := entry(key, kindArray).u32(kindString).u64(len(items))
	for _, item := range items {
		e = e.text(item)
	}
	return e
}

func metadata() []encoding {
	// Byte-level BPE spells each byte as a visible character. It needs one merge: of two zero bytes.
	var tokens []string
	for b, spare := rune(0), rune(256); b < 256; b++ {
		if b > ' ' && b <= '~' || b >= '¡' && b != '\u00ad' {
			tokens = append(tokens, string(b))
		} else {
			tokens, spare = append(tokens, string(spare)), spare+1
		}
	}
	return []encoding{
		entry("general.architecture", kindString).text("llama"),
		entry("llama.block_count", kindUint32).u32(layers),
		entry("llama.context_length", kindUint32).u32(window),
		entry("llama.embedding_length", kindUint32).u32(width),
		entry("llama.feed_forward_length", kindUint32).u32(hidden),
		entry("llama.attention.head_count", kindUint32).u32(heads),
		entry("llama.attention.head_count_kv", kindUint32).u32(kvHeads),
		entry("llama.attention.layer_norm_rms_epsilon", kindFloat32).u32(math.Float32bits(epsilon)),
		entry("llama.rope.freq_base", kindFloat32).u32(math.Float32bits(ropeBase)),
		entry("tokenizer.ggml.model", kindString).text("gpt2"),
		entry("tokenizer.ggml.pre", kindString).text("gpt-2"),
		list("tokenizer.ggml.tokens", append(tokens, tokens[0]+tokens[0], "<|endoftext|>")...),
		list("tokenizer.ggml.merges", tokens[0]+" "+tokens[0]),
		entry("tokenizer.ggml.bos_token_id", kindUint32).u32(vocabulary - 1),
		entry("tokenizer.ggml.eos_token_id", kindUint32).u32(vocabulary - 1),
		append(entry("tokenizer.ggml.add_bos_token", kindBool), 0),
	}
}

func encodeGGUF(names []string, tensors map[string]graph.Data) []byte {
	entries := metadata()
	header, data := encoding("GGUF").u32(3).u64(len(names)).u64(len(entries)), encoding{}
	for _, e := range entries {
		header = append(header, e...)
	}
	for _, name := range names {
		t := tensors[name]
		header = header.text(name).u32(uint32(len(t.Shape)))
		for _, length := range t.Shape {
			header = header.u64(int(length))
		}
		header = header.u32(uint32(t.Type)).u64(len(data))
		data = append(data, t.Bytes...).aligned()
	}
	return append(header.aligned(), data...)
}
