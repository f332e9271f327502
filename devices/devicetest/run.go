package devicetest

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// Run checks every operation and type that d advertises, and the behaviour that
// package devices promises. Each case is a subtest, which is skipped if it needs
// what d does not advertise. Later versions may add cases. It leaves d open.
func Run(t *testing.T, d devices.Device) {
	t.Helper()
	all := scenarios()
	if err := checkCoverage(d.Info(), all); err != nil {
		t.Error(err)
	}
	for i, s := range all {
		runScenario(t, d, s, layout(i%2))
	}
	for _, p := range promises() {
		t.Run("contract/"+p.name, func(t *testing.T) { report(t, p.check(d)) })
	}
}

// RunLarge adds to [Run] the sizes of real models, which fill a GPU and reach the
// kernels that it keeps for them. It takes too long for an emulator.
func RunLarge(t *testing.T, d devices.Device) {
	t.Helper()
	for _, s := range largeScenarios() {
		runScenario(t, d, s, ownBuffers)
	}
	for i, s := range scenarios() {
		runScenario(t, d, s, layout(1-i%2))
	}
}

func runScenario(t *testing.T, d devices.Device, s *scenario, l layout) {
	t.Helper()
	t.Run(s.name, func(t *testing.T) { report(t, s.check(d, l)) })
}

// errNotAdvertised ends a case that needs what the device does not claim to have.
var errNotAdvertised = errors.New("the device does not advertise it")

func report(t *testing.T, err error) {
	t.Helper()
	if errors.Is(err, errNotAdvertised) {
		t.Skip(err)
	}
	if err != nil {
		t.Error(err)
	}
}

func advertised(info devices.Info, g *graph.Graph) error {
	for _, n := range g.Nodes() {
		if lacking := info.Lacks(n); lacking != "" {
			return fmt.Errorf("%s: %w", lacking, errNotAdvertised)
		}
	}
	return nil
}

// families lists the functions that make the cases.
var families = []func() []*scenario{
	elementScenarios, moveScenarios, rowScenarios, matMulScenarios, rangeScenarios, attentionScenarios, chainScenarios,
	expertScenarios, steerScenarios, imageScenarios, mathsScenarios, maskedScenarios, quantizeScenarios, fusedScenarios,
	attentionOptionScenarios, recurrentScenarios, headScenarios, sparseScenarios,
}

func scenarios() (all []*scenario) {
	for _, family := range families {
		all = append(all, family()...)
	}
	return all
}

// checkCoverage fails if an operation has no case at all, or if the device
// advertises something that no case which it can run would reach.
func checkCoverage(info devices.Info, all []*scenario) error {
	exists, reached := map[graph.Op]bool{}, map[graph.Op][]graph.Type{}
	var errs []error
	unused := graph.Features()
	for _, s := range all {
		g, err := s.Build()
		if err != nil {
			errs = append(errs, fmt.Errorf("case %s: %w", s.name, err))
			continue
		}
		runs := advertised(info, g) == nil
		for _, n := range g.Nodes() {
			exists[n.Op()] = true
			unused = slices.DeleteFunc(unused, func(f graph.Feature) bool { return slices.Contains(n.Features(), f) })
			if runs && n.Op().Family() == graph.Compute {
				reached[n.Op()] = append(reached[n.Op()], devices.OperandType(n))
			}
		}
	}
	for _, feature := range unused {
		errs = append(errs, fmt.Errorf("%s has no case: add one to package devicetest", feature))
	}
	for _, op := range graph.Ops() {
		if !exists[op] {
			errs = append(errs, fmt.Errorf("%s has no case: add one to package devicetest", op))
		}
		for _, t := range info.Ops[op] {
			if !slices.Contains(reached[op], t) {
				errs = append(errs, fmt.Errorf("%s advertises %s on %s, which no case checks", info.Name, op, t))
			}
		}
	}
	return errors.Join(errs...)
}
