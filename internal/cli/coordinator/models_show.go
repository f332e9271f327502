package coordinator

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/api/ollama"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/hub"
	"github.com/weft/weft/internal/llm/library"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/sample"
	"github.com/weft/weft/internal/llm/source"
)

// description is what `show --json` prints.
type description struct {
	Name         string           `json:"name"`
	Store        library.Store    `json:"store,omitempty"`
	Path         string           `json:"path"`
	Architecture string           `json:"architecture"`
	Parameters   int64            `json:"parameters"`
	Quantization string           `json:"quantization"` // the type of most parameters
	WeightBytes  int64            `json:"weight_bytes"`
	Context      int64            `json:"context_length"`
	Width        int64            `json:"embedding_length"`
	Layers       int64            `json:"layers"`
	Capabilities []string         `json:"capabilities"`
	Sampling     *samplingSummary `json:"sampling,omitempty"` // the defaults of a model that writes text
	Template     string           `json:"template,omitempty"`
}

type samplingSummary struct {
	Temperature float64 `json:"temperature"`
	TopK        int     `json:"top_k"`
	TopP        float64 `json:"top_p"`
	MinP        float64 `json:"min_p"`
}

func show(ctx context.Context, s *cli.Show, args []string) error {
	d, err := describe(ctx, args[0])
	switch {
	case err != nil:
		return err
	case s.JSON:
		return cli.PrintJSON(d)
	case s.Template && d.Template == "":
		return fmt.Errorf("%s has no chat template", d.Name)
	case s.Template:
		_, err = fmt.Println(cli.Printable(d.Template))
		return err
	}
	return cli.Table(os.Stdout, d.rows())
}

func describe(ctx context.Context, name string) (description, error) {
	local, found := source.FindLocal(ctx, name)
	if !found && hub.IsName(name) {
		return description{}, fmt.Errorf("%s is not on this machine: `coordinator plan %[1]s` says whether it fits, and `coordinator pull %[1]s` downloads it", name)
	} else if !found {
		return description{}, fmt.Errorf("%s is neither a file nor a model on this machine: `coordinator list` shows the models", name)
	}
	m, err := modelFiles{vision: new(cli.Vision)}.openFound(local)
	if err != nil {
		return description{}, err
	}
	r, err := runner.New(m, runner.Options{Images: true})
	if err != nil {
		return description{}, err
	}
	defer r.Close()
	if err := r.ReadTokenizer(); err != nil {
		return description{}, err
	}
	weights := r.Weights()
	d := description{
		Name: local.Name, Store: local.Store, Path: local.Path, Architecture: m.Arch, Template: r.Tokenizer.ChatTemplate(),
		Parameters: weights.Parameters, Quantization: strings.ToUpper(weights.Type.String()), WeightBytes: weights.Bytes,
		Context: m.Config.Context, Width: m.Config.Width, Layers: m.Config.Layers,
	}
	if defaults := sample.Defaults(m.Sampling); !r.Network.Embeds() {
		d.Sampling = &samplingSummary{defaults.Temperature, defaults.TopK, defaults.TopP, defaults.MinP}
	}
	d.Capabilities, err = r.Capabilities(ctx)
	return d, err
}

func (d description) rows() [][]string {
	rows := [][]string{
		{"architecture", d.Architecture},
		{"parameters", ollama.ParameterSize(d.Parameters)},
		{"quantization", d.Quantization},
		{"size", cli.Size(d.WeightBytes)},
		{"context length", strconv.FormatInt(d.Context, 10)},
		{"embedding length", strconv.FormatInt(d.Width, 10)},
		{"layers", strconv.FormatInt(d.Layers, 10)},
		{"capabilities", strings.Join(d.Capabilities, ", ")},
	}
	if s := d.Sampling; s != nil {
		rows = append(rows, []string{"sampling", fmt.Sprintf("temperature %.3g, top-k %d, top-p %.3g, min-p %.3g", s.Temperature, s.TopK, s.TopP, s.MinP)})
	}
	if d.Store != "" {
		rows = append(rows, []string{"store", string(d.Store)})
	}
	return append(rows, []string{"path", d.Path})
}
