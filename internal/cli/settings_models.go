package cli

// Pull is the settings of `coordinator pull`.
type Pull struct {
	Output
	NoImages bool `flag:"no-images" help:"leave out a GGUF model's image encoder"`
}

// Show is the settings of `coordinator show`.
type Show struct {
	Output
	Template bool `flag:"template" flagonly:"true" help:"print only the chat template"`
}
