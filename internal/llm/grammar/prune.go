package grammar

import "slices"

// need is what an expression waits for, before it is known to have a text.
type need struct {
	all, some int32 // so many of the parts that it cannot do without, and so many others
	users     []*Expr
}

func (n *need) met() bool { return n.all <= 0 && n.some <= 0 }

func needOf(e *Expr) *need {
	n := &need{}
	switch {
	case e.kind == sequenceKind:
		n.all = int32(len(e.parts))
	case e.kind == choiceKind || e.kind == repeatKind && e.min > 0:
		n.some = 1
	case e.kind == membersKind:
		for _, part := range e.parts {
			if part.required {
				n.all++
			}
		}
		n.some = int32(e.min) - n.all
	}
	return n
}

// supply notes that a part of user has a text.
func (n *need) supply(user, part *Expr) {
	switch {
	case user.kind == sequenceKind || part.required:
		n.all--
	case part.repeatable:
		n.some = 0
	default:
		n.some--
	}
}

// Prune cuts off every path from root that cannot end, so that a model is never
// led into one, and reports whether any path is left. It changes only
// expressions that have such a path, and so none that are in use.
func Prune(root *Expr) bool {
	needs := map[*Expr]*need{root: needOf(root)}
	var ready []*Expr
	for all := []*Expr{root}; len(all) > 0; all = all[1:] {
		e := all[0]
		for _, part := range e.parts {
			if needs[part] == nil {
				needs[part], all = needOf(part), append(all, part)
			}
			needs[part].users = append(needs[part].users, e)
		}
		if needs[e].met() {
			ready = append(ready, e)
		}
	}
	for ; len(ready) > 0; ready = ready[1:] {
		for _, user := range needs[ready[0]].users {
			if n := needs[user]; !n.met() {
				if n.supply(user, ready[0]); n.met() {
					ready = append(ready, user)
				}
			}
		}
	}
	endless := func(e *Expr) bool { return !needs[e].met() }
	for e := range needs {
		if endless(e) || !slices.ContainsFunc(e.parts, endless) {
			continue
		}
		if e.kind == repeatKind {
			e.max = 0
		} else {
			e.parts = slices.DeleteFunc(slices.Clone(e.parts), endless)
		}
	}
	return !endless(root)
}
