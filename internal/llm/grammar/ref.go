package grammar

import (
	"net/url"
	"strings"

	"github.com/tidwall/gjson"
)

// find follows a reference, such as #/$defs/node or the name in an $anchor or an
// $id. It looks only within the schema, and returns no value if there is none.
func (c *compiler) find(reference string) value {
	reference, err := url.PathUnescape(reference)
	if err != nil {
		return value{}
	}
	base, pointer, _ := strings.Cut(reference, "#")
	if pointer != "" && pointer[0] != '/' {
		return c.named("#" + pointer)
	}
	v := c.root
	if base != "" {
		v = c.named(base)
	}
	if pointer == "" {
		return v
	}
	for step := range strings.SplitSeq(pointer[1:], "/") {
		if v.Type != gjson.JSON {
			return value{}
		}
		v = c.child(v, pointerUnescapes.Replace(step))
	}
	return v
}

// child keeps an index of each part that a pointer passes, since $defs may be long.
func (c *compiler) child(v value, name string) value {
	children := c.children[v.Index]
	if children == nil {
		children = map[string]value{}
		for key, item := range v.ForEach {
			if !c.spend(3) {
				break
			}
			children[key.String()] = item
		}
		c.children[v.Index] = children
	}
	return children[name]
}

func (c *compiler) named(name string) value {
	if c.anchors == nil {
		c.anchors = map[string]value{}
		c.indexAnchors(c.root)
	}
	return c.anchors[name]
}

func (c *compiler) indexAnchors(v value) {
	for key, item := range v.ForEach {
		name := strings.TrimSuffix(item.Str, "#")
		switch {
		case item.Type == gjson.JSON:
			c.indexAnchors(item)
			continue
		case key.Str == "$anchor" || key.Str == "$dynamicAnchor":
			name = "#" + name
		case key.Str != "$id" || name == "":
			continue
		}
		if _, taken := c.anchors[name]; !taken && c.spend(3) {
			c.anchors[name] = v
		}
	}
}
