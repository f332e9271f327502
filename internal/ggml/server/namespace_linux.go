package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

// A socket belongs to the network namespace in which it was made, and a user with no
// privileges cannot enter a child's. So this program runs again in the new namespace,
// as a shim that hands a socket out and then becomes the server.
const (
	// shimVariable holds the command that the shim becomes.
	shimVariable = "_WEFT_SERVER_SHIM"
	shimChannel  = 3
	// privatePort is below those that the kernel picks for the near end of a connection.
	privatePort = 7422
)

var canShim atomic.Bool

// RunShim must be called early by a program whose servers are to have a private
// network. In a process that was started as their shim, it does not return.
func RunShim() {
	command := os.Getenv(shimVariable)
	if command == "" {
		canShim.Store(true)
		return
	}
	fmt.Fprintln(os.Stderr, shim(command))
	os.Exit(1)
}

func shim(command string) error {
	var args []string
	if err := json.Unmarshal([]byte(command), &args); err != nil || len(args) == 0 {
		return fmt.Errorf("%s holds no command", shimVariable)
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	if err := unix.Sendmsg(shimChannel, []byte{0}, unix.UnixRights(socket), nil, 0); err != nil {
		return err
	}
	// The answer says that loopback is up.
	channel := os.NewFile(shimChannel, "channel")
	if _, err := channel.Read(make([]byte, 1)); err != nil {
		return err
	}
	channel.Close()
	return syscall.Exec(args[0], args, withoutOwn(os.Environ()))
}

// inNamespace launches a server in a network of its own, which has only loopback.
func inNamespace(ctx context.Context, command func(port uint16) *exec.Cmd) (starting, error) {
	if !canShim.Load() {
		return starting{}, errors.ErrUnsupported
	}
	// Root does without a user namespace, in which it would lose its access to others' files.
	if os.Geteuid() == 0 {
		if s, err := launchShim(ctx, command(privatePort)); err == nil {
			return s, nil
		}
	}
	cmd := command(privatePort)
	cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWUSER
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: os.Geteuid(), HostID: os.Geteuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: os.Getegid(), HostID: os.Getegid(), Size: 1}}
	return launchShim(ctx, cmd)
}

func launchShim(ctx context.Context, cmd *exec.Cmd) (starting, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return starting{}, err
	}
	near, far := os.NewFile(uintptr(ends[0]), "channel"), os.NewFile(uintptr(ends[1]), "channel")
	defer near.Close()
	command, _ := json.Marshal(cmd.Args) // strings cannot fail
	// The shim needs this process's arguments and markers to come to RunShim as it did.
	markers := slices.DeleteFunc(os.Environ(), func(v string) bool { return !strings.HasPrefix(v, "_WEFT_") })
	cmd.Path, cmd.Args, cmd.ExtraFiles = "/proc/self/exe", os.Args, []*os.File{far}
	cmd.Env = slices.Concat(cmd.Env, markers, []string{shimVariable + "=" + string(command)})
	cmd.SysProcAttr.Cloneflags |= unix.CLONE_NEWNET
	server, err := launch(cmd)
	if far.Close(); err != nil {
		return starting{}, err
	}
	defer context.AfterFunc(ctx, server.stop)()
	socket, err := receiveSocket(near)
	if err != nil {
		server.stop()
		return starting{}, fmt.Errorf("%w%s", err, server.lastWords())
	}
	return starting{server, func() (net.Conn, error) { return dialPrivate(socket) }, func() { socket.Close() }}, nil
}

// receiveSocket takes the shim's socket, and through it brings up the namespace's loopback.
func receiveSocket(channel *os.File) (*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, size, _, _, err := unix.Recvmsg(int(channel.Fd()), make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return nil, err
	}
	var rights []int
	if messages, _ := unix.ParseSocketControlMessage(control[:size]); len(messages) == 1 {
		rights, _ = unix.ParseUnixRights(&messages[0]) // none is the error below
	}
	if len(rights) != 1 {
		return nil, errors.New("no socket came from the namespace")
	}
	socket := os.NewFile(uintptr(rights[0]), "socket")
	loopback, err := unix.NewIfreq("lo")
	if err == nil {
		loopback.SetUint16(unix.IFF_UP)
		err = unix.IoctlIfreq(rights[0], unix.SIOCSIFFLAGS, loopback)
	}
	if err == nil {
		_, err = channel.Write([]byte{0})
	}
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("bringing up the namespace's loopback: %w", err)
	}
	return socket, nil
}

// dialPrivate may be called again after an error, since Linux lets a refused socket try again.
func dialPrivate(socket *os.File) (net.Conn, error) {
	err := unix.Connect(int(socket.Fd()), &unix.SockaddrInet4{Port: privatePort, Addr: [4]byte{127, 0, 0, 1}})
	if err != nil && !errors.Is(err, unix.EISCONN) {
		return nil, err
	}
	return net.FileConn(socket)
}
