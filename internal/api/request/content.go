package request

import (
	"cmp"
	"strings"

	"github.com/weft/weft/internal/llm/prompt"
)

// Content joins the parts of a message: texts by line breaks, and images where they
// stand. It copies nothing until there are two texts.
type Content struct {
	Images []prompt.Image

	first   string
	all     strings.Builder
	count   int
	atImage bool // an image came last, and parts the texts itself
}

// AddText takes the size of the field that the text is in, which bounds the result.
func (c *Content) AddText(text string, room int) {
	afterImage := c.atImage
	c.atImage = false
	switch c.count++; c.count {
	case 1:
		c.first = text
		return
	case 2:
		c.all.Grow(room)
		c.all.WriteString(c.first)
	}
	if !afterImage {
		c.all.WriteByte('\n')
	}
	c.all.WriteString(text)
}

func (c *Content) String() string { return cmp.Or(c.all.String(), c.first) }

// AddImage puts the image that read returns after the text so far. Too many are a fault of parts.
func (c *Content) AddImage(parts Field, read func() []byte) {
	if len(c.Images) == prompt.MaxImages {
		parts.Fail("has more than %d images", prompt.MaxImages)
		return
	}
	c.Images, c.atImage = append(c.Images, prompt.Image{At: len(c.String()), File: read()}), true
}
