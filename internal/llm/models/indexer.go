package models

import "github.com/weft/weft/internal/llm/nn"

// indexerSettings is those of the lightning indexer.
type indexerSettings struct {
	IndexHeads int64 `gguf:"attention.indexer.head_count" hf:"index_n_heads" range:"1,4096"`
	IndexDim   int64 `gguf:"attention.indexer.key_length" hf:"index_head_dim" range:"2,1024"`
	IndexCount int64 `gguf:"attention.indexer.top_k" hf:"index_topk" range:"1,65536"`
}

func (i indexerSettings) indexer(ratio int64, rope nn.Rope) nn.Indexer {
	return nn.Indexer{Heads: i.IndexHeads, HeadDim: i.IndexDim, Count: i.IndexCount, Ratio: ratio, Rope: rope}
}

// write gives a shape these settings.
func (i indexerSettings) write(k Keys) {
	k.Int("attention.indexer.head_count", i.IndexHeads)
	k.Int("attention.indexer.key_length", i.IndexDim)
	k.Int("attention.indexer.top_k", i.IndexCount)
}
