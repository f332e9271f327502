package prompt

import (
	"crypto/rand"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
)

// MaxImages is the most that a chat may have.
const MaxImages = 256

// Image is a picture in a message.
type Image struct {
	At   int // the offset in the message's Content before which it stands
	File []byte
}

// ImageFormat says how a request's images are written in its prompt.
type ImageFormat struct {
	// Marker is what the template writes for an image.
	Marker string
	// Token stands for each row of an image.
	Token int32
	// Layouts replace the markers. There is one for each image, in the order of the messages.
	Layouts [][]ImagePiece
}

// ImagePiece is text, in which control tokens are parsed, and then rows of an image, if any.
type ImagePiece struct {
	Text string
	Rows int
}

// ImageSpan is where a prompt has the rows of a piece.
type ImageSpan struct{ Image, Piece, Start int }

func (r *Request) checkImages() error {
	count := 0
	for i, m := range r.Messages {
		at := 0
		for _, image := range m.Images {
			if count++; image.At < at || image.At > len(m.Content) {
				return badRequest("messages", "an image of message %d is out of its place", i+1)
			}
			at = image.At
		}
	}
	if count != len(r.Images.Layouts) {
		return badRequest("messages", "the model cannot read images: leave them out")
	}
	return nil
}

// imageMarks carries images through a template as text, so that folds move them with
// their messages. The prefix is random, so no user's text has a mark.
type imageMarks struct {
	Prefix, Marker string
	Count          int
}

const markDigits = 4

func (m imageMarks) mark(image int) string { return fmt.Sprintf("%s%0*d", m.Prefix, markDigits, image) }

// cut finds the first mark. Without one, image is −1.
func (m imageMarks) cut(text string) (before string, image int, after string) {
	if m.Count == 0 {
		return text, -1, ""
	}
	before, after, _ = strings.Cut(text, m.Prefix)
	image, err := strconv.Atoi(after[:min(markDigits, len(after))])
	if err != nil || len(after) < markDigits || image < 0 || image >= m.Count {
		return text, -1, ""
	}
	return before, image, after[markDigits:]
}

// markImages replaces the job's images with marks.
func (j *job) markImages(format ImageFormat) {
	j.Images, j.Guard = imageMarks{Prefix: rand.Text(), Marker: format.Marker}, j.Guard.with(format.Marker)
	j.Messages = slices.Clone(j.Messages)
	for i, m := range j.Messages {
		if len(m.Images) == 0 {
			continue
		}
		var text strings.Builder
		done := 0
		for _, image := range m.Images {
			text.WriteString(m.Content[done:image.At] + j.Images.mark(j.Images.Count))
			done, j.Images.Count = image.At, j.Images.Count+1
		}
		j.Messages[i].Content, j.Messages[i].Images = text.String()+m.Content[done:], nil
	}
}

// content is a turn's, as a string or else as a list of parts.
func (r run) content(t turn) jinja.Value {
	masked := func(text string, start int) jinja.Value {
		thought := min(max(t.thought-start, 0), len(text))
		return jinja.NewString(r.masks.keepingTags(text[:thought]) + r.masks.text(text[thought:]))
	}
	if _, image, _ := r.Images.cut(t.Content); !r.AsParts && (r.imageOrder == nil || image < 0) {
		return masked(t.Content, 0)
	}
	var parts []jinja.Value
	for rest, image := t.Content, 0; image >= 0; {
		start, text := len(t.Content)-len(rest), rest
		if image = -1; r.imageOrder != nil {
			text, image, rest = r.Images.cut(rest)
		}
		if text != "" || t.Content == "" {
			parts = append(parts, with(dict("type", "text"), "text", masked(text, start)))
		}
		if image >= 0 {
			parts, *r.imageOrder = append(parts, dict("type", "image")), append(*r.imageOrder, image)
		}
	}
	return jinja.NewList(parts)
}

// executeWithImages gives the template the images as parts, as transformers does. If it
// does not write the marker for each, as most do not in a tool's result, they stay in the text.
func (r run) executeWithImages(turns []turn, tools []Tool, f folds) (rendering, error) {
	if r.Images.Count > 0 && r.Images.Marker != "" {
		asParts := r
		asParts.imageOrder = new([]int)
		if out, err := asParts.execute(turns, tools, f); err == nil && strings.Count(out.Text, r.Images.Prefix) == r.Images.Count {
			return out, nil
		}
	}
	return r.execute(turns, tools, f)
}

// markMarkers puts the marks of the images that were parts where the template wrote its marker.
func (r run) markMarkers(masked string) string {
	if r.imageOrder == nil || strings.Count(masked, r.Images.Marker) != len(*r.imageOrder) {
		return masked
	}
	pieces := strings.Split(masked, r.Images.Marker)
	for i, image := range *r.imageOrder {
		pieces[i] += r.Images.mark(image)
	}
	return strings.Join(pieces, "")
}

// promptWriter tokenizes a prompt, one stretch of text between images' rows at a time.
type promptWriter struct {
	*Template
	Prompt
	text    strings.Builder
	guarded []int
}

// write adds a part of a rendering.
func (w *promptWriter) write(out rendering, from, to int) {
	for _, offset := range out.Guarded[sort.SearchInts(out.Guarded, from):sort.SearchInts(out.Guarded, to)] {
		w.guarded = append(w.guarded, offset-from+w.text.Len())
	}
	w.text.WriteString(out.Text[from:to])
}

// flush tokenizes the text so far. The next is read as if after a control token, since
// tokenizers may treat the start of a text otherwise.
func (w *promptWriter) flush() {
	tok := w.Template.tokenizer
	tokens := tok.EncodeGuarded(w.text.String(), w.guarded)
	if len(w.Images) > 0 && len(tokens) > 0 && tokens[0] == tok.EOS() {
		tokens = tokens[1:]
	}
	w.Tokens, w.guarded = append(w.Tokens, tokens...), nil
	w.text.Reset()
	w.text.WriteString(tok.Token(tok.EOS()))
}

// tokenize returns the tokens of a rendering, with each image's layout at its mark.
func (t *Template) tokenize(out rendering, format ImageFormat) (*Prompt, error) {
	if len(format.Layouts) == 0 {
		return &Prompt{Tokens: t.tokenizer.EncodeGuarded(out.Text, out.Guarded)}, nil
	}
	w, shown := &promptWriter{Template: t}, make([]int, len(format.Layouts))
	for rest, image := out.Text, 0; image >= 0; {
		from := len(out.Text) - len(rest)
		var text string
		text, image, rest = out.images.cut(rest)
		if w.write(out, from, from+len(text)); image < 0 {
			break
		}
		if shown[image]++; shown[image] > 1 {
			break
		}
		for i, piece := range format.Layouts[image] {
			if w.text.WriteString(piece.Text); piece.Rows > 0 {
				w.flush()
				w.Images = append(w.Images, ImageSpan{image, i, len(w.Tokens)})
				w.Tokens = append(w.Tokens, slices.Repeat([]int32{format.Token}, piece.Rows)...)
			}
		}
	}
	if i := slices.IndexFunc(shown, func(times int) bool { return times != 1 }); i >= 0 {
		return nil, badRequest("messages", "the model's chat template leaves out or repeats image %d: put it in a user's message", i+1)
	}
	w.flush()
	return &w.Prompt, nil
}
