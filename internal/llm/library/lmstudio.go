package library

import (
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/hub"
)

// lmStudioDirs looks in LM Studio's present home and its former one. Its settings may name another folder.
func lmStudioDirs() (dirs []string) {
	user, err := os.UserHomeDir()
	if err != nil {
		return nil
	}
	homes := []string{filepath.Join(user, ".lmstudio"), filepath.Join(user, ".cache", "lm-studio")}
	if moved, err := os.ReadFile(filepath.Join(user, ".lmstudio-home-pointer")); err == nil {
		homes = slices.Insert(homes, 0, strings.TrimSpace(string(moved)))
	}
	for _, home := range homes {
		var settings struct{ DownloadsFolder string }
		text, _ := os.ReadFile(filepath.Join(home, "settings.json"))
		_ = json.Unmarshal(text, &settings) // without settings, the usual folder remains
		for _, dir := range []string{settings.DownloadsFolder, filepath.Join(home, "models")} {
			if dir = filepath.Clean(dir); filepath.IsAbs(dir) && !slices.Contains(dirs, dir) {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

// lmStudioModels reads folders called OWNER/REPO, so its models have their names on the hub.
func lmStudioModels() (all []Model) {
	for _, dir := range lmStudioDirs() {
		repos, _ := fs.Glob(os.DirFS(dir), "*/*") // only the pattern could be wrong
		for _, repo := range repos {
			for _, s := range hub.ListFolder(repo, filepath.Join(dir, repo)) {
				all = append(all, fromHub(s, LMStudio))
			}
		}
	}
	return all
}
