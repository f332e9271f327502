//go:build !linux || !amd64

package tier

func mayUseTiles() bool { return false }
