package coordinator

import (
	"cmp"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/weft/weft/internal/cli"
	"github.com/weft/weft/internal/suggest"
)

func commandSummaries() map[string]string {
	return map[string]string{
		"/bye":    "End the chat.",
		"/clear":  "Forget the messages so far, and keep the system prompt.",
		"/help":   "Show the commands and keys.",
		"/system": `Show the system prompt. /system TEXT sets it, and /system "" removes it.`,
	}
}

var (
	commandAliases = map[string]string{"/?": "/help", "/exit": "/bye", "/quit": "/bye"}
	commandPattern = regexp.MustCompile(`(?s)^(/[a-z?]+)(?:\s+(.*))?$`)
	chatKeys       = [][]string{
		{"Ctrl-C", "Stop the answer, or drop what is typed."},
		{"Ctrl-D", "End the chat."},
		{"Up, Ctrl-R", "Recall or search earlier messages. One that starts with a space is not saved."},
		{`"""`, "Begin and end a message of several lines. A paste needs no quotes."},
	}
)

// parseCommand takes a path, or a paste that happens to start with a slash, for a message.
func parseCommand(text string) (name, argument string, ok bool) {
	match := commandPattern.FindStringSubmatch(text)
	if match == nil {
		return "", "", false
	}
	name, argument = cmp.Or(commandAliases[match[1]], match[1]), strings.TrimSpace(match[2])
	return name, argument, name == "/system" || !strings.Contains(argument, "\n")
}

// obey returns errEndOfChat for /bye.
func obey(talk *conversation, name, argument string) error {
	summaries := commandSummaries()
	names := slices.Sorted(maps.Keys(summaries))
	switch {
	case name == "/system":
		obeySystem(talk, argument)
	case summaries[name] == "":
		say("There is no command " + name + ": " + suggest.Hint(name, names) + "\nTo send this as a message, put a space before it.")
	case argument != "":
		say(name + " takes no text. To send this as a message, put a space before it.")
	case name == "/bye":
		return errEndOfChat
	case name == "/clear":
		talk.clear()
		say("The messages so far are forgotten.")
	default:
		var rows [][]string
		for _, name := range names {
			rows = append(rows, []string{name, summaries[name]})
		}
		return cli.Table(os.Stderr, append(rows, chatKeys...))
	}
	return nil
}

func obeySystem(talk *conversation, text string) {
	switch {
	case talk.template == nil:
		say("/system" + needsTemplate)
	case text == "":
		say(cmp.Or(talk.system, "No system prompt is set."))
	case text == `""`:
		talk.system = ""
		say("The system prompt is removed.")
	default:
		talk.system = text
		say("The system prompt is set.")
	}
}
