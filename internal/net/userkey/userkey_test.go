package userkey

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
)

func TestProgramsThatStartAtOnceReadOneWholeKey(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config", "weft", "local.key")
	read := make([]string, 16)
	var programs sync.WaitGroup
	for i := range read {
		programs.Go(func() {
			if err := Ensure(path, []byte(strings.Repeat(strconv.Itoa(10+i), 32))); err != nil {
				t.Error(err)
			}
			text, _ := os.ReadFile(path)
			read[i] = string(text)
		})
	}
	programs.Wait()
	left, _ := os.ReadDir(filepath.Dir(path))
	if distinct := slices.Compact(read); len(distinct) != 1 || len(distinct[0]) != 64 || len(left) != 1 {
		t.Errorf("they read %q, and left %v", distinct, left)
	}
}
