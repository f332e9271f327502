package picture

import (
	"encoding/binary"
	"iter"
)

// Markers of a JPEG file.
const (
	jpegFirstRestart = 0xD0
	jpegLastRestart  = 0xD7
	jpegEnd          = 0xD9
	jpegScan         = 0xDA
	jpegApp1         = 0xE1
)

// jpegSegments yields the marker and the body of each segment that the decoder would
// come to. Like the decoder, it passes over whatever lies between them.
func jpegSegments(data []byte) iter.Seq2[byte, []byte] {
	return func(yield func(byte, []byte) bool) {
		for i := 2; i+4 <= len(data); i++ {
			marker := data[i+1]
			if data[i] != 0xFF || marker == 0 || marker == 0xFF || jpegFirstRestart <= marker && marker <= jpegLastRestart {
				continue
			}
			end := min(i+2+max(int(binary.BigEndian.Uint16(data[i+2:])), 2), len(data))
			if marker == jpegEnd || !yield(marker, data[i+4:end]) {
				return
			}
			i = end - 1
		}
	}
}

func jpegScans(data []byte) (scans int) {
	for marker := range jpegSegments(data) {
		if marker == jpegScan {
			scans++
		}
	}
	return scans
}

// pngChunk returns the body of the first chunk of a kind, or nil.
func pngChunk(data []byte, kind string) []byte {
	const signature, header, checksum = 8, 8, 4
	for data = after(data, signature); len(data) >= header; {
		length := int64(binary.BigEndian.Uint32(data))
		if string(data[4:header]) == kind {
			return data[header:min(header+length, int64(len(data)))]
		}
		data = after(data, header+length+checksum)
	}
	return nil
}

// webpChunk is the same for WebP, whose chunks are padded to an even length.
func webpChunk(data []byte, kind string) []byte {
	const signature, header = 12, 8
	for data = after(data, signature); len(data) >= header; {
		length := int64(binary.LittleEndian.Uint32(data[4:]))
		if string(data[:4]) == kind {
			return data[header:min(header+length, int64(len(data)))]
		}
		data = after(data, header+length+length%2)
	}
	return nil
}

func after(data []byte, n int64) []byte { return data[min(n, int64(len(data))):] }
