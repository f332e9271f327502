package main

import (
	"context"
	"encoding/binary"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/llm/nn"
	"github.com/weft/weft/internal/llm/schedule"
)

// headAcceptance is an assumption: no published head has been run.
const headAcceptance = 0.85

// oracleHead computes a draft head of random weights, and replaces its tokens with an oracle's.
type oracleHead struct {
	schedule.Program
	*oracle
}

func (h oracleHead) Run(ctx context.Context, inputs map[string]graph.Data) ([]graph.Data, error) {
	outputs, err := h.Program.Run(ctx, inputs)
	rows, positions := nn.Ints(inputs[nn.InputDrafted].Bytes), nn.Ints(inputs[nn.InputPositions].Bytes)
	for i := 0; i < rows.Len() && err == nil; i++ {
		for _, token := range h.after(int(positions.At(int(rows.At(i))))+2, 1) {
			binary.LittleEndian.PutUint32(outputs[nn.OutputDrafts].Bytes[4*i:], uint32(token))
		}
	}
	return outputs, err
}

// draftHead times one worker with a model's draft head and without. The model is
// deep enough for its output matrix, which the head reads again, not to be most of a step.
func draftHead(ctx context.Context, r rig) (_ []comparison, err error) {
	path, err := generateEvenlyRouted(r.modelDir, 20, true)
	if err != nil {
		return nil, err
	}
	var running servers
	defer running.stop(&err)
	c, err := r.coordinate(ctx, &running, path, cluster.Config{}, host{cores: r.cores})
	if err != nil {
		return nil, err
	}
	defer c.close()
	var engines [2]speculator
	for drafts := range engines {
		program, network, err := c.compile(ctx, nn.Limits{Context: shortContext, Drafts: drafts, DraftHead: drafts > 0})
		if err != nil {
			return nil, err
		}
		drafter := new(oracle)
		engines[drafts] = speculator{schedule.NewEngine(oracleHead{program, drafter}, network, schedule.Options{}), drafter}
		defer engines[drafts].Close()
	}
	text, _, err := engines[0].answer(ctx)
	if err != nil {
		return nil, err
	}
	rates, err := probeInTurns(r.rounds, engines[0].probe(ctx, "no head", text, 0),
		engines[1].probe(ctx, "a head", text, headAcceptance), engines[1].probe(ctx, "a head that is always wrong", text, 0))
	if err != nil {
		return nil, err
	}
	return on(path,
		atLeast(1, "decode with a head that is right 85% of the time, tokens/s", rates[1], "no head", rates[0]),
		atLeast(0.95, "decode with a head that is always wrong, tokens/s", rates[2], "no head", rates[0]),
	), nil
}
