package modelfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/weft/weft/internal/format/safetensors"
	"github.com/weft/weft/internal/format/tensorfile"
)

// module is an entry of the modules.json of sentence-transformers.
type module struct {
	Type string `json:"type"`
	Path string `json:"path"`
}

func (m module) class() string { return m.Type[strings.LastIndex(m.Type, ".")+1:] }

// knownModules matches the lists of classes that weft computes.
var knownModules = regexp.MustCompile(`^(Transformer )?(Pooling (Dense ){0,8}(Normalize )?|LogitScore )?$`)

// listModules takes a folder with a pooling and no list for one that pools and normalises.
func listModules(dir string) (modules []module, err error) {
	path := filepath.Join(dir, "modules.json")
	if err = tensorfile.ReadJSON(path, &modules); errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Join(dir, "1_Pooling", "config.json")); errors.Is(err, fs.ErrNotExist) {
			return nil, nil
		}
		return []module{{Type: "Pooling"}, {Type: "Normalize"}}, nil
	} else if err != nil {
		return nil, err
	}
	classes := ""
	for _, m := range modules {
		if classes += m.class() + " "; !knownModules.MatchString(classes) {
			return nil, fmt.Errorf("%s has the module %.100q, which is not supported there: use a model with Pooling, and then only Dense and Normalize", path, m.Type)
		}
		if m.Path != "" && !filepath.IsLocal(m.Path) {
			return nil, fmt.Errorf("%s has the path %.100q, which is outside the model's folder: %s", path, m.Path, getAgain)
		}
	}
	return modules, nil
}

// readModules reads the files of sentence-transformers, if the folder has them.
func (f *File) readModules() error {
	modules, err := listModules(f.Path)
	if err != nil || modules == nil {
		return err
	}
	if err := f.readModelSettings(); err != nil {
		return err
	}
	for i, m := range modules {
		switch dir := filepath.Join(f.Path, m.Path); m.class() {
		case "Transformer":
			err = f.readTransformer(filepath.Join(dir, "sentence_bert_config.json"))
		case "Pooling":
			if m.Path == "" {
				dir = filepath.Join(dir, "1_Pooling")
			}
			err = f.readPooling(filepath.Join(dir, "config.json"))
		case "Dense":
			err = f.readDense(dir, fmt.Sprint("dense_", i))
		case "Normalize":
			f.Embedder.KeepsLength = false
		case "LogitScore":
			err = f.readLogitScore(filepath.Join(dir, "config.json"))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// decodeFile fills a struct, as Settings.Decode does, from a module's settings.
func decodeFile[T any](path string, into *T) error {
	settings, err := readSettings(path)
	if err != nil {
		return missing(path, err)
	}
	if err := settings.Decode(into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func missing(path string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s, which modules.json calls for, is missing (%w): download it", path, fs.ErrNotExist)
	}
	return err
}

func optional(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (f *File) readModelSettings() error {
	var s struct {
		Prompts    map[string]string `hf:"prompts"`
		Default    string            `hf:"default_prompt_name"`
		Similarity string            `hf:"similarity_fn_name"`
		Dimensions int               `hf:"truncate_dim"`
		_          Only              `hf:"model_type" only:"SentenceTransformer,CrossEncoder"`
	}
	path := filepath.Join(f.Path, "config_sentence_transformers.json")
	if err := optional(decodeFile(path, &s)); err != nil {
		return err
	}
	prompt, known := s.Prompts[s.Default]
	if !known && s.Default != "" {
		return fmt.Errorf("%s has the default_prompt_name %.80q, which is not among its prompts: %s", path, s.Default, getAgain)
	}
	f.Embedder = Embedder{Prompts: s.Prompts, Prompt: prompt, Dimensions: s.Dimensions, KeepsLength: s.Similarity != "" && s.Similarity != "cosine"}
	return nil
}

// readTransformer passes over max_seq_length, since weft cuts no text.
func (f *File) readTransformer(path string) error {
	var s struct {
		Lowercase bool   `hf:"do_lower_case"`
		Task      string `hf:"transformer_task"`
		Messages  string `hf:"modality_config.message.method"`
		_         Only   `hf:"query_expansion"`
	}
	if err := optional(decodeFile(path, &s)); err != nil {
		return err
	}
	if s.Messages != "" && s.Task != "text-generation" {
		return fmt.Errorf("%s has modality_config.message, so texts go through a chat template, which is not supported for embeddings: use a model that takes plain text", path)
	}
	f.Embedder.Lowercase = s.Lowercase
	return nil
}

func (f *File) readPooling(path string) error {
	p := struct {
		Mode       string `hf:"pooling_mode"`
		First      bool   `hf:"pooling_mode_cls_token"`
		Mean       bool   `hf:"pooling_mode_mean_tokens"`
		Last       bool   `hf:"pooling_mode_lasttoken"`
		WithPrompt bool   `hf:"include_prompt"`
		_          Only   `hf:"pooling_mode_max_tokens" only:"false"`
		_          Only   `hf:"pooling_mode_mean_sqrt_len_tokens" only:"false"`
		_          Only   `hf:"pooling_mode_weightedmean_tokens" only:"false"`
	}{WithPrompt: true}
	if err := decodeFile(path, &p); err != nil {
		return err
	}
	e := &f.Embedder
	switch chosen := [...]bool{p.Mean || p.Mode == "mean", p.First || p.Mode == "cls", p.Last || p.Mode == "lasttoken"}; chosen {
	case [...]bool{true, false, false}:
		e.Pooling = MeanPooling
	case [...]bool{false, true, false}:
		e.Pooling = FirstPooling
	case [...]bool{false, false, true}:
		e.Pooling = LastPooling
	default:
		return fmt.Errorf("the pooling in %s is not supported: use a model with mean, CLS or last-token pooling", path)
	}
	if e.PoolsNoPrompt = !p.WithPrompt && e.Pooling != LastPooling; e.PoolsNoPrompt && e.Prompt != "" {
		return fmt.Errorf("%s sets include_prompt to false, which is not supported with a default prompt: use a model that pools its prompt", path)
	}
	return nil
}

// closers closes the files of a model's modules along with its own.
type closers []io.Closer

func (c closers) Close() (err error) {
	for _, closer := range c {
		err = errors.Join(err, closer.Close())
	}
	return err
}

func (f *File) readDense(dir, name string) error {
	var d struct {
		Outputs    int64  `hf:"out_features" range:"1,65536"`
		Activation string `hf:"activation_function"`
		_          Only   `hf:"activation_function" only:"torch.nn.modules.activation.Tanh,torch.nn.modules.linear.Identity,torch.nn.Tanh,torch.nn.Identity"`
		_          Only   `hf:"use_residual" only:"false"`
		_          Only   `hf:"module_input_name" only:"sentence_embedding"`
		_          Only   `hf:"module_output_name" only:"sentence_embedding"`
	}
	if err := decodeFile(filepath.Join(dir, "config.json"), &d); err != nil {
		return err
	}
	path := filepath.Join(dir, "model.safetensors")
	weights, err := safetensors.Open(path)
	if err != nil {
		return missing(path, err)
	}
	f.Closer = closers{f.Closer, weights}
	for _, stored := range weights.Names() {
		t, err := weights.Tensor(stored)
		if err != nil {
			return err
		}
		t.Name = name + "." + strings.TrimPrefix(stored, "linear.")
		f.Tensors[t.Name] = t
	}
	f.Embedder.Dense = append(f.Embedder.Dense, Dense{name, d.Outputs, !strings.HasSuffix(d.Activation, ".Identity")})
	return nil
}

// readLogitScore makes a classifier of the output matrix's rows for yes and no, as conversion to GGUF does.
func (f *File) readLogitScore(path string) error {
	var s struct {
		Yes *int64 `hf:"true_token_id"`
		No  *int64 `hf:"false_token_id"`
	}
	if err := decodeFile(path, &s); err != nil {
		return err
	}
	head, ok := f.Tensors["output.weight"]
	if !ok {
		head = f.Tensors["token_embd.weight"]
	}
	if s.Yes == nil || len(head.Shape) != 2 {
		return fmt.Errorf("%s needs a true_token_id, and the model an output matrix: %s", path, getAgain)
	}
	tokens := []int64{*s.Yes}
	if s.No != nil {
		tokens = append(tokens, *s.No)
	}
	classifier, err := Rows(head, Classifier+".weight", 1, tokens...)
	f.Tensors[classifier.Name] = classifier
	f.Embedder.Pooling, f.Embedder.Labels, f.Embedder.PairInChat = LastPooling, int64(len(tokens)), true
	return err
}
