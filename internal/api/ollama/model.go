package ollama

import (
	"fmt"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
)

// Version is the response of /api/version.
type Version struct {
	Version string `json:"version"`
}

// Release is the version of ollama whose API this is. Clients refuse an old one, and choose features by it.
const Release = "0.32.0"

// Models is the response of /api/tags or of /api/ps.
type Models struct {
	Models []Model `json:"models"`
}

// Model is an item of Models.
type Model struct {
	Name       string    `json:"name"`
	Model      string    `json:"model"`
	ModifiedAt time.Time `json:"modified_at"`
	Size       int64     `json:"size"`
	Digest     string    `json:"digest"`
	Details    Details   `json:"details"`
	*Loaded
}

// Loaded is what /api/ps adds to a Model.
type Loaded struct {
	ExpiresAt     time.Time `json:"expires_at"`
	SizeVRAM      int64     `json:"size_vram"`
	ContextLength int       `json:"context_length"`
}

// Details are a model's family and size.
type Details struct {
	ParentModel       string   `json:"parent_model"`
	Format            string   `json:"format"`
	Family            string   `json:"family"`
	Families          []string `json:"families"`
	ParameterSize     string   `json:"parameter_size"`
	QuantizationLevel string   `json:"quantization_level"`
	ContextLength     int      `json:"context_length,omitempty"`
	EmbeddingLength   int64    `json:"embedding_length,omitempty"`
}

// ParameterSize writes a count as people do, such as 134.5M or 8.0B.
func ParameterSize(count int64) string {
	n, unit := float64(count)/1e3, 0
	const units = "KMBT"
	for ; n >= 1000 && unit < len(units)-1; unit++ {
		n /= 1000
	}
	return fmt.Sprintf("%.1f%c", n, units[unit])
}

// Show is the response of /api/show.
type Show struct {
	Modelfile    string    `json:"modelfile"`
	Parameters   string    `json:"parameters"`
	Template     string    `json:"template"`
	Details      Details   `json:"details"`
	Info         Info      `json:"model_info"`
	Capabilities []string  `json:"capabilities"`
	ModifiedAt   time.Time `json:"modified_at"`
}

// Info is the keys of a GGUF file that clients read.
type Info struct {
	Architecture, Name                 string
	Parameters, Context, Width, Layers int64 // each is left out if it is 0
}

// MarshalJSON implements json.Marshaler.
func (i Info) MarshalJSON() ([]byte, error) {
	text := gjson.AppendJSONString([]byte(`{"general.basename":`), i.Name)
	text = gjson.AppendJSONString(append(text, `,"general.architecture":`...), i.Architecture)
	add := func(key string, value int64) {
		if value != 0 {
			text = gjson.AppendJSONString(append(text, ','), key)
			text = strconv.AppendInt(append(text, ':'), value, 10)
		}
	}
	add("general.parameter_count", i.Parameters)
	add(i.Architecture+".context_length", i.Context)
	add(i.Architecture+".embedding_length", i.Width)
	add(i.Architecture+".block_count", i.Layers)
	return append(text, '}'), nil
}
