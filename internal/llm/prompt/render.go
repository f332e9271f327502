package prompt

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// job is one rendering, as it is sent to the child process.
type job struct {
	Source, BOS, EOS string
	Guard            guard
	Limits           limits

	Messages  []Message
	Tools     []Tool
	Variables map[string]json.RawMessage
	Images    imageMarks

	Verbatim  bool // leave the order of the turns to the template
	NoOpening bool // do not open the assistant's turn
	AsParts   bool // the template shows only content that is a list of parts
	Habits    habits
}

// compiled is the child's latest template. Its jobs run one at a time.
var compiled struct {
	source   string
	template *jinja.Template
}

func compile(source string) (_ *jinja.Template, err error) {
	if compiled.template == nil || compiled.source != source {
		compiled.source = source
		compiled.template, err = jinja.Compile(simplify(source))
	}
	return compiled.template, err
}

// run renders in this process, with no limits on time or memory.
func (j job) run() (rendering, error) {
	template, err := compile(j.Source)
	if err != nil {
		return rendering{}, err
	}
	masks, err := j.Guard.masks(j.texts)
	if err != nil {
		return rendering{}, err
	}
	j.Messages = withIDs(j.Messages, j.Habits.Calls.IDs)
	r := run{job: j, template: template, masks: masks}
	if j.Verbatim {
		return r.execute(newTurns(j.Messages), j.Tools, 0)
	}
	out, err := r.whole()
	// A template may fail on a schema.
	if err != nil && len(j.Tools) > 0 && !j.Habits.ListTools {
		r.Habits.ListTools = true
		out, err = r.whole()
	}
	if r.AsParts = true; err != nil {
		if out, err := r.whole(); err == nil {
			return out, nil
		}
	}
	return out, err
}

// texts yields each text that the template may be given.
func (j job) texts(yield func(string)) {
	inJSON := func(text string) {
		yield(text)
		for token := range jsonTokens(text) {
			if token[0] == '"' && strings.Contains(token, `\u`) {
				yield(unquote(token))
			}
		}
	}
	yield(j.Source)
	for _, m := range j.Messages {
		yield(m.Content)
		yield(m.Reasoning)
		yield(m.Name + m.ToolCallID)
		for _, call := range m.ToolCalls {
			yield(call.ID + call.Name)
			inJSON(call.Arguments)
		}
	}
	for _, tool := range j.Tools {
		yield(tool.Description)
		inJSON(string(tool.Parameters))
	}
	for _, value := range j.Variables {
		inJSON(string(value))
	}
}

// run is a job under way.
type run struct {
	job
	template *jinja.Template
	masks    masks
	// imageOrder is nil unless images are parts. It then collects them as the template gets them.
	imageOrder *[]int
}

// whole renders the chat with the fewest folds that bring all its text into
// the prompt. It finds them by trying them on the chat's outline.
func (r run) whole() (rendering, error) {
	o := newOutline(r.Messages, r.Tools)
	turns, short := newTurns(r.Messages), newTurns(o.messages)
	var failure error // the first, which is of the chat as it was sent
	keeps := func(f folds) bool {
		out, err := r.execute(short, o.tools, f)
		failure = cmp.Or(failure, err)
		return err == nil && o.isWholeIn(out.Text) && !r.repeatsTools(o, short, f, out.Text)
	}
	fewest := true
	for _, f := range []folds{0, reordering, reordering &^ closeWithUser, reordering | callsAsText, asTranscript | callsAsText} {
		if !keeps(f) {
			continue
		}
		if fewest {
			f = r.trim(f, short, keeps)
		}
		out, err := r.executeWithImages(turns, r.Tools, f)
		if _, isBad := errors.AsType[*RequestError](err); err == nil || isBad {
			return out, err
		}
		// The template dislikes something that the outline does not show.
		failure, fewest = cmp.Or(failure, err), false
	}
	return rendering{}, cmp.Or(failure, errors.New("it leaves the messages or the tools out of the prompt"))
}

// repeatsTools reports whether the template has listed the tools again for a later system message.
func (r run) repeatsTools(o *outline, turns []turn, f folds, text string) bool {
	if len(o.tools) == 0 || f&laterSystemAsUser != 0 || strings.Count(text, o.tools[0].Description) < 2 {
		return false
	}
	other, err := r.execute(turns, o.tools, f|laterSystemAsUser)
	return err == nil && strings.Count(other.Text, o.tools[0].Description) < strings.Count(text, o.tools[0].Description)
}

// trim takes each fold that is not needed out of a set that works, the most drastic first.
func (r run) trim(f folds, turns []turn, keeps func(folds) bool) folds {
	for fold := asTranscript; fold > 0; fold >>= 1 {
		// A filler could part turns that were joined while the chat was shorter, and so change its beginning.
		if f&fold == 0 || fold == joinSameRole && f&takeTurns != 0 {
			continue
		}
		with, without := r.fold(turns, "tools", f), r.fold(turns, "tools", f&^fold)
		if slices.EqualFunc(with, without, sameTurn) || keeps(f&^fold) {
			f &^= fold
		}
	}
	return f
}

// fold applies folds, after those that every chat needs if the template has no place for tools.
func (r run) fold(turns []turn, toolList string, f folds) []turn {
	if r.Habits.Generic {
		f |= callsAsText
	}
	if r.Habits.ListTools && len(r.Tools) > 0 {
		turns = withInstructions(turns, toolList)
	}
	return f.apply(turns, r.Habits.Calls)
}

func (r run) execute(turns []turn, tools []Tool, f folds) (rendering, error) {
	values, err := r.values(turns, tools, f)
	if err != nil {
		return rendering{}, err
	}
	text, err := r.template.RenderValues(values)
	if len(text) > r.Limits.Output {
		return rendering{}, fmt.Errorf("it wrote more than %d MiB", r.Limits.Output>>20)
	}
	if r.Habits.ListTools {
		text = strings.Replace(text, r.masks.text(exampleMark), exampleCall(r.Habits.Calls), 1)
	}
	if r.Habits.TextAfterCalls {
		text = r.placeCarriedText(text)
	}
	text, guarded := r.masks.undo(r.markMarkers(text))
	return rendering{Text: text, Guarded: guarded}, err
}
