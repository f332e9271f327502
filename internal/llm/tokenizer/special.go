package tokenizer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// set puts a token at its id, and fills any gap before it with unused tokens.
func (v *Vocab) set(id int64, spelling string, kind Kind) error {
	if id < 0 || id >= maxTokens {
		return fmt.Errorf("token %q has id %d, outside 0 to %d", spelling, id, maxTokens-1)
	}
	for len(v.Tokens) <= int(id) {
		v.Tokens, v.Kinds = append(v.Tokens, ""), append(v.Kinds, Unused)
	}
	v.Tokens[id], v.Kinds[id] = spelling, kind
	return nil
}

func (d *definition) setAdded(token addedTokenEntry) error {
	kind := UserDefined
	if token.Special {
		kind = Control
	}
	if !d.vocab.outside(int32(token.ID)) && d.vocab.Tokens[int32(token.ID)] == token.Content {
		if was := d.vocab.Kinds[int32(token.ID)]; was == Byte || was == Unknown {
			kind = was
		}
	}
	if d.rules == nil {
		d.rules = map[int32]matchRules{}
	}
	d.rules[int32(token.ID)] = token.matchRules
	return d.vocab.set(token.ID, token.Content, kind)
}

// finish adds what the folder's smaller files say to the vocabulary's own file.
func (cfg *folderConfig) finish(d *definition) (*Tokenizer, error) {
	if err := cfg.addTokens(d); err != nil {
		return nil, err
	}
	v := &d.vocab
	if v.Scores != nil {
		v.Scores = append(v.Scores, make([]float32, len(v.Tokens)-len(v.Scores))...)
	}
	cfg.chooseSpecialTokens(d)
	v.ChatTemplate, v.ToolTemplate = cfg.Template.chat, cfg.Template.tool
	if err := v.check(); err != nil {
		return nil, err
	}
	return d.build()
}

// addTokens adds tokens as transformers does: one that the vocabulary has keeps its id, and a new one takes the next.
func (cfg *folderConfig) addTokens(d *definition) (err error) {
	v := &d.vocab
	known, fresh := newIndex(v.Tokens), map[string]int32{}
	add := func(token addedTokenEntry, replace bool) {
		id, ok := fresh[token.Content]
		if !ok {
			id = known.find(token.Content)
		}
		switch {
		case token.Content == "" || err != nil || id != None && v.Kinds[id].isAdded() && !replace:
			return
		case id == None:
			id = int32(len(v.Tokens))
			fresh[token.Content] = id
		case !v.Kinds[id].isAdded() && !strings.ContainsAny(token.Content, "<["):
			// A word that serves as padding must stay a word in what people write.
			token.Special = false
		}
		token.ID = int64(id)
		err = d.setAdded(token)
	}
	for _, token := range cfg.addedTokens() {
		add(token, true)
	}
	byID := func(a, b string) int { return cmp.Or(cmp.Compare(cfg.oldAdded[a], cfg.oldAdded[b]), cmp.Compare(a, b)) }
	for _, spelling := range slices.SortedFunc(maps.Keys(cfg.oldAdded), byID) {
		special := slices.ContainsFunc(cfg.named, func(token namedToken) bool { return token.Content == spelling })
		add(addedTokenEntry{Content: spelling, Special: special, matchRules: matchRules{Normalized: !special}}, false)
	}
	for _, token := range cfg.named {
		add(token.addedTokenEntry, false)
	}
	return err
}

// chooseSpecialTokens trusts a name, then the frame, and a bare id last, since
// config.json often keeps the ids of the model that it was copied from.
func (cfg *folderConfig) chooseSpecialTokens(d *definition) {
	v, text := &d.vocab, cmp.Or(cfg.model.Text, &modelConfig{})
	first := func(lists ...[]int32) int32 {
		return append(slices.DeleteFunc(slices.Concat(lists...), v.outside), None)[0]
	}
	ends := slices.Concat(cfg.model.EOS, text.EOS)
	if len(cfg.generation.EOS) > 0 {
		ends = slices.DeleteFunc(ends, func(id int32) bool { return v.outside(id) || !v.Kinds[id].isAdded() })
	}
	ends = slices.Concat(cfg.generation.EOS, ends)
	v.BOS = first([]int32{v.find(cfg.spellingOf("bos_token")), d.single[0].token}, cfg.generation.BOS, cfg.model.BOS, text.BOS)
	v.EOS = first([]int32{v.find(cfg.spellingOf("eos_token")), d.single[len(d.single)-1].token}, ends)
	v.Ends = slices.DeleteFunc(append(ends, v.find(cfg.spellingOf("eot_token"))), v.outside)
}
