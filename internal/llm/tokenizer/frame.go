package tokenizer

import "slices"

// frame is a model's input as special tokens round one text, or round two.
type frame []slot

type slot struct {
	token  int32 // or firstText, or secondText
	typeID int32
}

const (
	firstText  int32 = -2
	secondText int32 = -3
)

func (s slot) isText() bool { return s.token == firstText || s.token == secondText }

// frameOf gives the tokens one type, and leaves out those that are None.
func frameOf(typeID int32, tokens ...int32) (f frame) {
	for _, token := range tokens {
		if token != None {
			f = append(f, slot{token, typeID})
		}
	}
	return f
}

// TokenTypes is the types of a pair's tokens, held as runs. In the zero value all are 0.
type TokenTypes struct {
	frame frame
	ends  []int // of each slot's tokens
}

// First returns the types of the first n tokens.
func (t TokenTypes) First(n int) []int32 {
	types, done := make([]int32, n), 0
	for i, s := range t.frame {
		for ; done < min(t.ends[i], n); done++ {
			types[done] = s.typeID
		}
	}
	return types
}

var bareText = frameOf(0, firstText)

// bertPair is [CLS] a [SEP] b [SEP], with the type that the model gives the second text.
func bertPair(cls, sep, secondType int32) frame {
	return slices.Concat(frameOf(0, cls, firstText, sep), frameOf(secondType, secondText, sep))
}

// robertaPair is <s> a </s></s> b </s>.
func robertaPair(cls, sep int32) frame { return frameOf(0, cls, firstText, sep, sep, secondText, sep) }
