//go:build conformance

package conformance

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/weft/weft/internal/ggml/wire"
)

func init() {
	for _, v := range wire.Versions() {
		supplies[suiteVariable(v)] = fmt.Sprintf("test-backend-ops of ggml %s, built with -DGGML_RPC=ON and shared libraries", v.Release)
	}
}

func suiteVariable(v *wire.Version) string { return fmt.Sprint("BACKEND_OPS_V", v.Major) }

// emitted are the ops in llama.cpp's graphs of weft's architectures.
var emitted = strings.Fields(`ADD ADD_ID ARGSORT CLAMP CONCAT CONT CPY DIV FILL FLASH_ATTN_EXT GATED_DELTA_NET GEGLU GELU GET_ROWS
	L2_NORM MUL MUL_MAT MUL_MAT_HADAMARD MUL_MAT_ID NORM RELU REPEAT RMS_NORM ROPE ROPE_BACK SCALE SET_ROWS SIGMOID SILU
	SOFTPLUS SOFT_MAX SQR SQRT SSM_CONV SSM_SCAN SUM_ROWS SWIGLU SWIGLU_CLAMP SWIGLU_OAI TANH TOP_K
	DSV4_HC_COMB DSV4_HC_POST DSV4_HC_PRE LIGHTNING_INDEXER`)

// notEmitted matches the only refusals that those ops may meet: of types and
// variants that llama.cpp does not use for a model that weft can load.
var notEmitted = regexp.MustCompile(`the type (i8|i16|i64) |joining tensors of|copying \w+ into` +
	`|(writing rows of|converting \w+ to) (i32|q4_1|q[125]_\d|q\d_k|[it]q\d_\w+|\w\wfp4) `)

// chains are the suite's cases of several nodes, which it does not list.
var chains = strings.Fields(`ADD_ADD ADD_RMS_NORM GATED_DELTA_NET_CACHE_FUSION GELU_MUL GROUP_NORM_MUL_ADD L2_NORM_BATCH MOE_REDUCE
	MUL_MAT_ID_FUSION MUL_MAT_VEC_FUSION NORM_MUL_ADD NORM_SCALE RELU_SQR RMS_NORM_MUL_ADD RMS_NORM_MUL_ROPE RMS_NORM_SCALE
	ROPE_SET_ROWS SIGMOID_MUL SILU_MUL SNAKE_FUSE SOFTCAP SOFTPLUS_MUL SSM_CONV_BIAS_SILU SSM_SCAN_ROLLBACK TOPK_MOE TOPK_QSA`)

// shortBytes is the most memory that a case may have with -short.
const shortBytes = 4 << 20

// withoutGrids leaves out the types whose tables ggml is slow to build.
const withoutGrids = `^(?!.*iq[123]_)`

// shortFilters choose the cases that run with -short. Of attention's thousands,
// they are the kind that llama.cpp emits, and a few with sinks, ALiBi or a soft cap.
var shortFilters = map[string]string{
	"FLASH_ATTN_EXT": `sinks=0,max_bias=0\.0+,logit_softcap=0\.0+,|^hsk=128,.*kv=113,nb=3,`,
	"CPY":            withoutGrids, "GET_ROWS": withoutGrids, "SET_ROWS": withoutGrids, "MUL_MAT": withoutGrids, "MUL_MAT_ID": withoutGrids,
}

// tally counts cases. Those without a reference are the ones that ggml's CPU back
// end lacks, and only -short leaves any out.
type tally struct{ passed, failed, unsupported, noReference, leftOut int }

func (n tally) plus(o tally) tally {
	return tally{n.passed + o.passed, n.failed + o.failed, n.unsupported + o.unsupported, n.noReference + o.noReference, n.leftOut + o.leftOut}
}

func (n tally) cases() int { return n.passed + n.failed + n.unsupported + n.noReference + n.leftOut }

func TestGGMLsOwnOpSuitePassesThroughTheGateway(t *testing.T) {
	device := filepath.Join(t.TempDir(), "rpc_device.so")
	_, _, err := run(t.Context(), "cc", "-shared", "-fPIC", "-o", device, "testdata/rpc_device.c")
	must(t, err)
	for _, v := range wire.Versions() {
		t.Run(v.String(), func(t *testing.T) {
			s := suite{supplied(t, suiteVariable(v)), device, v, startGateway(t, "--local", "1", "--threads", "1", "--protocol", v.String())}
			cases := s.list(t)
			var total tally
			for _, op := range slices.Sorted(maps.Keys(cases)) {
				t.Run(op, func(t *testing.T) {
					n := s.check(t, op, cases[op])
					t.Logf("%+v", n)
					total = total.plus(n)
				})
			}
			t.Logf("in all: %+v", total)
		})
	}
}

// suite is one test-backend-ops, and a gateway of its version.
type suite struct {
	program, device string
	version         *wire.Version
	gateway         *runningGateway
}

// list counts each op's cases.
func (s suite) list(t *testing.T) map[string]int {
	out, _, err := run(t.Context(), s.program, "support", "-b", "CPU", "--output", "csv")
	must(t, err)
	cases := map[string]int{}
	for _, op := range chains {
		cases[op] = 0
	}
	for _, match := range regexp.MustCompile(`(?m)^"CPU","(\w+)"`).FindAllSubmatch(out, -1) {
		cases[string(match[1])]++
	}
	for _, op := range emitted {
		// MUL_MAT_HADAMARD is a case's name and no op, and older versions lack some ops.
		if has := s.version.SetFunction(new(wire.Tensor), wire.Op(op)); has && cases[op] == 0 {
			t.Errorf("the suite lists no case of %s", op)
		}
	}
	return cases
}

var verdict = regexp.MustCompile(`  \w+\(.*\): (?:\x1b\[[\d;]+m)?(OK|FAIL|not supported)`)

// What the relay adds to the suite's output.
const (
	refusalNote = "refused: "
	largeNote   = "too large for -short"
)

// check runs one op's cases. If the gateway lacks the op itself, it stops there.
func (s suite) check(t *testing.T, op string, listed int) (n tally) {
	reasons, refusal := map[string]int{}, ""
	finished := s.eachLine(t, op, func(line string) bool {
		if _, reason, found := strings.Cut(line, refusalNote); found {
			refusal = reason
			return true
		}
		match := verdict.FindStringSubmatch(line)
		switch {
		case strings.HasSuffix(line, largeNote):
			n.leftOut++
		case match == nil:
			return true
		case strings.Contains(refusal, " "+op+" of tensor") && strings.Contains(refusal, "the operation is not supported"):
			n.unsupported += max(listed-n.cases(), 1)
			return false
		case strings.Contains(refusal, "as an ARGSORT does"):
			n.unsupported++
		case strings.HasSuffix(refusal, "not supported by the device"):
			n.unsupported++
			reasons[refusal[strings.LastIndex(refusal, `": `)+3:]]++
		case refusal != "" || match[1] == "FAIL":
			n.failed++
			t.Errorf("%s %s", line, refusal)
		case match[1] == "OK":
			n.passed++
		default:
			n.noReference++
		}
		refusal = ""
		return true
	})
	if filtered(op) {
		n.leftOut += max(listed-n.cases(), 0)
	}
	for _, reason := range slices.Sorted(maps.Keys(reasons)) {
		if t.Logf("%d cases: %s", reasons[reason], reason); slices.Contains(emitted, op) && !notEmitted.MatchString(reason) {
			t.Errorf("llama.cpp may need that")
		}
	}
	if seen := n.cases(); seen < listed || slices.Contains(emitted, op) && (!finished || n.passed == 0) {
		t.Errorf("%d of %d cases came to a verdict, and %d passed", seen, listed, n.passed)
	}
	return n
}

func filtered(op string) bool { return testing.Short() && shortFilters[op] != "" }

// eachLine runs the suite for one op through a relay, until visit returns false.
func (s suite) eachLine(t *testing.T, op string, visit func(string) bool) (finished bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	output, notes, err := os.Pipe()
	must(t, err)
	defer output.Close()
	ctx, stop := context.WithCancel(t.Context())
	cmd := exec.CommandContext(ctx, s.program, "-b", "RPC0", "-o", op)
	if filtered(op) {
		cmd.Args = append(cmd.Args, "-p", shortFilters[op])
	}
	cmd.Env = append(os.Environ(), "GGML_BACKEND_PATH="+s.device, "RPC_ENDPOINT="+listener.Addr().String(), "OMP_THREAD_LIMIT=1")
	cmd.Stdout, cmd.Stderr = notes, notes
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()
	tasks.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			tasks.Go(func() { s.relay(ctx, conn, notes) })
		}
	})
	tasks.Go(func() {
		_ = cmd.Run() // it fails if any case is refused
		listener.Close()
		notes.Close()
	})
	for lines := bufio.NewScanner(output); lines.Scan(); {
		if !visit(lines.Text()) {
			return false
		}
		finished = finished || strings.HasSuffix(lines.Text(), "tests passed")
	}
	return finished
}

// relay passes on one connection. ggml's client aborts when a server hangs up, so the
// relay then notes the gateway's reason, answers the rest of the case with zeros, and
// connects again for the next case.
func (s suite) relay(ctx context.Context, client net.Conn, notes io.Writer) {
	defer client.Close()
	server, err := net.Dial("tcp", s.gateway.address)
	if err != nil {
		return
	}
	defer func() { server.Close() }()
	for refused := false; ; {
		var command [1]byte
		if _, err := io.ReadFull(client, command[:]); err != nil {
			return
		}
		request, err := readFrame(client)
		if err != nil {
			return
		}
		if c := wire.Command(command[0]); refused && (c == wire.CmdAllocSize || c == wire.CmdAlloc) {
			next, err := net.Dial("tcp", s.gateway.address)
			if err != nil {
				return
			}
			server.Close()
			server, refused = next, false
			_, _ = wire.Greet(server) // a failure shows at the next reply
		}
		if wire.Command(command[0]) == wire.CmdAlloc && testing.Short() && lastNumber(request) > shortBytes {
			fmt.Fprintln(notes, largeNote)
			_, _ = client.Write(zeros(uint64(binary.Size(wire.Allocated{})))) // no buffer
			continue
		}
		_, _ = (&net.Buffers{command[:], request}).WriteTo(server) // a failure shows at the next reply
		if !s.version.Answers(wire.Command(command[0])) {
			continue
		}
		reply, err := readFrame(server)
		if err != nil {
			reply = zeros(replySize(wire.Command(command[0]), request))
		}
		if err != nil && !refused {
			refused = true
			select {
			case reason := <-s.gateway.errors:
				fmt.Fprintf(notes, "%s%s\n", refusalNote, reason)
			case <-ctx.Done():
			}
		}
		_, _ = client.Write(reply) // a failure shows at the next request
	}
}

// readFrame reads a length and that many bytes, and returns both.
func readFrame(r io.Reader) ([]byte, error) {
	var length [8]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	frame := append(length[:], make([]byte, binary.LittleEndian.Uint64(length[:]))...)
	_, err := io.ReadFull(r, frame[len(length):])
	return frame, err
}

// replySize knows the commands that may follow a refusal.
func replySize(command wire.Command, request []byte) uint64 {
	switch command {
	case wire.CmdGet:
		return lastNumber(request)
	case wire.CmdCopy, wire.CmdSetByHash:
		return 1
	}
	return 0
}

// lastNumber is the size in an Alloc or a Get.
func lastNumber(request []byte) uint64 { return binary.LittleEndian.Uint64(request[len(request)-8:]) }

// zeros is a reply of that many.
func zeros(size uint64) []byte {
	return append(binary.LittleEndian.AppendUint64(nil, size), make([]byte, size)...)
}
