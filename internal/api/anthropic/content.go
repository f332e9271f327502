package anthropic

import (
	"github.com/weft/weft/internal/api/request"
)

// eachBlock visits a string, or an array of blocks. Text goes to one function, and any other block to the other.
func eachBlock(f request.Field, text func(string), other func(kind request.Field, block request.Object)) {
	if f.IsText() {
		text(f.Str)
		return
	}
	if !f.Is(f.IsArray() || f.IsEmpty(), "a string or an array of blocks") {
		return
	}
	f.Each(func(item request.Field) {
		block := item.Object()
		if kind := block.Get("type").Required(); kind.Text() == "text" {
			text(block.Get("text").Required().Text())
		} else {
			other(kind, block)
		}
	})
}

// content joins the blocks of a field.
type content struct {
	request.Content
	field request.Field
	// fromTool marks what an agent sends again in every turn, where a refusal would end its session.
	fromTool bool
}

func newContent(f request.Field) content { return content{field: f} }

func (c *content) addText(text string) {
	if text != "" {
		c.AddText(text, len(c.field.Raw))
	}
}

func (c *content) addMedia(kind request.Field, block request.Object) {
	switch kind.Str {
	case "image":
		c.addImage(block)
	case "document":
		c.addText(block.Get("title").Text())
		c.addText(block.Get("context").Text())
		c.addDocument(block.Get("source").Required().Object())
	case "search_result":
		c.addText(block.Get("title").Text())
		c.addText(block.Get("source").Text())
		c.addTextAndImages(block.Get("content").Required())
	default:
		kind.Want("text, image, document, search_result or, in a user's message, tool_result")
	}
}

func (c *content) addImage(block request.Object) {
	source := block.Get("source").Required().Object()
	c.AddImage(c.field, func() []byte {
		switch kind := source.Get("type").Required(); kind.Text() {
		case "base64":
			return source.Get("data").Base64()
		case "url":
			return source.Get("url").DataURL()
		default:
			kind.Want("base64: the server keeps no files, so send the image itself")
			return nil
		}
	})
}

func (c *content) addDocument(source request.Object) {
	switch kind := source.Get("type").Required(); {
	case kind.Text() == "text":
		c.addText(source.Get("data").Required().Text())
	case kind.Str == "content":
		c.addTextAndImages(source.Get("content").Required())
	case c.fromTool:
		c.addText("[A PDF was left out, since you cannot read one. Have a tool extract its text.]")
	default:
		kind.Want("text or content: models here read no PDF and the server fetches nothing, so send the document's text")
	}
}

func (c *content) addTextAndImages(f request.Field) {
	eachBlock(f, c.addText, func(kind request.Field, block request.Object) {
		if kind.Str == "image" {
			c.addImage(block)
		} else {
			kind.Want("text or image")
		}
	})
}
