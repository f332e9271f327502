package tensorfile

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/filestamp"
)

// WatchSettings notes the JSON files and templates in a model's folder. The function
// that it returns fails if one has since been changed, replaced or removed, so that
// settings which are read one after another belong together. A file has none.
func WatchSettings(dir string) (check func() error) {
	stamps := map[string]filestamp.Stamp{}
	entries, _ := os.ReadDir(dir) // whoever reads the settings reports what is wrong
	for _, entry := range entries {
		if ext := filepath.Ext(entry.Name()); ext == ".json" || ext == ".jinja" {
			path := filepath.Join(dir, entry.Name())
			stamps[path], _ = filestamp.At(path)
			stamps[path].Settle()
		}
	}
	return func() error {
		for path, before := range stamps {
			if now, _ := filestamp.At(path); now != before {
				return changed(path)
			}
		}
		return nil
	}
}

func changed(path string) error {
	return fmt.Errorf("%s: %w: load it again once it is written", path, graph.ErrSourceChanged)
}
