package request

// The limits on a request, besides the size of its body.
const (
	MaxChoices     = 64 // n times the number of prompts
	maxTokens      = 1 << 24
	MaxStops       = 128
	maxStopBytes   = 1024
	MaxTopLogProbs = 20
	MaxNameBytes   = 256
	maxModelBytes  = 4096
	MaxInputs      = 2048
	MaxTools       = 512
	MaxMessages    = 1 << 14
	// maxSetting bounds the temperature, the penalties and the biases.
	maxSetting = 100
)
