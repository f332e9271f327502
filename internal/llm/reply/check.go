package reply

import (
	"fmt"
	"strings"
)

// Schema says why a JSON text is not valid, if it is not.
type Schema interface{ Check(text string) error }

// Schemas are what the parts of a reply must fit.
type Schemas struct {
	Answer    Schema            // nil if any text will do
	Begun     string            // the start of the answer, if the prompt has it
	Arguments map[string]Schema // by the tool's name
}

// InvalidError means that a model wrote JSON that does not fit its schema, in a
// way that the grammar could not prevent.
type InvalidError struct {
	Tool string // empty for the answer
	Err  error
}

func (e *InvalidError) Error() string {
	what := "answer is not valid by the schema"
	if e.Tool != "" {
		what = "call of " + e.Tool + " is not valid by its parameters"
	}
	return fmt.Sprintf("the model's %s: %v: state that rule in the prompt, or try again with a temperature above 0", what, e.Err)
}

func (e *InvalidError) Unwrap() error { return e.Err }

// Checker holds one reply to its schemas. It is given the deltas that are to go to the client.
type Checker struct {
	schemas Schemas
	answer  strings.Builder
	called  bool

	tool      string // of the call that is not yet whole
	arguments strings.Builder
	json      jsonScanner
}

// NewChecker returns a checker for one reply.
func NewChecker(schemas Schemas) *Checker { return &Checker{schemas: schemas} }

// Add fails with an *InvalidError if deltas complete a call that is not valid.
// They must then be withheld, since some clients run a tool as soon as its arguments are whole.
func (c *Checker) Add(deltas []Delta) error {
	for _, d := range deltas {
		switch d.Kind {
		case Answer:
			if c.schemas.Answer != nil {
				c.answer.WriteString(d.Text)
			}
		case Call:
			c.called, c.tool, c.json = true, d.Text, jsonScanner{}
			c.arguments.Reset()
		case Arguments:
			c.arguments.WriteString(d.Text)
			if c.json.scan(c.arguments.String()) != unfinished {
				if err := c.endCall(); err != nil {
					return err
				}
			}
		case Reasoning:
		}
	}
	return nil
}

func (c *Checker) endCall() error {
	tool := c.tool
	c.tool = ""
	return check(c.schemas.Arguments[tool], tool, c.arguments.String())
}

// Finish fails with an *InvalidError unless the reply is whole and valid as it stands.
func (c *Checker) Finish() error {
	if err := c.endCall(); err != nil || c.called {
		return err
	}
	return check(c.schemas.Answer, "", c.schemas.Begun+c.answer.String())
}

func check(schema Schema, tool, text string) error {
	if schema == nil {
		return nil
	}
	if err := schema.Check(text); err != nil {
		return &InvalidError{tool, err}
	}
	return nil
}
