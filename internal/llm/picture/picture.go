// Package picture decodes image files and scales them as PIL does, since that is
// what vision models were trained on.
package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/draw"
	_ "image/gif" // each of these registers its format
	_ "image/jpeg"
	_ "image/png"

	_ "golang.org/x/image/bmp"
	_ "golang.org/x/image/webp"
)

// Limits on an image, which its header is held to before anything is decoded.
const (
	MaxPixels = 64_000_000
	// MaxAspect is how many times longer than the other a side may be.
	MaxAspect = 200
	// maxScans bounds the time that a progressive JPEG takes, since a scan of a few
	// bytes passes over every pixel. Encoders write about ten.
	maxScans = 100
)

// File is an image file whose header has been read.
type File struct {
	// Size is that of the image when it is upright.
	Size image.Point

	data        []byte
	format      string
	orientation orientation
}

// Open reads the header of a PNG, JPEG, GIF, WebP or BMP file. It keeps data.
func Open(data []byte) (*File, error) {
	header, format, err := image.DecodeConfig(bytes.NewReader(data))
	w, h := int64(header.Width), int64(header.Height)
	switch {
	case errors.Is(err, image.ErrFormat):
		return nil, errors.New("it is not a PNG, JPEG, GIF, WebP or BMP file: convert it to one of those")
	case err != nil:
		return nil, unreadable(format, err)
	case w < 1 || h < 1:
		return nil, unreadable(format, errors.New("it has no pixels"))
	case w > MaxPixels/h:
		return nil, fmt.Errorf("it has %d×%d pixels, and the limit is %d million: scale it down", w, h, MaxPixels/1_000_000)
	case max(w, h) > MaxAspect*min(w, h):
		return nil, fmt.Errorf("it has %d×%d pixels, and one side may be at most %d times the other: crop it", w, h, MaxAspect)
	case format == "jpeg" && jpegScans(data) > maxScans:
		return nil, unreadable(format, fmt.Errorf("it has over %d scans", maxScans))
	}
	f := &File{Size: image.Pt(header.Width, header.Height), data: data, format: format, orientation: orientationOf(format, data)}
	if f.orientation.transposed {
		f.Size = image.Pt(header.Height, header.Width)
	}
	return f, nil
}

func unreadable(format string, err error) error {
	return fmt.Errorf("the %s file cannot be read (%w): save it again as a PNG or JPEG", format, err)
}

// RGB is an image with three bytes for each pixel, row by row.
type RGB struct {
	Size image.Point
	Pix  []uint8
}

func newRGB(size image.Point) *RGB { return &RGB{size, make([]uint8, 3*size.X*size.Y)} }

func (m *RGB) row(y int) []uint8 { return m.Pix[3*y*m.Size.X:][:3*m.Size.X] }

// Decode returns the image upright, and on white where it is transparent. Of an
// animated GIF or PNG it takes the first frame.
func (f *File) Decode() (*RGB, error) {
	source, _, err := image.Decode(bytes.NewReader(f.data))
	if err != nil {
		return nil, unreadable(f.format, err)
	}
	if f.format == "webp" {
		widenRange(source)
	}
	out, stored := newRGB(f.Size), f.Size
	if f.orientation.transposed {
		stored = image.Pt(f.Size.Y, f.Size.X)
	}
	line := image.NewRGBA(image.Rect(0, 0, stored.X, 1))
	for y := range stored.Y {
		clear(line.Pix) // a GIF's frame may not cover the image
		draw.Draw(line, line.Rect, source, image.Pt(0, y), draw.Src)
		for x := range stored.X {
			at := f.orientation.place(image.Pt(x, y), f.Size)
			from, to := line.Pix[4*x:][:4], out.row(at.Y)[3*at.X:][:3]
			white := 255 - from[3] // the colours are premultiplied
			to[0], to[1], to[2] = from[0]+white, from[1]+white, from[2]+white
		}
	}
	return out, nil
}

// widenRange mends a lossy WebP. It has video's range, 16 to 235, and its decoder
// gives it a type that is converted as if it had JPEG's.
func widenRange(m image.Image) {
	if withAlpha, ok := m.(*image.NYCbCrA); ok {
		m = &withAlpha.YCbCr
	}
	planes, ok := m.(*image.YCbCr)
	if !ok {
		return
	}
	widen := func(plane []uint8, from, to, span int) {
		for i, v := range plane {
			plane[i] = uint8(min(max(((int(v)-from)*255+to*span+span/2)/span, 0), 255))
		}
	}
	widen(planes.Y, 16, 0, 219)
	widen(planes.Cb, 128, 128, 224)
	widen(planes.Cr, 128, 128, 224)
}

// Crop returns a part of the image.
func (m *RGB) Crop(r image.Rectangle) *RGB {
	if r.Size() == m.Size {
		return m
	}
	out := newRGB(r.Size())
	for y := range r.Dy() {
		copy(out.row(y), m.row(r.Min.Y + y)[3*r.Min.X:])
	}
	return out
}
