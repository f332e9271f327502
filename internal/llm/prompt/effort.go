package prompt

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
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

// variables returns those that r implies, under those that the request gives.
func (r Reasoning) variables(given map[string]json.RawMessage) map[string]json.RawMessage {
	variables := map[string]json.RawMessage{}
	if r.Effort != "" {
		variables["reasoning_effort"] = json.RawMessage(strconv.Quote(r.Effort))
		variables["enable_thinking"] = json.RawMessage(strconv.FormatBool(r.Effort != "none"))
	}
	if r.Enabled != nil {
		variables["enable_thinking"] = json.RawMessage(strconv.FormatBool(*r.Enabled))
	}
	maps.Copy(variables, given)
	return variables
}
