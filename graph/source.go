package graph

import (
	"errors"
	"io"
)

// ErrSourceChanged is matched by the error of a load or a run that needed a
// weight's bytes, and found that they are no longer those that it began with.
// Open the source again, and compile a new program.
var ErrSourceChanged = errors.New("the data changed while it was in use")

// Source supplies a weight's bytes, densely packed in its type's layout. It is
// read in pieces, from several goroutines, so a weight need not fit in memory.
type Source = io.ReaderAt

// FileSource is a Source whose bytes come from a file. Knowing that lets a
// cluster remember the weight's hash, and a worker use its own copy of the file.
type FileSource interface {
	Source
	Origin() Origin
}

// Origin says where a weight's bytes come from.
type Origin struct {
	Path   string // absolute
	Offset int64
	// Transform names how the bytes are derived from the file's, and is empty
	// when they are the file's own. Equal origins must give equal bytes.
	Transform string
	// Version is set by weft's own readers, and names the file as it was when they
	// opened it. Leave it empty for a source that reads whatever Path now names.
	Version string
}
