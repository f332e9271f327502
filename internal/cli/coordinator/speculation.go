package coordinator

import (
	"context"
	"fmt"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/devices/cpu"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/llm/arch"
	"github.com/weft/weft/internal/llm/generate"
	"github.com/weft/weft/internal/llm/model"
	"github.com/weft/weft/internal/llm/tokenizer"
)

const maxDraft = 32

// pickedFor is the arch.Limits.Picked that leaves room for guesses.
func pickedFor(s cli.Speculation, sequences int) (int, error) {
	if s.Draft < 0 || s.Draft > maxDraft {
		return 0, fmt.Errorf("--draft is %d, and must be from 0 to %d", s.Draft, maxDraft)
	}
	return sequences + s.Draft, nil
}

// startEngine starts generating with a loaded model. The function that it returns
// stops that, and leaves the program open.
func startEngine(ctx context.Context, program generate.Program, m *model.Model, network *arch.Network, s cli.Speculation, queue int) (*generate.Engine, func(), error) {
	tok, err := m.Tokenizer()
	if err != nil {
		return nil, nil, err
	}
	options, drafter := generate.EngineOptions{Queue: queue, Guesses: s.Draft}, new(draftModel)
	if s.DraftModel != "" && s.Draft > 0 {
		if err := drafter.load(ctx, s.DraftModel, tok, network.Limits.Context); err != nil {
			drafter.close()
			return nil, nil, fmt.Errorf("--draft-model: %w", err)
		}
		options.Guesser = drafter.engine
	}
	engine := generate.NewEngine(program, network, tok, options)
	return engine, func() { engine.Close(); drafter.close() }, nil
}

// draftModel runs on this machine's CPU, so that a guess crosses no link.
type draftModel struct {
	engine *generate.Engine
	device devices.Device
}

func (d *draftModel) load(ctx context.Context, name string, large *tokenizer.Tokenizer, contextLength int) error {
	m, err := openModel(ctx, cli.Model{Source: cli.Source{Model: name}}, nil)
	if err != nil {
		return err
	}
	defer m.Close()
	tok, err := m.Tokenizer()
	if err != nil {
		return err
	}
	if err := generate.CheckGuesser(tok, large); err != nil {
		return err
	}
	network, err := arch.Build(m, arch.Limits{Context: min(contextLength, int(m.Config.Context))})
	if err != nil {
		return err
	}
	if err := network.CheckPredicts(); err != nil {
		return err
	}
	device, err := cpu.New(cpu.Options{})
	if err != nil {
		return err
	}
	d.device = device
	program, err := devices.Load(device, network.Graph)
	if err != nil {
		return err
	}
	d.engine = generate.NewEngine(program, network, tok, generate.EngineOptions{Queue: 1})
	return nil
}

func (d *draftModel) close() {
	if d.engine != nil {
		d.engine.Close()
	}
	if d.device != nil {
		_ = d.device.Close() // it only frees memory
	}
}
