//go:build conformance

package conformance

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/runner"
	"github.com/weft/weft/internal/llm/tokenizer"
)

// turn is a prompt as the device saw it.
type turn struct {
	prompt         string
	tokens, cached int // cached were not computed for this prompt
}

// script chooses a ChatML model's tokens, by replacing the logits that leave its device. It
// keeps each token where the cache keeps its keys, and reads a sequence through the page
// table. So it sees what attention sees, and a wrong page in the cache gives it a wrong prompt.
type script struct {
	tokenizer *tokenizer.Tokenizer
	reply     func(prompt string) string
	// names has the name in the model's graph of each input and output of the device's.
	names map[string]string

	mu      sync.Mutex
	slots   map[int]*slot
	history []turn
}

type slot struct {
	token int32
	isNew bool // no prediction has read it yet
}

func newScript(t *testing.T, open runner.Opener, reply func(string) string) *script {
	files, err := open(t.Context())
	must(t, err)
	m, err := runner.New(files, runner.Options{Limits: nn.Limits{Steer: true}}) // as the server builds it
	must(t, err)
	defer m.Close()
	must(t, m.ReadTokenizer())
	s := &script{tokenizer: m.Tokenizer, reply: reply, names: map[string]string{}, slots: map[int]*slot{}}
	for _, n := range slices.Concat(m.Network.Graph.Inputs(), m.Network.Graph.Outputs()) {
		s.names["@"+strconv.Itoa(n.Index())] = n.Name() // as package split names a transfer
	}
	return s
}

// turns lists the prompts that have been answered since the last call.
func (s *script) turns() (turns []turn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	turns, s.history = s.history, nil
	return turns
}

// scriptedCall is a call of a tool, as the model writes it. The arguments are JSON.
func scriptedCall(name, arguments string) string {
	return "<tool_call>\n{\"name\": \"" + name + "\", \"arguments\": " + arguments + "}\n</tool_call>"
}

func (s *script) encode(text string) []int32 {
	tokens := s.tokenizer.Encode(text, tokenizer.Options{ParseSpecial: true})
	return slices.DeleteFunc(tokens, func(id int32) bool { return id == s.tokenizer.BOS() })
}

// next is the token that follows a sequence, of which cached tokens were computed earlier.
func (s *script) next(sequence []int32, cached int) int32 {
	opening := s.encode("<|im_start|>assistant\n")
	start := len(sequence) - 1
	for sequence[start] != opening[0] {
		start--
	}
	start += len(opening)
	var prompt []byte
	for _, id := range sequence[:start] {
		if text := s.tokenizer.Text(id); text != "" {
			prompt = append(prompt, text...)
		} else {
			prompt = append(prompt, s.tokenizer.Token(id)...)
		}
	}
	if start == len(sequence) {
		s.history = append(s.history, turn{string(prompt), start, cached})
	}
	if reply, written := s.encode(s.reply(string(prompt))), len(sequence)-start; written < len(reply) {
		return reply[written]
	}
	return s.tokenizer.EOS()
}

// choose stores a run's tokens, and returns the next token of each picked row.
func (s *script) choose(in map[string][]byte) (chosen []int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	tokens, positions, sequences := nn.Ints(in[nn.InputTokens]), nn.Ints(in["positions"]), nn.Ints(in["sequences"])
	pages, picked := nn.Ints(in["pages"]), nn.Ints(in["picked"])
	pagesEach := pages.Len() / int(sequences.At(sequences.Len()-1)+1)
	place := func(row, position int) int {
		return int(pages.At(int(sequences.At(row))*pagesEach+position/graph.PageSize))*graph.PageSize + position%graph.PageSize
	}
	for row := range tokens.Len() {
		s.slots[place(row, int(positions.At(row)))] = &slot{tokens.At(row), true}
	}
	for i := range picked.Len() {
		row, cached := int(picked.At(i)), 0
		sequence := make([]int32, positions.At(row)+1)
		for position := range sequence {
			slot := s.slots[place(row, position)]
			if !slot.isNew {
				cached++
			}
			sequence[position], slot.isNew = slot.token, false
		}
		chosen = append(chosen, s.next(sequence, cached))
	}
	return chosen
}

type scriptedDevice struct {
	devices.Device
	script *script
}

func (d scriptedDevice) Prepare(g *graph.Graph, placed map[string]devices.Placement) (devices.Program, error) {
	p, err := d.Device.Prepare(g, placed)
	isTokens := func(n *graph.Node) bool { return d.script.names[n.Name()] == nn.InputTokens }
	if err != nil || !slices.ContainsFunc(g.Inputs(), isTokens) { // the worker also runs graphs to time itself
		return p, err
	}
	return scriptedProgram{p, d.script}, nil
}

type scriptedProgram struct {
	devices.Program
	script *script
}

func (p scriptedProgram) Compute(ctx context.Context, params []int64, ports devices.Ports) error {
	r := &scriptedRun{Ports: ports, names: p.script.names, inputs: map[string][]byte{}}
	r.chosen = sync.OnceValue(func() []int32 { return p.script.choose(r.inputs) })
	return p.Program.Compute(ctx, params, r)
}

type scriptedRun struct {
	devices.Ports
	names  map[string]string
	inputs map[string][]byte
	chosen func() []int32
}

func (r *scriptedRun) Receive(input *graph.Node) (data []byte, err error) {
	data, err = r.Ports.Receive(input)
	r.inputs[r.names[input.Name()]] = data
	return data, err
}

// Send gives each chosen token all the probability. The grammar still has to accept it.
func (r *scriptedRun) Send(output *graph.Node, data []byte) error {
	const never = -1e4
	chosen, size := r.chosen(), len(data)/4
	switch r.names[output.Name()] {
	case "candidates":
		ids := make([]int32, size)
		for i, id := range chosen {
			ids[i*nn.Candidates] = id
		}
		data = graph.Ints(ids).Bytes
	case "candidate_logits":
		logits := slices.Repeat([]float32{never}, size)
		for i := range chosen {
			logits[i*nn.Candidates] = 0
		}
		data = graph.Floats(logits).Bytes
	case "logsumexp":
		data = make([]byte, len(data))
	case "logits":
		logits, full := slices.Repeat([]float32{never}, size), nn.Ints(r.inputs["full"])
		for i := range full.Len() {
			logits[i*size/full.Len()+int(chosen[full.At(i)])] = 0
		}
		data = graph.Floats(logits).Bytes
	}
	return r.Ports.Send(output, data)
}
