package cluster

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/split"
)

// maxLayouts is how many layouts are kept for one graph on one set of workers. A
// later one is made only when the earlier ones do not fit.
const maxLayouts = 4

// firstLayouts remembers how graphs were first laid out, in the cache folder if there
// is one. Trouble with that folder is no error.
type firstLayouts struct {
	mu    sync.Mutex
	known map[string][]*split.Layout
}

// planSteadily plans with opts, which may be narrower than those that were asked for.
func (c *Cluster) planSteadily(g *graph.Graph, table deviceTable, asked, opts split.Options) (*split.Plan, error) {
	plan, err := split.New(g, table.devices, opts)
	if err != nil {
		return nil, err
	}
	return c.keepFirstBits(g, table, asked, plan), nil
}

// keepFirstBits returns plan, unless g has been loaded on these workers with other bits,
// and still fits in that way. Speeds are measured with noise, and free memory varies, and
// neither may change a token from one load to the next.
func (c *Cluster) keepFirstBits(g *graph.Graph, table deviceTable, opts split.Options, plan *split.Plan) *split.Plan {
	name, ok := c.layoutName(g, table)
	if !ok || opts.Keep != nil || len(opts.Follow) > 0 || !c.bitsCouldDiffer(table) {
		return plan
	}
	loading := table.program != nil && table.program.current.Load() == nil
	c.firstLayouts.mu.Lock()
	defer c.firstLayouts.mu.Unlock()
	layouts := c.recallLayouts(name)
	if len(layouts) > 0 && reflect.DeepEqual(layouts[0], plan.Layout(g)) {
		return plan
	}
	if first := split.Following(g, table.devices, opts, layouts); first != nil {
		if split.SameBits(first, plan) {
			return plan
		}
		if loading {
			c.log.Info("keeping to the plan of an earlier load, since the one that now seems best would round differently",
				"to_choose_afresh_delete", c.layoutPath(name))
		}
		return first
	}
	// Where the first cuts no longer fit, others by layers may still give their bits.
	if len(layouts) > 0 && layouts[0].Parallel == split.Layers && opts.Parallel == split.Auto {
		opts.Parallel = split.Layers
		if layered, err := split.New(g, table.devices, opts); err == nil {
			plan = layered
		}
	}
	if loading {
		c.storeLayouts(name, append(layouts[:min(len(layouts), maxLayouts-1)], plan.Layout(g)))
	}
	return plan
}

func (c *Cluster) bitsCouldDiffer(table deviceTable) bool {
	unlike := func(d split.Device) bool { return d.Kind != "cpu" || d.Tier != table.devices[0].Tier }
	return len(table.devices) > 1 && (c.cfg.Parallel != split.Layers || slices.ContainsFunc(table.devices, unlike))
}

// layoutName stands for all that a plan may depend on: the weights, the options and the
// workers. A worker at another address may be on another network, so it counts as another.
func (c *Cluster) layoutName(g *graph.Graph, table deviceTable) (string, bool) {
	key, ok := graphKey(g)
	text := fmt.Appendf(nil, "%x %v", key, c.options(nil))
	for _, d := range table.devices {
		text = fmt.Appendf(text, " %q %q %q %d", d.String(), d.Description, d.Tier, d.Threads)
		if len(c.children) == 0 { // local workers take any port
			text = append(text, table.peers[d.Worker].welcome.Address...)
		}
	}
	return fmt.Sprintf("%x", sha256.Sum256(text))[:32], ok
}

// layoutPath is empty if there is no cache folder. The folder's name has the format's version.
func (c *Cluster) layoutPath(name string) string {
	if c.cfg.CacheDir == "" {
		return ""
	}
	return filepath.Join(c.cfg.CacheDir, "v1", "layouts", name)
}

func (c *Cluster) recallLayouts(name string) (layouts []*split.Layout) {
	if known, ok := c.firstLayouts.known[name]; ok {
		return slices.Clone(known)
	}
	if text, err := os.ReadFile(c.layoutPath(name)); err != nil || json.Unmarshal(text, &layouts) != nil || slices.Contains(layouts, nil) {
		return nil
	}
	return layouts
}

func (c *Cluster) storeLayouts(name string, layouts []*split.Layout) {
	path := c.layoutPath(name)
	text, err := json.Marshal(layouts)
	if path != "" && err == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil && os.WriteFile(path, text, 0o600) == nil { // a torn file reads as none
		return
	}
	if c.firstLayouts.known == nil {
		c.firstLayouts.known = map[string][]*split.Layout{}
	}
	c.firstLayouts.known[name] = layouts
}
