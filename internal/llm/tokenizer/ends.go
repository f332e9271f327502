package tokenizer

import "slices"

// endRule names spellings that end an answer whatever the model's files say, since
// many name only the token that ends a document and not the one that ends a turn.
type endRule struct {
	spellings []string
	ambiguous bool     // they are ordinary text in some vocabularies, and count only as control tokens
	with      []string // the vocabulary must have all of these
	unless    []string // and none of these
}

var endRules = []endRule{
	{spellings: []string{
		"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<|eot|>", "<end_of_turn>", "<turn|>",
		"<end_of_utterance>", "<｜end▁of▁sentence｜>", "<|END_OF_TURN_TOKEN|>", "[e~[",
	}},
	{spellings: []string{"</s>", "<eos>", "<EOT>", "▁<EOT>", "[EOS]", "[EOT]"}, ambiguous: true},
	// In the harmony format of gpt-oss, and in Solar's, <|end|> ends one message of a turn.
	{spellings: []string{"<|end|>"}, unless: []string{"<|return|>", "<|flush|>"}},
	{spellings: []string{"<|return|>", "<|call|>"}, with: []string{"<|return|>", "<|call|>"}},
	{spellings: []string{"<|flush|>", "<|calls|>"}, with: []string{"<|flush|>", "<|calls|>"}},
	// Gemma 4 and GLM end a turn by starting the next speaker's.
	{spellings: []string{"<|tool_response>"}, with: []string{"<turn|>"}},
	{spellings: []string{"<|user|>", "<|observation|>"}, with: []string{"[gMASK]", "<|observation|>"}},
}

func (t *Tokenizer) findEnds() []int32 {
	ends := append([]int32{t.vocab.EOS}, t.vocab.Ends...)
	has := func(spelling string) bool { return t.ids.find(spelling) != None }
	lacks := func(spelling string) bool { return !has(spelling) }
	for _, rule := range endRules {
		if slices.ContainsFunc(rule.with, lacks) || slices.ContainsFunc(rule.unless, has) {
			continue
		}
		for _, spelling := range rule.spellings {
			if id := t.ids.find(spelling); id != None && (!rule.ambiguous || t.vocab.Kinds[id] == Control) {
				ends = append(ends, id)
			}
		}
	}
	slices.Sort(ends)
	return slices.DeleteFunc(slices.Compact(ends), func(id int32) bool { return id == None })
}

// markEndsAsControls corrects the converters that leave the end of a turn as a
// normal token, which a chat template could then never write.
func markEndsAsControls(v *Vocab) {
	certain := map[string]bool{}
	for _, rule := range endRules {
		for _, spelling := range rule.spellings {
			certain[spelling] = !rule.ambiguous
		}
	}
	for id, token := range v.Tokens {
		if v.Kinds[id] == Normal && certain[token] {
			v.Kinds[id] = Control
		}
	}
}
