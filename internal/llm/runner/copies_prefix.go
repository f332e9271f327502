package runner

import (
	"encoding/binary"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/cache"
	"github.com/weft/weft/internal/llm/schedule"
	"github.com/weft/weft/internal/llm/user"
)

// prefixesOf names each prefix of a request's text that is whole pages. No two users
// have the same names, so where a request goes says nothing of another's text.
func prefixesOf(owner user.ID, request schedule.Request) (names []cache.Hash) {
	text := slices.Concat(request.Prompt, request.Answered)
	for _, m := range request.Images {
		cache.SpellImage(text[m.Start:m.Start+m.Grid.X*m.Grid.Y], m.Hash, false)
	}
	var name cache.Hash
	var content []byte
	for page := range slices.Chunk(text[:len(text)-len(text)%graph.PageSize], graph.PageSize) {
		content, _ = binary.Append(append(content[:0], name[:]...), binary.LittleEndian, page) // it takes any []int32
		name = owner.Hash(content)
		names = append(names, name)
	}
	return names
}

// prefixIndex is the prefixes that were last sent to a copy, as many as its cache has pages.
// It knows of a prompt before the cache does, and a wrong guess costs only time.
type prefixIndex struct{ pages *lru[struct{}] }

// add leaves the shortest prefixes as the latest, since a cache drops a text from its end.
func (x prefixIndex) add(prefixes []cache.Hash) {
	for _, name := range slices.Backward(prefixes) {
		if _, known := x.pages.get(name); !known {
			x.pages.add(name, struct{}{}, 1)
		}
	}
}

// match is the tokens in the longest of a text's prefixes that is there.
func (x prefixIndex) match(prefixes []cache.Hash) (tokens int) {
	for _, name := range prefixes {
		if !x.pages.has(name) {
			break
		}
		tokens += graph.PageSize
	}
	return tokens
}
