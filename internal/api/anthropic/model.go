package anthropic

import "time"

// Model describes a model that can be asked for messages.
type Model struct {
	Type        string    `json:"type"`
	ID          string    `json:"id"`
	DisplayName string    `json:"display_name"`
	CreatedAt   time.Time `json:"created_at"`
	Lifecycle   string    `json:"lifecycle"`
	// Both limits are the context, or null if it is not known yet.
	MaxInputTokens *int `json:"max_input_tokens"`
	MaxTokens      *int `json:"max_tokens"`
}

// NewModel takes a context of 0 for one that is not known.
func NewModel(id string, created time.Time, contextTokens int) Model {
	m := Model{Type: "model", ID: id, DisplayName: id, CreatedAt: created.UTC().Truncate(time.Second), Lifecycle: "active"}
	if contextTokens > 0 {
		m.MaxInputTokens, m.MaxTokens = &contextTokens, &contextTokens
	}
	return m
}

// Models is a page of models.
type Models struct {
	Data    []Model `json:"data"`
	HasMore bool    `json:"has_more"`
	FirstID *string `json:"first_id"`
	LastID  *string `json:"last_id"`
}

// PageOf puts all the models on one page.
func PageOf(models []Model) Models {
	if len(models) == 0 {
		return Models{Data: []Model{}}
	}
	return Models{Data: models, FirstID: &models[0].ID, LastID: &models[len(models)-1].ID}
}
