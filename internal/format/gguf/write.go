package gguf

import (
	"fmt"
	"io"
)

// Write streams a GGUF file to w. It calls data for each tensor in turn, which
// must write exactly that tensor's bytes.
func Write(w io.Writer, meta *Metadata, tensors []Tensor, data func(io.Writer, Tensor) error) error {
	align, err := alignment(meta)
	if err != nil {
		return err
	}
	out := &countingWriter{w: w}
	if _, err := WriteHeader(out, meta, tensors); err != nil {
		return err
	}
	for _, t := range tensors {
		if err := out.pad(align); err != nil {
			return err
		}
		start := out.written
		if err := data(out, t); err != nil {
			return fmt.Errorf("tensor %q: %w", t.Name, err)
		}
		if got := out.written - start; got != t.Bytes() {
			return fmt.Errorf("tensor %q was given %d bytes and needs %d", t.Name, got, t.Bytes())
		}
	}
	return out.pad(align)
}

// WriteHeader writes what precedes the tensors' data, and returns the size of the whole file.
func WriteHeader(w io.Writer, meta *Metadata, tensors []Tensor) (int64, error) {
	align, err := alignment(meta)
	if err != nil {
		return 0, err
	}
	header := le.AppendUint32([]byte(magic), version)
	header = le.AppendUint64(header, uint64(len(tensors)))
	header = appendMetadata(header, meta)
	offset := int64(0)
	for _, t := range tensors {
		if err := t.Check(); err != nil {
			return 0, err
		}
		header = appendTensor(header, t, offset)
		offset += roundUp(t.Bytes(), align)
	}
	_, err = w.Write(header)
	return roundUp(int64(len(header)), align) + offset, err
}

// CopySource is a data function for Write that takes a tensor's bytes from its source.
func CopySource(w io.Writer, t Tensor) error {
	_, err := io.Copy(w, io.NewSectionReader(t.Source, 0, t.Bytes()))
	return err
}

func appendMetadata(b []byte, meta *Metadata) []byte {
	b = le.AppendUint64(b, uint64(len(meta.keys)))
	for _, key := range meta.keys {
		v := meta.values[key]
		b = appendString(b, key)
		if v.array {
			b = le.AppendUint32(b, uint32(kindArray))
		}
		b = le.AppendUint32(b, uint32(v.kind))
		if v.array {
			b = le.AppendUint64(b, uint64(v.count))
		}
		b = append(b, v.raw...)
	}
	return b
}

func appendTensor(b []byte, t Tensor, offset int64) []byte {
	b = le.AppendUint32(appendString(b, t.Name), uint32(len(t.Shape)))
	for _, d := range t.Shape {
		b = le.AppendUint64(b, uint64(d))
	}
	return le.AppendUint64(le.AppendUint32(b, uint32(t.Type)), uint64(offset))
}

type countingWriter struct {
	w       io.Writer
	written int64
}

func (c *countingWriter) Write(p []byte) (int, error) {
	n, err := c.w.Write(p)
	c.written += int64(n)
	return n, err
}

func (c *countingWriter) pad(align int64) error {
	_, err := c.Write(make([]byte, roundUp(c.written, align)-c.written))
	return err
}
