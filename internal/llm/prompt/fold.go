package prompt

import (
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/llm/reply"
)

// turn is a message on its way to the template.
type turn struct {
	Message
	// thought is the length of the reasoning that Content begins with. Folds only add to the end of Content.
	thought int
}

var (
	thinkOpen  = regexp.MustCompile(`<(?:\w+:)?think(?:ing)?>|\[THINK\]`)
	thinkClose = regexp.MustCompile(`</(?:\w+:)?think(?:ing)?>|\[/THINK\]`)
)

// splitThought cuts the reasoning at the start of an assistant's text into its
// tags and what lies between. The opening tag is absent if the prompt held it.
// All three are empty if the text only mentions the tags.
func (m Message) splitThought() (opening, thought, closing string) {
	// The words are far quicker to look for than the patterns.
	if m.Role != Assistant || !strings.Contains(m.Content, "think") && !strings.Contains(m.Content, "THINK") {
		return "", "", ""
	}
	end := thinkClose.FindStringIndex(m.Content)
	if end == nil {
		return "", "", ""
	}
	thought, closing = m.Content[:end[0]], m.Content[end[0]:end[1]]
	switch start := thinkOpen.FindStringIndex(thought); {
	case start != nil && isBlank(thought[:start[0]]):
		return thought[:start[1]], thought[start[1]:], closing
	case start == nil && m.Reasoning == "":
		return "", thought, closing
	}
	return "", "", ""
}

func newTurns(messages []Message) []turn {
	turns := make([]turn, len(messages))
	for i, m := range messages {
		opening, thought, closing := m.splitThought()
		turns[i] = turn{m, len(opening) + len(thought) + len(closing)}
	}
	return turns
}

func isBlank(text string) bool { return strings.TrimFunc(text, isPythonSpace) == "" }

func say(role Role, text string) turn { return turn{Message: Message{Role: role, Content: text}} }

// filler is the text of a turn that is there only because the template demands one. Some refuse an empty turn.
const filler = "..."

// folds is a set of ways to rewrite a history for a template that has no place
// for some of it. Each looks only at a turn and its neighbours, so a chat that
// grows keeps its beginning. A higher bit changes the history more.
type folds uint

const (
	dropEmpty folds = 1 << iota
	joinSystems
	joinSameRole
	oneCallEach
	textBeforeCalls
	laterSystemAsUser
	orphansAsUser
	systemAsUser
	openWithUser
	takeTurns
	closeWithUser
	callsAsText
	asTranscript

	// reordering is the folds that leave calls in the template's own syntax.
	reordering = callsAsText - 1
)

// foldSteps are in the order that they are applied.
var foldSteps = []struct {
	fold  folds
	apply func([]turn) []turn
}{
	{dropEmpty, withoutEmptyTurns},
	{joinSystems, func(turns []turn) []turn { return joinRuns(turns, "\n\n", both(System)) }},
	{laterSystemAsUser, func(turns []turn) []turn { return systemToUser(turns, leadingSystems(turns)) }},
	{systemAsUser, func(turns []turn) []turn { return systemToUser(turns, 0) }},
	{openWithUser, withUserFirst},
	{orphansAsUser, func(turns []turn) []turn { return resultsToUser(turns, true) }},
	{callsAsText, func(turns []turn) []turn { return resultsToUser(turns, false) }}, // after callsToText
	{joinSameRole, func(turns []turn) []turn {
		return joinRuns(joinRuns(turns, "\n\n", both(User)), "\n\n", both(Assistant))
	}},
	{textBeforeCalls, withTextBeforeCalls},
	{oneCallEach, withOneCallEach},
	{takeTurns, alternating},
	{closeWithUser, withUserLast},
	{asTranscript, transcript},
}

// apply leaves turns as they were.
func (f folds) apply(turns []turn, calls reply.Calls) []turn {
	for _, step := range foldSteps {
		if f&step.fold == 0 {
			continue
		}
		if step.fold == callsAsText {
			turns = callsToText(turns, calls)
		}
		turns = step.apply(turns)
	}
	return turns
}

func sameTurn(a, b turn) bool {
	return a.Role == b.Role && a.Content == b.Content && len(a.ToolCalls) == len(b.ToolCalls)
}

func withoutEmptyTurns(turns []turn) []turn {
	kept := slices.DeleteFunc(slices.Clone(turns), func(t turn) bool {
		return t.Role != ToolResult && len(t.ToolCalls) == 0 && isBlank(t.Content)
	})
	if len(kept) == 0 {
		return []turn{say(User, "")}
	}
	return kept
}

// both holds for two neighbours of a role, unless the first ends in calls, which no text may follow.
func both(role Role) func([]turn, int) bool {
	return func(turns []turn, i int) bool {
		return turns[i-1].Role == role && turns[i].Role == role && len(turns[i-1].ToolCalls) == 0
	}
}

// joinRuns joins each turn i to the one before it where joins says so.
func joinRuns(turns []turn, separator string, joins func(turns []turn, i int) bool) []turn {
	joined := make([]turn, 0, len(turns))
	for start, end := 0, 0; start < len(turns); start = end {
		for end = start + 1; end < len(turns) && joins(turns, end); {
			end++
		}
		t := turns[start]
		if run := turns[start:end]; len(run) > 1 {
			t.Content = joinTexts(run, separator, func(t turn) string { return t.Content })
			t.Reasoning = joinTexts(run, separator, func(t turn) string { return t.Reasoning })
			t.ToolCalls = run[len(run)-1].ToolCalls
		}
		joined = append(joined, t)
	}
	return joined
}

func joinTexts[T any](items []T, separator string, text func(T) string) string {
	var texts []string
	for _, item := range items {
		if s := text(item); s != "" {
			texts = append(texts, s)
		}
	}
	return strings.Join(texts, separator)
}

func leadingSystems(turns []turn) int {
	if i := slices.IndexFunc(turns, func(t turn) bool { return t.Role != System }); i >= 0 {
		return i
	}
	return len(turns)
}

// systemToUser gives the user each system turn from an index on, joined to the user's turns beside it.
func systemToUser(turns []turn, from int) []turn {
	moved := slices.Clone(turns)
	for i := from; i < len(turns); i++ {
		if turns[i].Role == System {
			moved[i] = say(User, turns[i].Content)
		}
	}
	return joinRuns(moved, "\n\n", func(moved []turn, i int) bool {
		return both(User)(moved, i) && (turns[i-1].Role == System || turns[i].Role == System)
	})
}

func withUserFirst(turns []turn) []turn {
	first := leadingSystems(turns)
	if first < len(turns) && turns[first].Role == User {
		return turns
	}
	return slices.Concat(turns[:first], []turn{say(User, filler)}, turns[first:])
}

func withUserLast(turns []turn) []turn {
	if turns[len(turns)-1].Role == User {
		return turns
	}
	return slices.Concat(turns, []turn{say(User, filler)})
}

// resultsToUser gives the user the results of tools, or only those that follow no call.
func resultsToUser(turns []turn, onlyOrphans bool) []turn {
	moved, called := slices.Clone(turns), false
	for i, t := range turns {
		if t.Role != ToolResult {
			called = len(t.ToolCalls) > 0
		} else if !called || !onlyOrphans {
			moved[i] = say(User, "<tool_response>\n"+t.Content+"\n</tool_response>")
		}
	}
	return joinRuns(moved, "\n", func(moved []turn, i int) bool { return both(User)(moved, i) && turns[i-1].Role == ToolResult })
}

// callsToText writes calls in a format, whose marks are then text like the rest.
func callsToText(turns []turn, format reply.Calls) []turn {
	turns = slices.Clone(turns)
	for i, t := range turns {
		if len(t.ToolCalls) == 0 {
			continue
		}
		calls := writeCalls(format, t.ToolCalls, unmasked)
		turns[i].Content, turns[i].ToolCalls = joinText(t.Content, "\n", calls), nil
	}
	return turns
}

func withTextBeforeCalls(turns []turn) (split []turn) {
	for _, t := range turns {
		if len(t.ToolCalls) > 0 && !isBlank(t.Content[t.thought:]) {
			// Templates keep the reasoning that leads to calls, and drop that of an answer.
			calls := Message{Role: t.Role, ToolCalls: t.ToolCalls, Reasoning: t.Reasoning}
			t.ToolCalls, t.Reasoning = nil, ""
			split, t = append(split, t), turn{Message: calls}
		}
		split = append(split, t)
	}
	return split
}

// withOneCallEach gives each call a turn, followed by its result.
func withOneCallEach(turns []turn) (split []turn) {
	for len(turns) > 0 {
		t, end := turns[0], 1
		if len(t.ToolCalls) < 2 {
			split, turns = append(split, t), turns[1:]
			continue
		}
		for end < len(turns) && turns[end].Role == ToolResult {
			end++
		}
		results := resultsByCall(t.ToolCalls, turns[1:end])
		for i, call := range turns[0].ToolCalls {
			t.ToolCalls = []ToolCall{call}
			split, t = append(append(split, t), results[i]...), say(t.Role, "")
		}
		turns = turns[end:]
	}
	return split
}

// resultsByCall matches results to calls by id, or by position where the id does not tell.
func resultsByCall(calls []ToolCall, results []turn) [][]turn {
	byID := map[string][]int{}
	for i, call := range calls {
		byID[call.ID] = append(byID[call.ID], i)
	}
	matched := make([][]turn, len(calls))
	for i, result := range results {
		call := min(i, len(calls)-1)
		if same := byID[result.ToolCallID]; len(same) == 1 {
			call = same[0]
		}
		matched[call] = append(matched[call], result)
	}
	return matched
}

// alternating makes the user and the assistant take turns. As in Mistral's templates, calls and results do not count.
func alternating(turns []turn) (filled []turn) {
	due, other := User, Assistant
	for _, t := range turns {
		switch {
		case len(t.ToolCalls) > 0:
		case t.Role == due:
			due, other = other, due
		case t.Role == other:
			filled = append(filled, say(due, filler))
		}
		filled = append(filled, t)
	}
	return filled
}

// transcript is the whole history as one message, for a template that shows no more than that.
func transcript(turns []turn) []turn {
	if len(turns) == 1 {
		return []turn{say(User, turns[0].Content)}
	}
	return []turn{say(User, joinTexts(turns, "\n\n", func(t turn) string { return string(t.Role) + ": " + t.Content }))}
}

// withInstructions adds text to the first turn, which is a new one unless the chat begins with a system turn.
func withInstructions(turns []turn, text string) []turn {
	if turns[0].Role != System {
		return slices.Concat([]turn{say(System, text)}, turns)
	}
	turns = slices.Clone(turns)
	turns[0].Content = joinText(turns[0].Content, "\n\n", text)
	return turns
}

func joinText(first, separator, second string) string {
	if first == "" {
		return second
	}
	return first + separator + second
}
