package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

const commandVersion = 1

// carried matches the variables that weft or a GPU's driver reads, and those that locate the user's files.
var carried = regexp.MustCompile(`(?i)^((WEFT|HF|HUGGINGFACE|HUGGING_FACE|CUDA|GGML|HIP|HSA|ROCR|VK|SSL_CERT)_.*|` +
	`XDG_.*_HOME|(HTTPS?|NO)_PROXY|OLLAMA_MODELS|PATH|LD_LIBRARY_PATH|HOME|USERPROFILE|(LOCAL)?APPDATA)$`)

// command is what a service runs. Its variables may hold secrets.
type command struct {
	Version int               `json:"version"`
	Args    []string          `json:"args"`
	Dir     string            `json:"dir"`
	Env     map[string]string `json:"env"`
}

func commandPath(name string) (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fmt.Errorf("there is no config folder for the service's settings: %w", err)
	}
	return filepath.Join(dir, "weft", name+".json"), nil
}

// saveCommand writes args, with this process's folder and variables, to a file that only its user can read.
func saveCommand(file string, args []string) error {
	dir, err := os.Getwd()
	if err != nil {
		return err
	}
	c := command{Version: commandVersion, Args: args, Dir: dir, Env: map[string]string{}}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); carried.MatchString(name) {
			c.Env[name] = value
		}
	}
	text, err := json.MarshalIndent(c, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	// A file that is there would keep its mode.
	if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.WriteFile(file, append(text, '\n'), 0o600)
}

func readCommand(file string) (command, error) {
	var c command
	text, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(text, &c)
	}
	if err == nil && c.Version != commandVersion {
		err = fmt.Errorf("it is version %d, and this weft reads version %d", c.Version, commandVersion)
	}
	if err != nil {
		return c, fmt.Errorf("the service's settings in %s: %w: remove the service and install it again", file, err)
	}
	return c, nil
}

// enter gives this process the command's variables and folder.
func (c command) enter() error {
	for name, value := range c.Env {
		if err := os.Setenv(name, value); err != nil {
			return fmt.Errorf("the variable %q: %w", name, err)
		}
	}
	// The folder serves only relative paths, and one that is then not found says so.
	_ = os.Chdir(c.Dir)
	return nil
}
