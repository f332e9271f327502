package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/weft/weft/internal/suggest"
)

const (
	fileFlag     = "config"
	versionKey   = "version"
	fileVersion  = "1"
	maxFileBytes = 1 << 20
)

// Load completes every setting that [Bind] declared in flags, which must be
// parsed already. One that no flag gave comes from its WEFT_* variable, or else
// from the config file.
//
// The file is the one that --config or WEFT_CONFIG names, or else
// weft/config.yaml in [os.UserConfigDir] if that exists. A key in it that is
// not a setting in flags is an error, unless it is among otherKeys: the [Keys]
// of other commands that share the file.
func Load(flags *pflag.FlagSet, otherKeys ...string) error {
	var bound []*pflag.Flag
	known := append([]string{versionKey}, otherKeys...)
	flags.VisitAll(func(flag *pflag.Flag) {
		if s, ok := flag.Value.(*setting); ok && !s.flagOnly {
			bound = append(bound, flag)
			known = append(known, flag.Name)
		}
	})

	v := viper.New()
	path := findFile(flags)
	if path != "" {
		if err := readFile(v, path, known); err != nil {
			return fmt.Errorf("config file %s: %w", path, err)
		}
	}
	for _, flag := range bound {
		if s, ok := flag.Value.(*setting); ok && !flag.Changed {
			if err := s.fill(v, flag.Name, path); err != nil {
				return err
			}
		}
	}
	return nil
}

func variableName(key string) string {
	return "WEFT_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
}

// findFile returns the config file's path, or "" if there is none.
func findFile(flags *pflag.FlagSet) string {
	flagged, _ := flags.GetString(fileFlag) // an undeclared flag names no file
	if named := cmp.Or(flagged, os.Getenv(variableName(fileFlag))); named != "" {
		return resolvePath(named, "")
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return ""
	}
	path := filepath.Join(dir, "weft", "config.yaml")
	// A service's account often may not enter the home that it inherited.
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}

func readFile(v *viper.Viper, path string, known []string) error {
	text, err := readText(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	} else if err != nil {
		return err
	}
	switch ext := strings.ToLower(filepath.Ext(path)); ext {
	case ".json", ".toml":
		v.SetConfigType(ext[1:])
	default:
		v.SetConfigType("yaml")
	}
	if err := v.ReadConfig(bytes.NewReader(text)); err != nil {
		return cmp.Or(errors.Unwrap(err), err)
	}
	if v.IsSet(versionKey) && v.GetString(versionKey) != fileVersion {
		return fmt.Errorf("it is version %v, and this weft reads version %s: upgrade weft, or correct the version",
			v.Get(versionKey), fileVersion)
	}
	for _, key := range slices.Sorted(slices.Values(v.AllKeys())) {
		if slices.Contains(known, key) {
			continue
		}
		if strings.Contains(key, ".") {
			return fmt.Errorf("unknown key %q: settings are not nested, so write each one at the top level", key)
		}
		return fmt.Errorf("unknown key %q: %s", key, suggest.Hint(key, known))
	}
	return nil
}

func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	decoded := transform.NewReader(f, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, maxFileBytes+1))
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("it is larger than the limit of %v: check that it is the right file", Size(maxFileBytes))
	}
	return text, err
}

// fill sets s from its variable, else from its key in the file at path.
func (s *setting) fill(v *viper.Viper, key, path string) error {
	variable := variableName(key)
	if err := v.BindEnv(key, variable); err != nil {
		return err
	}
	value := v.Get(key)
	if value == nil {
		return nil
	}
	origin, dir := variable, ""
	if os.Getenv(variable) == "" {
		origin, dir = fmt.Sprintf("config file %s: %s", path, key), filepath.Dir(path)
	}
	items, err := s.items(value)
	if err == nil {
		err = s.assign(items, dir, false)
	}
	if err != nil {
		return fmt.Errorf("%s is %q: %w", origin, fmt.Sprint(value), err)
	}
	return nil
}

// items turns a value that viper decoded back into text.
func (s *setting) items(value any) ([]string, error) {
	list, isList := value.([]any)
	if !isList {
		text, err := scalarText(value)
		return s.split(text), err
	}
	if !s.isList() {
		return nil, errors.New("want one value, not a list")
	}
	items := make([]string, len(list))
	for i, item := range list {
		var err error
		if items[i], err = scalarText(item); err != nil {
			return nil, err
		}
	}
	return items, nil
}

func scalarText(value any) (string, error) {
	switch x := value.(type) {
	case string, bool, int, int64, uint64:
		return fmt.Sprint(x), nil
	case float64:
		if math.Abs(x) >= 1<<53 {
			return "", errors.New("a number this large loses digits: put it in quotes")
		}
		return strconv.FormatFloat(x, 'f', -1, 64), nil
	}
	return "", errors.New("want a plain value: put it in quotes")
}
