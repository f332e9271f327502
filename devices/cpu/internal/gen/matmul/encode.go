package main

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/mmcloughlin/avo/ir"
	op "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// Go's assembler lacks AMX, and knows only the AVX-512 encoding of VPDPBUSD. This
// file spells them in bytes once registers are allocated.

// vex is an instruction in the opcode map 0F38.
type vex struct {
	prefix byte // 0 for none, 1 for 66, 2 for F3, 3 for F2
	opcode byte
	is256  bool
	// fields gives the operands' places: r for reg, v for vvvv, m for r/m.
	fields string
}

var vexInstructions = map[string]vex{
	"VPDPBUSD":    {1, 0x50, true, "mvr"},
	"LDTILECFG":   {0, 0x49, false, "m"},
	"TILERELEASE": {0, 0x49, false, ""},
	"TILEZERO":    {3, 0x49, false, "r"},
	"TILELOADD":   {3, 0x4b, false, "mr"},
	"TILESTORED":  {2, 0x4b, false, "rm"},
	"TDPBSSD":     {3, 0x5e, false, "vmr"},
	"TDPBSUD":     {2, 0x5e, false, "vmr"},
}

// tmm is a tile register, which avo must take for a constant.
type tmm = op.U8

// amx emits an instruction, with its destination last.
func (a *assembler) amx(opcode string, operands ...op.Op) {
	addresses := slices.DeleteFunc(slices.Clone(operands), func(o op.Op) bool { return !op.IsMem(o) })
	a.Instruction(&ir.Instruction{Opcode: opcode, Operands: operands, Inputs: addresses})
}

func (a *assembler) spellInBytes(file *ir.File) {
	for _, f := range file.Functions() {
		for _, i := range f.Instructions() {
			v, ok := vexInstructions[i.Opcode]
			if !ok || v.is256 && a.vectorBytes != 32 {
				continue
			}
			var operands []string
			bytes := v.encode(i.Operands)
			code := []string{fmt.Sprintf("LONG $%#08x", binary.LittleEndian.Uint32(bytes))}
			for _, b := range bytes[4:] {
				code = append(code, fmt.Sprintf("BYTE $%#02x", b))
			}
			for _, operand := range i.Operands {
				operands = append(operands, strings.Replace(operand.Asm(), "$0x0", "TMM", 1))
			}
			i.Opcode = strings.TrimSpace(strings.Join(code, "; ") + " // " + i.Opcode + " " + strings.Join(operands, ", "))
			i.Operands = nil
		}
	}
}

func (v vex) encode(operands []op.Op) []byte {
	var r, source, base, index byte
	var memory *op.Mem
	for i, operand := range operands {
		switch m, isMemory := operand.(op.Mem); {
		case isMemory:
			const noIndex = 4
			memory, base, index = &m, number(m.Base), noIndex
			if m.Index != nil {
				index = number(m.Index) // with a scale of 1
			}
		case v.fields[i] == 'm':
			base = number(operand)
		case v.fields[i] == 'v':
			source = number(operand)
		default:
			r = number(operand)
		}
	}
	code := []byte{0xc4, ^(r>>3<<7|index>>3<<6|base>>3<<5)&0xe0 | 2, ^source&15<<3 | v.prefix, v.opcode}
	if v.is256 {
		code[2] |= 4
	}
	if memory == nil {
		return append(code, 0xc0|r&7<<3|base&7)
	}
	return binary.LittleEndian.AppendUint32(append(code, 0x84|r&7<<3, index&7<<3|base&7), uint32(memory.Disp))
}

func number(register op.Op) byte {
	if t, ok := register.(tmm); ok {
		return byte(t)
	}
	return byte(reg.ToPhysical(register.(reg.Register)).PhysicalIndex())
}
