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

	"github.com/weft/weft/devices/cpu/internal/gen/layout"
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
	shared.write("shared", shared.bookRoutines(gatherSpans))

	permutes := newAssembler(vbmi)
	permutes.write("vbmi", permutes.bookRoutines(permuteSpans))

	withAVX2 := writeTier(avx2, (*assembler).floatRoutines)
	// AVX-VNNI adds nothing for floats, so its table names those of AVX2.
	writeTier(avxVNNI, func(*assembler) []entry { return withAVX2[len(blockTypes):] })
	entries := writeTier(avx512, (*assembler).floatRoutines)

	tiles := newAssembler(amx)
	for i, t := range blockTypes {
		entries[i] = tiles.amxRoutines(t, entries[i])
	}
	tiles.writeWithTable(entries)
}

// writeTier writes a tier's kernels, and returns the entries of blockTypes and then of floats.
func writeTier(set isa, floats func(*assembler) []entry) (entries []entry) {
	a := newAssembler(set)
	a.multiplyLimit()
	for _, t := range blockTypes {
		entries = append(entries, a.blockRoutines(t))
	}
	entries = append(entries, floats(a)...)
	a.writeWithTable(entries)
	return entries
}

// writeWithTable adds the table through which Go finds the kernels.
func (a *assembler) writeWithTable(entries []entry) {
	table := fmt.Sprintf("\nvar routines%s = [256]*routines{\n", a.suffix)
	for _, e := range entries {
		table += e.String()
	}
	a.write(strings.ToLower(a.suffix), table+"}\n")
}

// entry names the routines of one type.
type entry struct {
	typeName                              string
	direct                                []string
	expand, panel                         string
	directBatch                           int
	panelRows, panelStep, panelBlockBytes int
	pair                                  string
	pairRows                              int
}

// String is Go source for a row of the table.
func (e entry) String() string {
	var pair string
	if e.pair != "" {
		pair = fmt.Sprintf("pair: %s,\npairRows: %d,\n", e.pair, e.pairRows)
	}
	return fmt.Sprintf("%s: {\ninterleave: %s,\ndirect: [...]directFunc{%s},\ndirectBatch: %d,\nexpand: %s,\npanel: %s,\npanelRows: %d,\npanelStep: %d,\npanelBlockBytes: %d,\n%s},\n",
		layout.TypeConstant(e.typeName), interleaveName(e.typeName), strings.Join(e.direct, ", "), e.directBatch, e.expand, e.panel, e.panelRows, e.panelStep, e.panelBlockBytes, pair)
}

func (a *assembler) write(name, table string) {
	if err := a.save(name, table); err != nil {
		log.Fatal(err)
	}
}

func (a *assembler) save(name, table string) error {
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
	a.spellInBytes(file)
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
