package prompt

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/llm/reply"
)

// Reasoning says whether and how hard the model thinks. The zero value leaves
// that to its template. A request's Variables override what these imply.
type Reasoning struct {
	Effort  string // none, minimal, low, medium, high, xhigh or max
	Enabled *bool  // if nil, any Effort but none turns thinking on
	Budget  int    // the most tokens of reasoning, or 0 for no bound
}

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

func (r Reasoning) check() error {
	switch {
	case r.Effort != "" && !slices.Contains(efforts, r.Effort):
		return badRequest("reasoning_effort", "%.40q is not a reasoning effort: use one of %s", r.Effort, strings.Join(efforts, ", "))
	case r.Budget < 0:
		return badRequest("reasoning", "the budget for reasoning is %d tokens: use a positive number", r.Budget)
	}
	return nil
}

func (r Reasoning) isOff() bool {
	if r.Enabled != nil {
		return !*r.Enabled
	}
	return r.Effort == "none"
}

// effortBudgets bound the reasoning where a template has no level for an effort.
var effortBudgets = map[string]int{"minimal": 512, "low": 2048, "medium": 8192}

type variables = map[string]json.RawMessage

// dials are the variables by which a template is told whether and how hard to think.
type dials struct {
	on, off variables // nil if it has no switch
	effort  string    // the variable, if it has one
	levels  []string  // that it takes, from the lowest up
	// partial marks levels that stand beside a default, which any other value gets.
	partial bool
}

const (
	usualSwitch    = "enable_thinking"
	usualEffort    = "reasoning_effort"
	budgetVariable = "thinking_budget"
	noSuchLevel    = "sample-level"
)

// switches are the variables that turn thinking on and off, with those values as JSON.
var switches = []struct{ name, on, off string }{
	{usualSwitch, "true", "false"},
	{"thinking", "true", "false"},
	{"reasoning", "true", "false"},
	{"thinking_mode", `"enabled"`, `"disabled"`},
	{"thinking_mode", `"thinking"`, `"chat"`},
	{budgetVariable, "-1", "0"},
	{usualEffort, `"high"`, `"no_think"`},
}

func quoted(text string) json.RawMessage { return json.RawMessage(strconv.Quote(text)) }

func (p *prober) renderWith(t trial, name string, value json.RawMessage) string {
	given := t.variables
	t.variables = variables{}
	maps.Copy(t.variables, given)
	t.variables[name] = value
	return p.render(t)
}

// learnSwitch finds the first switch that changes the prompt.
func (p *prober) learnSwitch(t trial) dials {
	for _, s := range switches {
		// A template may print any value, so it has to know these.
		if !strings.Contains(p.source, s.name) || s.off[0] == '"' && !strings.Contains(p.source, strings.Trim(s.off, `"`)) {
			continue
		}
		on, off := json.RawMessage(s.on), json.RawMessage(s.off)
		if a, b := p.renderWith(t, s.name, on), p.renderWith(t, s.name, off); a != "" && b != "" && a != b {
			return dials{on: variables{s.name: on}, off: variables{s.name: off}}
		}
	}
	return dials{}
}

// learnLevels tells a template's levels by what it does with a made-up one: it refuses it, prints it or passes over it.
func (p *prober) learnLevels(t trial, d *dials) {
	for _, name := range []string{usualEffort, "thinking_effort", "reasoning_strength"} {
		if !strings.Contains(p.source, name) {
			continue
		}
		unknown := p.renderWith(t, name, quoted(noSuchLevel))
		levels := []string{"low", "medium", "high"}
		if !strings.Contains(unknown, noSuchLevel) {
			levels = slices.DeleteFunc(slices.Clone(efforts[1:]), func(level string) bool {
				text := p.renderWith(t, name, quoted(level))
				return text == "" || text == unknown
			})
		}
		if len(levels) > 0 {
			d.effort, d.levels, d.partial = name, levels, unknown != "" && !strings.Contains(unknown, noSuchLevel)
			return
		}
	}
}

// level returns the template's nearest level, the higher of two as near, or none if its default is nearer.
func (d dials) level(effort string) (nearest string) {
	least := len(efforts)
	for _, level := range d.levels {
		distance := slices.Index(efforts, level) - slices.Index(efforts, effort)
		if distance = max(distance, -distance); distance <= least {
			nearest, least = level, distance
		}
	}
	if d.partial && least > 0 && (least > 1 || effort == "medium") {
		return ""
	}
	return nearest
}

// budget is the most tokens of reasoning that r allows, or 0.
func (d dials) budget(r Reasoning) int {
	if r.Budget == 0 && d.level(r.Effort) == "" {
		return effortBudgets[r.Effort]
	}
	return r.Budget
}

// variables returns those that r implies, under those that the request gives.
func (d dials) variables(r Reasoning, given variables) variables {
	if r == (Reasoning{}) {
		return given
	}
	all := variables{usualSwitch: json.RawMessage(strconv.FormatBool(!r.isOff()))}
	maps.Copy(all, d.on)
	effort := r.Effort
	if r.isOff() {
		effort = "none"
	}
	if d.effort == "" && r.Effort != "" {
		all[usualEffort] = quoted(r.Effort)
	} else if level := d.level(effort); level != "" && effort != "" {
		all[d.effort] = quoted(level)
	}
	if budget := d.budget(r); budget > 0 && d.on[budgetVariable] != nil {
		all[budgetVariable] = json.RawMessage(strconv.Itoa(budget))
	}
	if r.isOff() {
		maps.Copy(all, d.off)
	}
	maps.Copy(all, given)
	return all
}

// closing is what a prompt that leaves the reply at some place needs, so that the model does not think.
func (can abilities) closing(r Request, at reply.Place) string {
	overridden := slices.ContainsFunc(switches, func(s struct{ name, on, off string }) bool { return r.Variables[s.name] != nil })
	switch {
	case !r.Reasoning.isOff() || overridden:
		return ""
	case at == reply.InReasoning:
		return can.frame.Leave
	case at == reply.AtStart && can.reasons && can.dials.off == nil:
		return can.frame.Enter + can.frame.Leave
	}
	return ""
}
