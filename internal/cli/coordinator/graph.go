package coordinator

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/weft/weft/cluster"
	"github.com/weft/weft/graph"
	"github.com/weft/weft/graph/graphfile"
	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/format/npy"
	"github.com/weft/weft/split"
)

type graphResult struct {
	Outputs    []output       `json:"outputs"`
	Splits     []splitSummary `json:"splits"`
	Recoveries int64          `json:"recoveries"`
}

func runGraph(ctx context.Context, s *cli.GraphRun, args []string) error {
	file := args[0]
	g, files, err := graphfile.Load(file)
	if err != nil {
		return err
	}
	defer files.Close()
	inputs, err := readInputs(g, s.Input)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if err := prepareOutDir(g, s.Out); err != nil {
		return err
	}
	c, err := join(ctx, s.Cluster, s.Output)
	if err != nil {
		return err
	}
	defer c.close()
	program, err := c.Compile(ctx, g)
	c.bars.retire()
	if err != nil {
		return c.graphFailure(file, err)
	}
	values, err := program.Run(ctx, inputs)
	// This is the program's first run, so blank state is the state to start from.
	for errors.Is(err, graph.ErrStateLost) && program.Stats().Recoveries < maxRestarts {
		values, err = program.Run(ctx, inputs)
	}
	if err != nil {
		return c.graphFailure(file, err)
	}
	return deliver(s, g, values, program)
}

const maxRestarts = 8

func (c *connection) graphFailure(file string, err error) error {
	if _, short := errors.AsType[*split.FitError](err); short {
		return fmt.Errorf("the graph %s does not fit: %w: %s, or make its tensors smaller", file, err, c.moreMemory)
	}
	return fmt.Errorf("%s: %w", file, err)
}

func readInputs(g *graph.Graph, pairs []string) (cluster.Inputs, error) {
	inputs := cluster.Inputs{}
	for _, pair := range pairs {
		name, path, _ := strings.Cut(pair, "=")
		n := g.Lookup(name)
		if _, twice := inputs[name]; path == "" || twice {
			return nil, fmt.Errorf("--input %q must be NAME=FILE.npy, once for each input", pair)
		}
		if n == nil || n.Op() != graph.OpInput {
			return nil, fmt.Errorf("the graph has no input %q: its inputs are %v", name, g.Inputs())
		}
		var err error
		if inputs[name], err = npy.ReadFileAs(path, n.Type()); err != nil {
			return nil, err
		}
	}
	for _, n := range g.Inputs() {
		if _, given := inputs[n.Name()]; !given {
			return nil, fmt.Errorf("%s is missing: pass --input %s=FILE.npy", n, n.Name())
		}
	}
	_, err := g.Bind(inputs)
	return inputs, err
}

// prepareOutDir finds any trouble with the output files before the work is done.
func prepareOutDir(g *graph.Graph, dir string) error {
	if dir == "" {
		return nil
	}
	taken := map[string]bool{}
	for _, n := range g.Outputs() {
		file := n.Name() + ".npy"
		if !filepath.IsLocal(file) || filepath.Base(file) != file || taken[strings.ToLower(file)] {
			return fmt.Errorf("%s cannot have a file of its own in --out: rename it", n)
		}
		taken[strings.ToLower(file)] = true
	}
	return os.MkdirAll(dir, 0o777)
}

func deliver(s *cli.GraphRun, g *graph.Graph, values []graph.Data, program *cluster.Program) error {
	result := graphResult{Outputs: []output{}, Splits: summarize(program.Plan()), Recoveries: program.Stats().Recoveries}
	for i, n := range g.Outputs() {
		o := newOutput(n.Name(), values[i])
		if s.Out == "" {
			o.Values = nest(values[i], s.JSON)
		} else {
			o.File = filepath.Join(s.Out, n.Name()+".npy")
			if err := npy.WriteFile(o.File, values[i]); err != nil {
				return err
			}
		}
		result.Outputs = append(result.Outputs, o)
	}
	if s.JSON {
		return cli.PrintJSON(result)
	}
	for _, o := range result.Outputs {
		if _, err := fmt.Printf("%s: %s%s\n", o.Name, o.Values, o.File); err != nil {
			return err
		}
	}
	return nil
}
