package openai

// RerankRequest is a request to /v1/rerank, in Jina's form or in that of Text Embeddings Inference.
type RerankRequest struct {
	Model     string
	Query     string
	Documents []Input
	TopN      int   // 0 is all
	TEI       bool  // the documents came as texts, and the response is a bare list
	WithText  bool  // each result is to have its document
	Truncate  bool  // a document that is too long is to be cut
	RawScores *bool // whether scores are logits; nil leaves it to the model
}

// maxPairBytes gives a request, whose query is computed with each document, the limit of a body.
const maxPairBytes = 8 << 20

const useTruncate = "leave it out, and set truncate to cut documents to the model's context"

var lackedInRerank = []lacked{
	{"truncate_prompt_tokens", noLimit, useTruncate},
	{"max_tokens_per_doc", off, useTruncate},
	{"max_tokens_per_query", off, cutYourself},
	{"max_chunks_per_doc", `[0, 1]`, "leave it out, and send each chunk as a document"},
	{"rank_fields", `[[], ["text"]]`, "leave it out, and send each document as one text"},
	{"truncation_direction", `["right", "Right"]`, "leave it out, since truncate cuts a document's end"},
	{"instruction", empty, "leave it out, since the model's own instruction is used"},
	{"chat_template_kwargs", empty, leaveOut},
}

// ParseRerank checks all that can be checked without the model. Its error is an *Error.
func ParseRerank(body []byte) (RerankRequest, error) {
	return parse(body, func(o object) RerankRequest {
		o.refuse(lackedInRerank)
		r := RerankRequest{
			Model: readModel(o), Query: o.get("query").required().text(), TopN: or(o.either("top_n", "top_k").limit(0), 0),
			TEI:      o.get("texts").given(),
			WithText: o.either("return_documents", "return_text").flag(), Truncate: o.either("truncate", "truncation").flag(),
		}
		if f := o.get("raw_scores"); f.given() {
			r.RawScores = new(f.flag())
		} else if f := o.get("use_activation"); f.given() {
			r.RawScores = new(!f.flag())
		}
		key := "documents"
		if r.TEI && !o.get(key).given() {
			key = "texts"
		}
		index, bytes := -1, 0
		r.Documents = list(o.get(key).required(), 1, maxInputs, func(f field) Input {
			if f.IsObject() {
				f = f.object().get("text").required()
			}
			index, bytes = index+1, bytes+len(r.Query)+len(f.Str)
			return Input{Text: f.text(), field: key, index: index}
		})
		if bytes > maxPairBytes {
			o.get(key).fail("has %d bytes when the query is counted with each, and the limit is %d MiB: send them in several requests", bytes, maxPairBytes>>20)
		}
		return r
	})
}

// Reranking is the response in Jina's form.
type Reranking struct {
	Object  string `json:"object"`
	Model   string `json:"model"`
	Results []Rank `json:"results"`
	Usage   struct {
		PromptTokens int `json:"prompt_tokens"`
		TotalTokens  int `json:"total_tokens"`
	} `json:"usage"`
}

// Rank is one document's score.
type Rank struct {
	Index    int           `json:"index"`
	Score    float32       `json:"relevance_score"`
	Document *RankDocument `json:"document,omitempty"`
}

// RankDocument is a document as it was sent.
type RankDocument struct {
	Text string `json:"text"`
}

// TEIRank is a Rank in the form of Text Embeddings Inference.
type TEIRank struct {
	Index int     `json:"index"`
	Score float32 `json:"score"`
	*RankDocument
}

// AsTEI returns the response in the form of Text Embeddings Inference.
func (r Reranking) AsTEI() []TEIRank {
	ranks := make([]TEIRank, len(r.Results))
	for i, rank := range r.Results {
		ranks[i] = TEIRank{rank.Index, rank.Score, rank.Document}
	}
	return ranks
}
