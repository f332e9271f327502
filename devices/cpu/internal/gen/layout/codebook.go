package layout

// The layout of codeBook in package matmul.
const (
	BookEntries        = 1024
	BookLevelsAt       = 0
	BookRaisedLevelsAt = 64
	BookPlanesAt       = 128
	BookWordsAt        = BookPlanesAt + 2*BookEntries
	// BookSignBit is the bit of an index into the levels that negates one.
	BookSignBit = 3
)
