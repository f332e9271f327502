//go:build !linux

package gro

import "net"

// Wrap returns socket as it is: only Linux has the offload.
func Wrap(socket *net.UDPConn) net.PacketConn { return socket }
