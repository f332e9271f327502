// Package protocol holds the messages between coordinators and workers.
//
// Every stream starts with a [Request] from the end that opened it and a
// [Response] from the worker. What follows depends on the request.
package protocol

import (
	"crypto/rand"
	"time"

	"github.com/weft/weft/devices"
	"github.com/weft/weft/graph"
)

// Version must be equal at both ends. Request.Version and Response.Error keep
// their encoding in every version, so that a mismatch can always be told.
const Version = 2

// Limits and times that both ends know.
const (
	// MaxQueuedRuns is how many unfinished runs a plan may have on a worker.
	MaxQueuedRuns = 64
	// MaxQueuedBytes is what those runs' inputs may hold, beyond one run's.
	MaxQueuedBytes = 1 << 30
	// BeatInterval is the time between heartbeats, on leases and on links.
	BeatInterval = 200 * time.Millisecond
)

// Token is a random name that only those who were told it can use.
type Token [16]byte

// NewToken returns a fresh token.
func NewToken() (t Token) {
	_, _ = rand.Read(t[:]) // documented never to fail
	return t
}

// Handle names a buffer within one lease. The coordinator chooses it.
type Handle uint64

// Request opens a stream. Exactly one of its pointers and lists is set.
type Request struct {
	Version int   `msgpack:"version"`
	Lease   Token `msgpack:"lease"`

	// These need no lease.
	Hello  *Hello    `msgpack:"hello,omitempty"`
	Feed   *Feed     `msgpack:"feed,omitempty"`
	Borrow *Borrow   `msgpack:"borrow,omitempty"`
	Gossip *struct{} `msgpack:"gossip,omitempty"` // the stream then belongs to memberlist
	Fetch  *Fetch    `msgpack:"fetch,omitempty"`
	Race   *Race     `msgpack:"race,omitempty"`
	// These need none either, and are for diagnosis.
	Inspect *struct{} `msgpack:"inspect,omitempty"` // answered with Welcome, Status, Devices and Port
	Probe   *Probe    `msgpack:"probe,omitempty"`
	Echo    *Echo     `msgpack:"echo,omitempty"` // the stream then belongs to package link

	Describe *Describe `msgpack:"describe,omitempty"`
	Strain   *Strain   `msgpack:"strain,omitempty"`
	Alloc    *Alloc    `msgpack:"alloc,omitempty"`
	Read     *Range    `msgpack:"read,omitempty"`    // the bytes follow the response
	Write    *Range    `msgpack:"write,omitempty"`   // the bytes follow the request
	Digests  *Range    `msgpack:"digests,omitempty"` // see DigestChunk
	Put      *Put      `msgpack:"put,omitempty"`
	Free     *Free     `msgpack:"free,omitempty"`
	Prepare  *Prepare  `msgpack:"prepare,omitempty"`

	Inventory *Inventory `msgpack:"inventory,omitempty"` // answered with Cached
	Keep      *Keep      `msgpack:"keep,omitempty"`

	// Shared asks what other clients hold, with their layouts of one graph.
	Shared *GraphKey `msgpack:"shared,omitempty"`
	// Turn is answered once no other client has the turn to load that graph. This
	// client then has it until the stream ends.
	Turn *GraphKey `msgpack:"turn,omitempty"`

	// Reads and Writes are a Read or a Write of each range in turn, with a response for each.
	Reads  []Range `msgpack:"reads,omitempty"`
	Writes []Range `msgpack:"writes,omitempty"`

	Lend *Lend `msgpack:"lend,omitempty"`
	Pull *Pull `msgpack:"pull,omitempty"`
}

// Response answers a request, or a later step of one.
type Response struct {
	Error *Error `msgpack:"error,omitempty"`

	Welcome *Welcome `msgpack:"welcome,omitempty"`
	Status  *Status  `msgpack:"status,omitempty"`
	Devices []Device `msgpack:"devices,omitempty"`
	// Have answers an Alloc with a Weight: the worker found this many bytes itself.
	Have int64 `msgpack:"have,omitempty"`
	// Fetching comes in its place while the worker is asking another.
	Fetching *Fetching `msgpack:"fetching,omitempty"`
	Cached   []Cached  `msgpack:"cached,omitempty"`
	// Relayed answers Links: the ranks that the worker could not reach.
	Relayed []int `msgpack:"relayed,omitempty"`

	Port   *Port   `msgpack:"port,omitempty"`
	Probed *Probed `msgpack:"probed,omitempty"`
	Shared *Shared `msgpack:"shared,omitempty"`
}

// Hello starts a lease, which owns all that its client makes on the worker, over
// any number of connections. The client then sends a [Beat] every BeatInterval
// and gets a Status for each. The lease ends with the stream or the beats.
type Hello struct{}

// Welcome answers Hello.
type Welcome struct {
	Lease    Token  `msgpack:"lease"`
	Instance Token  `msgpack:"instance"` // new each time the worker starts
	Name     string `msgpack:"name"`
	Address  string `msgpack:"address"` // at which other workers reach it
	Release  string `msgpack:"release"` // of the program
	// Host is equal for workers on one machine, and Cores is those that it may use.
	Host  string `msgpack:"host,omitempty"`
	Cores []int  `msgpack:"cores,omitempty"`
}

// Beat renews a lease.
type Beat struct {
	WantMembers bool `msgpack:"members,omitempty"`
}

// Status answers Hello and each Beat.
type Status struct {
	Draining  bool      `msgpack:"draining,omitempty"`
	Members   []string  `msgpack:"members,omitempty"`   // addresses
	Addresses Addresses `msgpack:"addresses,omitempty"` // comes with Members
}

// Describe asks for the worker's devices as they are now.
type Describe struct {
	// Measure times any device that has not been timed yet.
	Measure bool `msgpack:"measure,omitempty"`
	// Types asks how fast each device reads weights of these.
	Types []graph.Type `msgpack:"types,omitempty"`
	// ModelBytes is how much of them a device would read for each token, if that is known.
	ModelBytes int64 `msgpack:"model_bytes,omitempty"`
	// Limits times each device's memory and multipliers afresh.
	Limits bool `msgpack:"limits,omitempty"`
	// Disk times the reading of paged experts.
	Disk bool `msgpack:"disk,omitempty"`
}

// Strain times a device's reading while others on its host read too. After the
// response the client sends an empty message, which starts the timing, and gets a
// second response with one Device's Bandwidth.
type Strain struct {
	Device     string `msgpack:"device"`
	ModelBytes int64  `msgpack:"model_bytes,omitempty"` // as in Describe
}

// Rate is how fast a device reads weights of one type, in bytes a second.
type Rate struct {
	Type      graph.Type `msgpack:"type"`
	Bandwidth float64    `msgpack:"bandwidth"`
}

// Device is what a worker advertises. Its memory is what the worker's limit leaves.
type Device struct {
	Info       devices.Info `msgpack:"info"`
	Bandwidth  float64      `msgpack:"bandwidth"`  // weight bytes a second, in a matrix-vector product
	Operations float64      `msgpack:"operations"` // a second, in a matrix-matrix product
	// These answer Describe's Types, Disk and Limits.
	Rates         []Rate  `msgpack:"rates,omitempty"`
	DiskBandwidth float64 `msgpack:"disk_bandwidth,omitempty"`
	MemoryLimit   float64 `msgpack:"memory_limit,omitempty"`
	MultiplyLimit float64 `msgpack:"multiply_limit,omitempty"`
}

// Alloc makes a buffer of zeros, or of a weight's bytes. In that case, if the
// response's Have is less than Size, the client sends the rest and a second
// response follows. A weight's buffer cannot be written to, and handles to equal
// weights share its memory, whichever clients have them.
type Alloc struct {
	Handle Handle  `msgpack:"handle"`
	Device string  `msgpack:"device"`
	Size   int64   `msgpack:"size"`
	Weight *Weight `msgpack:"weight,omitempty"`
	// Paging leaves most of a weight on the worker's disk. Such a one is not shared.
	Paging *devices.Paging `msgpack:"paging,omitempty"`
}

// Weight names bytes by their content, and says where a copy may be.
type Weight struct {
	Hash   [32]byte `msgpack:"hash"`
	Path   string   `msgpack:"path,omitempty"` // on the coordinator, with forward slashes
	Offset int64    `msgpack:"offset,omitempty"`
	// If Run is not 0, the bytes lie in the file in runs that begin Stride apart.
	Run    int64 `msgpack:"run,omitempty"`
	Stride int64 `msgpack:"stride,omitempty"`
	// From is the address of a worker to fetch the bytes from before the client sends them.
	From string `msgpack:"from,omitempty"`
}

// Range is a part of a buffer.
type Range struct {
	Handle Handle `msgpack:"handle"`
	Offset int64  `msgpack:"offset"`
	Size   int64  `msgpack:"size"`
}

// Put sets a range of a buffer to bytes that need not be sent: each to Value, or
// to a weight's. With a Weight, the exchange goes on as for an [Alloc].
type Put struct {
	Range  Range   `msgpack:"range"`
	Value  byte    `msgpack:"value,omitempty"`
	Weight *Weight `msgpack:"weight,omitempty"`
}

// Free releases buffers. Unknown handles are passed over.
type Free struct {
	Handles []Handle `msgpack:"handles"`
}

// Prepare makes a worker one rank of a plan, for as long as the stream
// lasts. Once every rank has answered, the client sends [Links] and gets a
// second response. From then on both ends send [Parcel]s.
type Prepare struct {
	// Epoch names this plan on all its workers, and no later one.
	Epoch Token  `msgpack:"epoch"`
	Rank  int    `msgpack:"station"`
	Parts []Part `msgpack:"parts"`
	// Routes gives, for each output of the parts, the ranks that take it.
	Routes map[string][]int `msgpack:"routes"`
	Layout *Layout          `msgpack:"layout,omitempty"`
}

// Coordinator is the rank of the plan's client.
const Coordinator = -1

// Part is a graph for one device, and the buffers of its weights and state.
type Part struct {
	Device string               `msgpack:"device"`
	Graph  []byte               `msgpack:"graph"`
	Placed map[string]Placement `msgpack:"placed"`
	// Waiting, if not 0, is the most bytes of one run's inputs that come before
	// they are needed. It is less than all of them where workers go in step.
	Waiting int64 `msgpack:"waiting,omitempty"`
}

// Placement is where a weight or state starts.
type Placement struct {
	Handle Handle `msgpack:"handle"`
	Offset int64  `msgpack:"offset,omitempty"`
}

// Links has a worker connect to the ranks that its routes name.
type Links struct {
	// Addresses is by rank. The coordinator relays to one that does not answer.
	Addresses []string  `msgpack:"addresses"`
	Others    Addresses `msgpack:"others,omitempty"`
	// Patience is how long a link may be silent.
	Patience time.Duration `msgpack:"patience"`
}

// Feed opens a link from one worker to another. Parcels follow the response,
// at least a Ping every BeatInterval. While bytes come, the receiver sends a
// pulse of single bytes back.
type Feed struct {
	Epoch Token `msgpack:"epoch"`
}

// Port describes a worker's UDP socket.
type Port struct {
	Bound  string `msgpack:"bound"`
	System string `msgpack:"system"` // as GOOS
	// The bytes of buffer that the system granted.
	ReceiveBuffer int `msgpack:"receive_buffer"`
	SendBuffer    int `msgpack:"send_buffer"`
}

// Probe has a worker time its link to another. The worker fixes how long that
// takes and how much is sent, and refuses a target that is not in its cluster.
type Probe struct {
	Target string `msgpack:"target"`
	// Brief times a few messages of the size that a token sends, and no stream.
	Brief bool `msgpack:"brief,omitempty"`
}

// Echo asks a worker to be the far end of a probe.
type Echo struct {
	Brief bool `msgpack:"brief,omitempty"`
}

// Probed answers Probe. With a Failure, it has no figures.
type Probed struct {
	Failure   string        `msgpack:"failure,omitempty"`
	RoundTrip time.Duration `msgpack:"round_trip"`
	Bandwidth float64       `msgpack:"bandwidth"` // bytes a second
}
