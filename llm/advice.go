package llm

import (
	"strings"

	"github.com/weft/weft/internal/llm/runner"
)

// flagsToOptions rewords the advice of the packages below, which is written for the commands.
var flagsToOptions = strings.NewReplacer(
	" --context ", " Options.Context ",
	runner.SmallerWeights, "choose a smaller quantisation",
	"give its mmproj file with --mmproj", "put its mmproj file beside it",
)

// optionsError is an error whose advice names [Options] in place of flags.
type optionsError struct{ cause error }

func (e optionsError) Error() string { return flagsToOptions.Replace(e.cause.Error()) }

func (e optionsError) Unwrap() error { return e.cause }
