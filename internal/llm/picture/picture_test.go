package picture

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"image"
	"image/color"
	"image/gif"
	"image/jpeg"
	"image/png"
	"io"
	"slices"
	"strings"
	"testing"

	"golang.org/x/image/bmp"
)

var red, blue, white = color.RGBA{255, 0, 0, 255}, color.RGBA{0, 0, 255, 255}, color.RGBA{255, 255, 255, 255}

// flag is 48 by 32 and blue, but for a square of 16 at its top left.
func flag(corner color.Color, encode func(io.Writer, image.Image) error) []byte {
	m, file := image.NewRGBA(image.Rect(0, 0, 48, 32)), new(bytes.Buffer)
	for i := range 48 * 32 {
		if m.Set(i%48, i/48, blue); i%48 < 16 && i/48 < 16 {
			m.Set(i%48, i/48, corner)
		}
	}
	if err := encode(file, m); err != nil {
		panic(err)
	}
	return file.Bytes()
}

func asJPEG(w io.Writer, m image.Image) error { return jpeg.Encode(w, m, nil) }
func asGIF(w io.Writer, m image.Image) error  { return gif.Encode(w, m, nil) }

func decode(t *testing.T, data []byte) *RGB {
	t.Helper()
	f, err := Open(data)
	if err != nil {
		t.Fatal(err)
	}
	m, err := f.Decode()
	if err != nil || m.Size != f.Size {
		t.Fatal(err, m)
	}
	return m
}

func shows(m *RGB, x, y int, want color.RGBA) bool {
	near := func(a, b uint8) bool { return max(a, b)-min(a, b) < 6 }
	p := m.row(y)[3*x:]
	return near(p[0], want.R) && near(p[1], want.G) && near(p[2], want.B)
}

func TestEachFormatDecodes(t *testing.T) {
	for i, encode := range []func(io.Writer, image.Image) error{png.Encode, asJPEG, asGIF, bmp.Encode} {
		if m := decode(t, flag(red, encode)); !shows(m, 4, 4, red) || !shows(m, 40, 28, blue) {
			t.Errorf("format %d has the wrong colours", i)
		}
	}
}

// redWebP is 16 by 16 of (250, 10, 10), and lossy.
const redWebP = "RIFF@\x00\x00\x00WEBPVP8 4\x00\x00\x00\x10\x02\x00\x9d\x01*\x10\x00\x10\x00\x00\xc0\x12%\xa0\x02t\xba\x01\xf8\x01\xf8\x00\x03\xc8\x00\xfe\xf96\xcf\xfft\xf4\x84\x0d\x1f\xf3\x07\xff\xf4|\xbf\xa3\xe5\xfd\x1f/\xfe\x8d\xa0\x00\x00"

func TestALossyWebPHasItsFullRange(t *testing.T) {
	if m := decode(t, []byte(redWebP)); !shows(m, 8, 8, color.RGBA{250, 10, 10, 255}) {
		t.Errorf("got %v", m.row(8)[:3])
	}
}

func TestWhatIsTransparentIsWhite(t *testing.T) {
	if m := decode(t, flag(color.Transparent, png.Encode)); !shows(m, 4, 4, white) || !shows(m, 40, 28, blue) {
		t.Errorf("got %v", m.row(4)[:3])
	}
}

func exif(order binary.AppendByteOrder, mark string, value uint16) []byte {
	tiff := order.AppendUint32(order.AppendUint16([]byte(mark), 42), 8)
	tiff = order.AppendUint32(order.AppendUint16(order.AppendUint16(order.AppendUint16(tiff, 1), 0x0112), 3), 1)
	return append(order.AppendUint16(tiff, value), make([]byte, 6)...)
}

func jpegWith(tiff []byte) []byte {
	segment, plain := append([]byte("Exif\x00\x00"), tiff...), flag(red, asJPEG)
	return slices.Concat(plain[:2], binary.BigEndian.AppendUint16([]byte{0xFF, 0xE1}, uint16(len(segment)+2)), segment, plain[2:])
}

func pngWith(tiff []byte) []byte {
	const afterHeader = 33
	chunk, plain, order := append([]byte("eXIf"), tiff...), flag(red, png.Encode), binary.BigEndian
	return slices.Concat(plain[:afterHeader], order.AppendUint32(nil, uint32(len(tiff))), order.AppendUint32(chunk, crc32.ChecksumIEEE(chunk)), plain[afterHeader:])
}

// webpWith has the header of an image of 48 by 32, and no pixels.
func webpWith(tiff []byte) []byte {
	const header = "WEBPVP8X\x0a\x00\x00\x00\x08\x00\x00\x00\x2f\x00\x00\x1f\x00\x00odd \x01\x00\x00\x00x\x00EXIF"
	body := append(binary.LittleEndian.AppendUint32([]byte(header), uint32(len(tiff))), tiff...)
	return append(binary.LittleEndian.AppendUint32([]byte("RIFF"), uint32(len(body))), body...)
}

func TestAWebPIsTurnedToo(t *testing.T) {
	if f, err := Open(webpWith(exif(binary.BigEndian, "MM", 6))); err != nil || f.Size != image.Pt(32, 48) {
		t.Errorf("got %v and the error %v", f, err)
	}
}

func TestAJPEGOfCountlessScansIsRefused(t *testing.T) {
	plain, scan := flag(red, asJPEG), []byte{0xFF, jpegScan, 0, 8, 1, 1, 0, 1, 63, 0, 0x55, 0xFF, 0}
	scans := bytes.Repeat(scan, maxScans)
	if _, err := Open(slices.Concat(plain[:len(plain)-2], scans, plain[len(plain)-2:])); err == nil || !strings.Contains(err.Error(), "over 100 scans") {
		t.Errorf("got %v", err)
	}
	// Phones put thumbnails in the metadata, and videos after the end.
	decode(t, append(jpegWith(scans), scans...))
}

func TestAPhotoIsTurnedUpright(t *testing.T) {
	for value, corner := range map[uint16]image.Point{1: {4, 4}, 2: {44, 4}, 3: {44, 28}, 4: {4, 28}, 5: {4, 4}, 6: {28, 4}, 7: {28, 44}, 8: {4, 44}, 9: {4, 4}} {
		big, little := exif(binary.BigEndian, "MM", value), exif(binary.LittleEndian, "II", value)
		for _, file := range [][]byte{jpegWith(big), jpegWith(little), pngWith(big)} {
			if m := decode(t, file); (m.Size.X == 32) != (value >= 5 && value <= 8) || !shows(m, corner.X, corner.Y, red) {
				t.Errorf("orientation %d gives %v, with the corner elsewhere", value, m.Size)
			}
		}
	}
}

func TestTheHeaderAloneGetsAnImageRefused(t *testing.T) {
	header := func(w, h uint16) []byte {
		return append(binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16([]byte("GIF89a"), w), h), 0, 0, 0)
	}
	for want, file := range map[string][]byte{
		"limit is 64 million": header(8001, 8000), "at most 200 times": header(3, 601), "no pixels": header(0, 5),
		"not a PNG": []byte("<svg/>"), "cannot be read": flag(red, png.Encode)[:20],
	} {
		if _, err := Open(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestResizingGivesPILsValues(t *testing.T) {
	line := newRGB(image.Pt(7, 1))
	for i, v := range []uint8{0, 255, 30, 200, 90, 10, 250} {
		line.Pix[3*i] = v
	}
	for filter, rows := range map[Filter][][]uint8{
		Lanczos:  {{117, 119, 118}, {0, 157, 230, 34, 133, 202, 80, 0, 122, 255}},
		Bilinear: {{116, 126, 113}, {0, 140, 199, 41, 141, 162, 86, 30, 118, 250}},
		Bicubic:  {{116, 121, 117}, {0, 150, 223, 33, 145, 181, 85, 7, 117, 255}},
	} {
		for _, want := range rows {
			across := line.Resize(image.Pt(len(want), 1), filter)
			down := (&RGB{image.Pt(1, 7), line.Pix}).Resize(image.Pt(1, len(want)), filter)
			for i, v := range want {
				if across.Pix[3*i] != v || down.Pix[3*i] != v {
					t.Errorf("filter %d: pixel %d of %d is %d and %d, want %d", filter, i, len(want), across.Pix[3*i], down.Pix[3*i], v)
				}
			}
		}
	}
}

func FuzzAnyFileIsDecodedOrRefused(f *testing.F) {
	for _, file := range [][]byte{jpegWith(exif(binary.BigEndian, "MM", 6)), []byte(redWebP), flag(red, asGIF), flag(red, png.Encode), flag(red, bmp.Encode)} {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if file, err := Open(data); err == nil && file.Size.X*file.Size.Y < 1<<16 {
			if m, err := file.Decode(); err == nil && len(m.Pix) != 3*file.Size.X*file.Size.Y {
				t.Errorf("%d bytes for %v", len(m.Pix), file.Size)
			}
		}
	})
}

func FuzzAnyMetadataGivesAnOrientation(f *testing.F) {
	tiff := exif(binary.LittleEndian, "II", 6)
	for _, file := range [][]byte{tiff, jpegWith(tiff)[:64], pngWith(tiff)[:80], webpWith(tiff)} {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		jpegScans(data)
		for _, o := range []orientation{tiffOrientation(data), orientationOf("jpeg", data), orientationOf("png", data), orientationOf("webp", data)} {
			if at := o.place(image.Pt(0, 1), image.Pt(2, 2)); !at.In(image.Rect(0, 0, 2, 2)) {
				t.Errorf("%+v puts a pixel at %v", o, at)
			}
		}
	})
}
