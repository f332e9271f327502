package graph

import (
	"fmt"
	"strings"
)

var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "&", "&amp;")

// DOT draws the graph in Graphviz's language. If group is not nil, nodes for
// which it returns the same label, other than "", are boxed under that label.
func (g *Graph) DOT(group func(*Node) string) string {
	var out strings.Builder
	out.WriteString("digraph weft {\n  node [shape=box, fontsize=10];\n")
	boxes := map[string]int{}
	for _, n := range g.nodes {
		statement := fmt.Sprintf(`n%d [label="%s"%s];`, n.index, dotEscaper.Replace(n.dotLabel()), n.dotStyle())
		if group != nil {
			if label := group(n); label != "" {
				if boxes[label] == 0 {
					boxes[label] = len(boxes) + 1
				}
				statement = fmt.Sprintf(`subgraph cluster%d { label="%s"; %s }`, boxes[label], dotEscaper.Replace(label), statement)
			}
		}
		fmt.Fprintf(&out, "  %s\n", statement)
	}
	for _, n := range g.nodes {
		for _, operand := range n.operands {
			fmt.Fprintf(&out, "  n%d -> n%d;\n", operand.index, n.index)
		}
	}
	out.WriteString("}\n")
	return out.String()
}

func (n *Node) dotLabel() string {
	return strings.TrimSpace(string(n.op)+" "+n.name) + "\n" + describe(n)
}

func (n *Node) dotStyle() string {
	switch {
	case n.Resident():
		return ", style=filled"
	case n.op == OpInput || n.op == OpOutput:
		return ", shape=ellipse"
	}
	return ""
}
