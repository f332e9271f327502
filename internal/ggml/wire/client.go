package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Client is a client's end of a connection. It is not safe for concurrent use.
//
// Requests without a reply wait in a buffer until one with a reply follows, or
// [Client.Flush]. A server refuses a request by hanging up, so a refusal may show
// only at a later call. After an error the connection is of no more use.
type Client struct {
	Version *Version // the server's

	reader *bufio.Reader
	writer *bufio.Writer
}

// Greet starts a connection, and refuses a server of an unsupported version.
func Greet(conn io.ReadWriter) (*Client, error) {
	const buffered = 64 << 10
	c := &Client{reader: bufio.NewReaderSize(conn, buffered), writer: bufio.NewWriterSize(conn, buffered)}
	w, err := call[Welcome](c, CmdHello, Hello{})
	if err != nil {
		return nil, fmt.Errorf("the server did not return the greeting, as none before version 4 of ggml's RPC protocol does; weft speaks %s: %w", Supported(), err)
	}
	if c.Version, err = ParseVersion((&Version{Major: w.Major, Minor: w.Minor, Patch: w.Patch}).String()); err != nil {
		return nil, fmt.Errorf("the server's %w, so run an rpc-server built on one of those", err)
	}
	return c, nil
}

// Devices counts the server's devices.
func (c *Client) Devices() (uint32, error) { return call[uint32](c, CmdDeviceCount, struct{}{}) }

// Memory describes a device's memory.
func (c *Client) Memory(device uint32) (Memory, error) { return call[Memory](c, CmdMemory, device) }

// Alignment divides the address of every tensor that owns memory on a device.
func (c *Client) Alignment(device uint32) (uint64, error) {
	return call[uint64](c, CmdAlignment, device)
}

// MaxSize is the size of a device's largest buffer.
func (c *Client) MaxSize(device uint32) (uint64, error) { return call[uint64](c, CmdMaxSize, device) }

// AllocSize is the room that a tensor needs, with any padding of the device's.
func (c *Client) AllocSize(r AllocSize) (uint64, error) { return call[uint64](c, CmdAllocSize, r) }

// Alloc asks for a buffer.
func (c *Client) Alloc(r Alloc) (Allocated, error) { return call[Allocated](c, CmdAlloc, r) }

// Base is the address of a buffer's first byte.
func (c *Client) Base(buffer uint64) (uint64, error) { return call[uint64](c, CmdBase, buffer) }

// Free releases a buffer.
func (c *Client) Free(buffer uint64) error { return order(c, CmdFree, buffer) }

// Clear sets every byte of a buffer.
func (c *Client) Clear(r Clear) error { return order(c, CmdClear, r) }

// InitTensor lets the device prepare a tensor's padding.
func (c *Client) InitTensor(t Tensor) error { return order(c, CmdInitTensor, t) }

// Memset needs a version that has [CmdMemset].
func (c *Client) Memset(r Memset) error { return order(c, CmdMemset, r) }

// Set writes data to a tensor. It has no reply.
func (c *Client) Set(r Set, data []byte) error {
	head := append(encode(nil, r.Tensor), make([]byte, c.Version.setFlags)...)
	return c.send(CmdSet, encode(head, r.Offset), data)
}

// SetByHash reports whether the server had the bytes.
func (c *Client) SetByHash(r SetByHash) (bool, error) { return call[bool](c, CmdSetByHash, r) }

// Get fills data from an offset in a tensor.
func (c *Client) Get(t Tensor, offset uint64, data []byte) error {
	if err := c.send(CmdGet, encode(nil, Get{t, offset, uint64(len(data))}), nil); err != nil {
		return err
	}
	return c.await(data)
}

// Copy reports whether the server could copy between the two buffers.
func (c *Client) Copy(r Copy) (bool, error) { return call[bool](c, CmdCopy, r) }

// Compute runs a graph that [Graph.Encode] has encoded. It has no reply.
func (c *Client) Compute(encoded []byte) error { return c.send(CmdCompute, encoded, nil) }

// Recompute repeats the device's last graph. It has no reply.
func (c *Client) Recompute(device uint32) error {
	return c.send(CmdRecompute, encode(nil, device), nil)
}

// Flush sends the requests that are waiting.
func (c *Client) Flush() error { return c.writer.Flush() }

func (c *Client) send(command Command, body, more []byte) error {
	// The writer keeps its first error.
	_, _ = c.writer.Write(wire.AppendUint64([]byte{byte(command)}, uint64(len(body)+len(more))))
	_, _ = c.writer.Write(body)
	_, err := c.writer.Write(more)
	return err
}

func (c *Client) await(body []byte) error {
	var header [8]byte
	if err := c.Flush(); err != nil {
		return err
	}
	if _, err := io.ReadFull(c.reader, header[:]); errors.Is(err, io.EOF) {
		return fmt.Errorf("the server hung up: %w", io.ErrUnexpectedEOF)
	} else if err != nil {
		return err
	}
	if size := wire.Uint64(header[:]); size != uint64(len(body)) {
		return fmt.Errorf("the server replied with %d bytes, not %d", size, len(body))
	}
	_, err := io.ReadFull(c.reader, body)
	return err
}

func call[R, M any](c *Client, command Command, request M) (reply R, err error) {
	body := make([]byte, binary.Size(&reply))
	if err = c.send(command, encode(nil, request), nil); err == nil {
		err = c.await(body)
	}
	if err == nil {
		_, err = binary.Decode(body, wire, &reply)
	}
	return reply, err
}

// order makes a request whose reply is empty. Where the version has none, the
// request is still sent at once, so that freed memory is not held meanwhile.
func order[M any](c *Client, command Command, request M) error {
	if !c.Version.Answers(command) {
		return errors.Join(c.send(command, encode(nil, request), nil), c.Flush())
	}
	_, err := call[struct{}](c, command, request)
	return err
}
