package matmul

import (
	"testing"

	"github.com/weft/weft/devices/cpu/internal/tier"
)

// An emulator without the tier that WEFT_CPU asks for would pass every other test.
func TestTheChosenArmTierRunsAssemblyForEveryType(t *testing.T) {
	level, err := tier.Select("")
	if err != nil {
		t.Fatal(err)
	}
	if tier.Best() == tier.Generic {
		t.Fatal("no Arm tier was detected")
	}
	for _, typ := range weightTypes() {
		if hasAssembly := For(level, typ, true).fast != nil; hasAssembly != (level != tier.Generic) {
			t.Errorf("%s on %s: having assembly is %v", typ, level, hasAssembly)
		}
	}
}
