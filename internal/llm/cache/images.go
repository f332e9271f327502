package cache

import "encoding/binary"

// Hash identifies the rows of an image. It must be cryptographic, or one client could
// leave state that is taken for another's image.
type Hash [32]byte

// SpellImage fills rows, which stand where a text has an image, with values that no
// token has and that spell its hash. No prefix is resumed before the whole hash has been
// compared or, if the rows see each other in both directions, anywhere inside them.
func SpellImage(rows []int32, hash Hash, whole bool) {
	const words, beyondVocabulary = len(hash) / 4, 1 << 30
	for i := range rows {
		word := int32(binary.LittleEndian.Uint32(hash[i%words*4:]) >> 1)
		if rows[i] = word | beyondVocabulary; i > 0 && (whole || i < words) {
			rows[i] = ^word
		}
	}
}

// joined reports whether a text cannot be resumed just before tokens[i].
func joined(tokens []int32, i int) bool { return i < len(tokens) && tokens[i] < 0 }
