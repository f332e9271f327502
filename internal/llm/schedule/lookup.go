package schedule

// The shortest repeat that is evidence, and the length past which a longer one is no better.
const minRepeat, enoughRepeat = 3, 8

// lookUp drafts what followed the end of the text when it came before, since texts repeat
// themselves in quotations, edits and code.
func lookUp(tokens []int32, most int) []int32 {
	best, next := minRepeat-1, 0
	for end := len(tokens) - 1; end > best && best < enoughRepeat; end-- {
		n := 0
		for n < min(end, enoughRepeat) && tokens[end-1-n] == tokens[len(tokens)-1-n] {
			n++
		}
		if n > best {
			best, next = n, end
		}
	}
	if next == 0 {
		return nil
	}
	// A repeat that runs into the present goes round again.
	drafts := make([]int32, most)
	for i := range drafts {
		drafts[i] = tokens[next+i%(len(tokens)-next)]
	}
	return drafts
}
