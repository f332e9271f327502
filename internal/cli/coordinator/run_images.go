package coordinator

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/weft/weft/internal/llm/picture"
	"github.com/weft/weft/internal/llm/prompt"
)

func readImages(paths []string) (images []prompt.Image, err error) {
	for _, path := range paths {
		file, err := readImage(path)
		if err != nil {
			return nil, fmt.Errorf("--image %s: %w", path, err)
		}
		images = append(images, prompt.Image{File: file})
	}
	return images, nil
}

// maxImageBytes holds the largest BMP file that is within the limit on pixels.
const maxImageBytes = 256 << 20

func readImage(path string) ([]byte, error) {
	if strings.Contains(path, "://") && !exists(path) {
		return nil, errors.New("weft fetches no URL: download the image, and give its file")
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer f.Close()
	file, err := io.ReadAll(io.LimitReader(f, maxImageBytes+1))
	if err == nil && len(file) > maxImageBytes {
		err = fmt.Errorf("it is over the limit of %d MiB: scale it down", maxImageBytes>>20)
	}
	if err == nil {
		_, err = picture.Open(file)
	}
	return file, err
}
