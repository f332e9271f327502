package train

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/weft/weft/graph"
	"github.com/weft/weft/internal/format/gguf"
	"github.com/weft/weft/internal/format/tensorfile"
)

// A checkpoint is a GGUF file. Its tensors are the losses, then "slot/name" for
// each lasting slot of each parameter, and last a CRC-32 of all bytes before it.
const (
	checkpointVersion = 1

	versionKey   = "weft.checkpoint.version"
	optimizerKey = "weft.checkpoint.optimizer"
	memoryKey    = "weft.checkpoint.memory" // the method, as JSON
	lossesName   = "losses"
	checksumName = "checksum"
)

func slotTensor(slot int, parameter *graph.Node) gguf.Tensor {
	return gguf.Tensor{Name: fmt.Sprint(slot, "/", parameter.Name()), Type: graph.F32, Shape: parameter.Data(nil, nil).Shape}
}

// save replaces the checkpoint, unless that is up to date. The new one takes its
// name only once it is whole and on disk.
func (r *run) save(ctx context.Context) error {
	if r.Checkpoint == "" || len(r.losses) == r.saved {
		return nil
	}
	f, err := r.createPartial()
	if err != nil {
		return err
	}
	w := bufio.NewWriter(f)
	if err := errors.Join(r.encode(ctx, w), w.Flush(), f.Sync(), f.Close()); err != nil {
		return errors.Join(fmt.Errorf("saving %s: %w", r.Checkpoint, err), os.Remove(f.Name()))
	}
	r.saved = len(r.losses)
	return os.Rename(f.Name(), r.Checkpoint)
}

func (r *run) createPartial() (*os.File, error) {
	f, err := os.Create(r.Checkpoint + ".partial")
	if err != nil {
		return nil, fmt.Errorf("cannot save a checkpoint: %w", err)
	}
	return f, nil
}

func (r *run) encode(ctx context.Context, w io.Writer) error {
	memory, err := json.Marshal(r.method)
	if err != nil {
		return err
	}
	meta := &gguf.Metadata{}
	meta.SetUint32(versionKey, checkpointVersion)
	meta.SetString(optimizerKey, r.method.name())
	meta.SetString(memoryKey, string(memory))
	tensors := []gguf.Tensor{{Name: lossesName, Type: graph.F32, Shape: []int64{int64(len(r.losses))}}}
	_, slots := r.method.slots()
	for _, slot := range slots {
		for _, p := range r.machine.parameters {
			tensors = append(tensors, slotTensor(slot, p))
		}
	}
	tensors = append(tensors, gguf.Tensor{Name: checksumName, Type: graph.I32, Shape: []int64{1}})

	sum, pending := crc32.NewIEEE(), [][]byte{graph.Floats(r.losses).Bytes}
	return gguf.Write(io.MultiWriter(w, sum), meta, tensors, func(w io.Writer, t gguf.Tensor) (err error) {
		if t.Name == checksumName {
			return binary.Write(w, binary.LittleEndian, sum.Sum32())
		}
		if len(pending) == 0 {
			if pending, err = r.machine.read(ctx, slots[0]); err != nil {
				return err
			}
			slots = slots[1:]
		}
		_, err = w.Write(pending[0])
		pending = pending[1:]
		return err
	})
}

// restore loads the checkpoint or, if there is none, the parameters' first values.
func (r *run) restore(ctx context.Context) error {
	if r.Checkpoint != "" {
		// Find out before any work whether it could be saved.
		probe, err := r.createPartial()
		if err != nil {
			return err
		}
		if err := errors.Join(probe.Close(), os.Remove(probe.Name())); err != nil {
			return err
		}
		if f, err := tensorfile.Open(r.Checkpoint); err == nil {
			return errors.Join(r.resume(ctx, f), f.Close())
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return r.machine.write(ctx, valueSlot, (*graph.Node).Source)
}

func (r *run) resume(ctx context.Context, f *tensorfile.File) error {
	c, err := readCheckpoint(f, f.Size)
	if err == nil {
		err = c.verify()
	}
	if err == nil {
		r.losses, err = c.recall(r.method, r.machine.parameters)
	}
	if err != nil {
		return fmt.Errorf("cannot resume from %s: %w: name another file, or remove it to start again", r.Checkpoint, err)
	}
	r.saved = len(r.losses)
	_, slots := r.method.slots()
	for _, slot := range slots {
		if err := r.machine.write(ctx, slot, func(p *graph.Node) graph.Source { return c.data(slotTensor(slot, p).Name) }); err != nil {
			return err
		}
	}
	return nil
}

type checkpoint struct {
	*gguf.Header
	file   io.ReaderAt
	byName map[string]int
}

func readCheckpoint(file io.ReaderAt, size int64) (*checkpoint, error) {
	header, err := gguf.ReadHeader(file, size)
	if err != nil {
		// The reader's advice is for models, which can be downloaded again.
		return nil, errors.New("it is damaged, or not a checkpoint")
	}
	if version, ok := header.Metadata.Int(versionKey); !ok {
		return nil, errors.New("it is not a checkpoint")
	} else if version != checkpointVersion {
		return nil, fmt.Errorf("it has version %d, and this build reads version %d", version, checkpointVersion)
	}
	c := &checkpoint{header, file, map[string]int{}}
	for i, t := range header.Tensors {
		c.byName[t.Name] = i
	}
	for name, t := range map[string]graph.Type{lossesName: graph.F32, checksumName: graph.I32} {
		if i, ok := c.byName[name]; !ok || c.Tensors[i].Type != t {
			return nil, fmt.Errorf("it is damaged, and has no %s", name)
		}
	}
	return c, nil
}

func (c *checkpoint) data(name string) *io.SectionReader {
	i := c.byName[name]
	return io.NewSectionReader(c.file, c.Offsets[i], c.Tensors[i].Bytes())
}

func (c *checkpoint) verify() error {
	var want uint32
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, io.NewSectionReader(c.file, 0, c.Offsets[c.byName[checksumName]]))
	if err = errors.Join(err, binary.Read(c.data(checksumName), binary.LittleEndian, &want)); err == nil && sum.Sum32() != want {
		return errors.New("it is damaged, as its checksum shows")
	}
	return err
}

// recall checks that the checkpoint is of this run, fills in m and returns the losses.
func (c *checkpoint) recall(m method, parameters []*graph.Node) ([]float32, error) {
	if name, _ := c.Metadata.String(optimizerKey); name != m.name() {
		return nil, fmt.Errorf("it was saved by %.60q, and this run uses %s", name, m.name())
	}
	_, slots := m.slots()
	for _, slot := range slots {
		for _, p := range parameters {
			want := slotTensor(slot, p)
			if i, ok := c.byName[want.Name]; !ok || c.Tensors[i].Type != want.Type || !slices.Equal(c.Tensors[i].Shape, want.Shape) {
				return nil, fmt.Errorf("it has no parameter %q of the shape %s", p.Name(), p.Shape())
			}
		}
	}
	if len(c.Tensors) != len(slots)*len(parameters)+2 {
		return nil, errors.New("it has parameters that this run does not train")
	}
	memory, _ := c.Metadata.String(memoryKey)
	if err := errors.Join(json.Unmarshal([]byte(memory), m), m.check()); err != nil {
		return nil, err
	}
	raw, err := io.ReadAll(c.data(lossesName))
	return graph.Data{Type: graph.F32, Bytes: raw}.Floats(), err
}
