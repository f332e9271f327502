// Command matmul writes the assembly of package matmul. Run it from the root of
// this module.
package main

import (
	"bytes"
	"errors"
	"fmt"
	"go/format"
	"log"
	"os"
	"path/filepath"
	"strings"

	"github.com/mmcloughlin/avo/pass"
	"github.com/mmcloughlin/avo/printer"
)

const destination = "../matmul"

// directRows are the numbers of activation rows for which there is a kernel
// that reads packed weights.
var directRows = []int{1, 2, 3, 4}

func main() {
	shared := newAssembler(avx2)
	shared.prepareNarrow()
	shared.prepareWide()
	shared.interleavers()
	shared.readLimit()
	if err := errors.Join(shared.write("shared", ""), writeTier(avx2), writeTier(avx512)); err != nil {
		log.Fatal(err)
	}
}

// writeTier writes a tier's kernels, and the table through which Go finds them.
func writeTier(set isa) error {
	a := newAssembler(set)
	a.multiplyLimit()
	table := fmt.Sprintf("\nvar routines%s = [256]*routines{\n", a.suffix)
	for _, t := range blockTypes {
		table += a.blockRoutines(t).String()
	}
	for _, e := range a.floatRoutines() {
		table += e.String()
	}
	return a.write(strings.ToLower(a.suffix), table+"}\n")
}

// entry names the routines of one type.
type entry struct {
	typeName                                string
	direct                                  []string
	expand, panel                           string
	directBatch, panelRows, panelBlockBytes int
}

// String is Go source for a row of the table.
func (e entry) String() string {
	return fmt.Sprintf("graph.%s: {\ninterleave: %s,\ndirect: [...]directFunc{%s},\ndirectBatch: %d,\nexpand: %s,\npanel: %s,\npanelRows: %d,\npanelBlockBytes: %d,\n},\n",
		e.typeName, interleaveName(e.typeName), strings.Join(e.direct, ", "), e.directBatch, e.expand, e.panel, e.panelRows, e.panelBlockBytes)
}

func (a *assembler) write(name, table string) error {
	a.ConstraintExpr("amd64")
	file, err := a.Result()
	if err != nil {
		return err
	}
	if err := pass.Compile.Execute(file); err != nil {
		return err
	}
	if err := a.checkRegisters(file); err != nil {
		return err
	}
	config := printer.Config{Name: "gen/matmul", Pkg: "matmul"}
	code, err := printer.NewGoAsm(config).Print(file)
	if err != nil {
		return err
	}
	stubs, err := printer.NewStubs(config).Print(file)
	if err != nil {
		return err
	}
	if table != "" {
		const clause = "package matmul\n"
		stubs = bytes.Replace(stubs, []byte(clause), []byte(clause+"\nimport \"github.com/weft/weft/graph\"\n"+table), 1)
	}
	if stubs, err = format.Source(stubs); err != nil {
		return err
	}
	path := filepath.Join(destination, name+"_amd64")
	return errors.Join(os.WriteFile(path+".s", code, 0o644), os.WriteFile(path+".go", stubs, 0o644))
}
