package graph

import "testing"

func TestEveryOperationHasAGradientOrSaysWhyNot(t *testing.T) {
	for op, rule := range opTable {
		if rule.family != Leaf && rule.family != Sink && (rule.gradient != nil) == (rule.whyNone != "") {
			t.Errorf("%s needs either .back(rule) or .noGradient(why) in its row", op)
		}
	}
}

// HasGradient lets the checks against finite differences prove that they cover every rule.
func HasGradient(op Op) bool { return opTable[op].gradient != nil }
