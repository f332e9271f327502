package picture

import (
	"bytes"
	"encoding/binary"
	"image"
)

// orientation is how a camera's pixels are turned upright: first transposed, then mirrored.
type orientation struct{ transposed, mirrorX, mirrorY bool }

// orientations are by the values of EXIF's tag.
var orientations = map[uint16]orientation{
	2: {mirrorX: true}, 3: {mirrorX: true, mirrorY: true}, 4: {mirrorY: true},
	5: {transposed: true}, 6: {transposed: true, mirrorX: true}, 7: {true, true, true}, 8: {transposed: true, mirrorY: true},
}

// place is where a stored pixel goes in the upright image, which has the given size.
func (o orientation) place(p, size image.Point) image.Point {
	if o.transposed {
		p.X, p.Y = p.Y, p.X
	}
	if o.mirrorX {
		p.X = size.X - 1 - p.X
	}
	if o.mirrorY {
		p.Y = size.Y - 1 - p.Y
	}
	return p
}

// orientationOf passes over metadata that is damaged, as viewers do.
func orientationOf(format string, data []byte) orientation {
	const exifMark = "Exif\x00\x00"
	switch format {
	case "jpeg":
		for marker, body := range jpegSegments(data) {
			if tiff, ok := bytes.CutPrefix(body, []byte(exifMark)); ok && marker == jpegApp1 {
				return tiffOrientation(tiff)
			} else if marker == jpegScan {
				break
			}
		}
	case "png":
		return tiffOrientation(pngChunk(data, "eXIf"))
	case "webp": // some writers keep JPEG's mark
		return tiffOrientation(bytes.TrimPrefix(webpChunk(data, "EXIF"), []byte(exifMark)))
	}
	return orientation{}
}

func tiffOrientation(tiff []byte) orientation {
	const headerBytes, entryBytes, orientationTag = 8, 12, 0x0112
	if len(tiff) < headerBytes {
		return orientation{}
	}
	var order binary.ByteOrder = binary.BigEndian
	if tiff[0] == 'I' {
		order = binary.LittleEndian
	}
	directory := tiff[min(int64(order.Uint32(tiff[4:])), int64(len(tiff)-2)):]
	entries := directory[2:]
	for range min(int(order.Uint16(directory)), len(entries)/entryBytes) {
		if order.Uint16(entries) == orientationTag {
			return orientations[order.Uint16(entries[8:])]
		}
		entries = entries[entryBytes:]
	}
	return orientation{}
}
