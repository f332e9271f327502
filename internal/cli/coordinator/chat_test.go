package coordinator

import (
	"strings"
	"testing"

	"github.com/weft/weft/internal/llm/reply"
)

func TestReasoningStaysOutOfTheAnswerAndOnlyAPipeGetsControlCharacters(t *testing.T) {
	deltas := []reply.Delta{{Kind: reply.Reasoning, Text: "Let me "}, {Kind: reply.Reasoning, Text: "\u009bsee."}, {Text: "It is \x1b"}, {Text: "[2J\rblue."}}
	for _, c := range []struct {
		terminal, faint   bool
		answer, reasoning string
	}{
		{false, false, "It is \x1b[2J\rblue.\n", "Let me \u009bsee.\n\n"},
		{true, false, "It is �[2Jblue.\n", "Thinking...\nLet me �see.\n...done thinking.\n\n"},
		{true, true, "It is �[2Jblue.\n", "<Thinking...\n><Let me ><�see.><\n...done thinking.\n\n>"},
	} {
		var answer, reasoning strings.Builder
		d := display{answer: screen{&answer, c.terminal, false}, reasoning: screen{&reasoning, c.terminal, c.faint}}
		for _, delta := range deltas {
			if err := d.add(delta); err != nil {
				t.Fatal(err)
			}
		}
		d.end(false)
		if marked := strings.NewReplacer("\x1b[2m", "<", "\x1b[0m", ">").Replace(reasoning.String()); answer.String() != c.answer || marked != c.reasoning {
			t.Errorf("it showed %q and %q, want %q and %q", &answer, marked, c.answer, c.reasoning)
		}
	}
}

func TestOnlyAWordAfterASlashIsACommand(t *testing.T) {
	for text, want := range map[string]string{
		"/clear": "/clear|", "/quit ": "/bye|", "/system Be\nbrief. ": "/system|Be\nbrief.", "/claer": "/claer|",
		" /clear": "", "/etc/hosts is what?": "", "/* a comment */": "", "/tmp is full:\n98%\nWhy?": "", "/": "",
	} {
		if name, argument, ok := parseCommand(text); ok != (want != "") || ok && name+"|"+argument != want {
			t.Errorf("%q gave %q, %q and %t, want %q", text, name, argument, ok, want)
		}
	}
}
