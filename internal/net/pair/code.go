// Package pair hands a cluster's key to a machine that shows a one-time code.
//
// A code is 128 random bits. Both ends derive a key from them and connect with it as
// workers do with the cluster's, so TLS 1.3 proves to each that the other has the code.
// That many bits cannot be guessed, even offline, so no PAKE is needed.
package pair

import (
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/weft/weft/internal/net/link"
	"github.com/weft/weft/rpc"
)

const (
	// codePrefix carries the version of the code, its derivations and the messages.
	codePrefix  = "p1-"
	secretBytes = 16
	maxCodeText = 1 << 10
	defaultPort = rpc.DefaultPort + 1
)

var secretEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Code is a secret, and the addresses at which it can be redeemed. Its text is
// p1-SECRET@HOST+HOST/PORT, which needs no quotes in any shell.
type Code struct {
	secret [secretBytes]byte
	hosts  []netip.Addr
	port   uint16
}

var errNotACode = errors.New("this is not a pairing code, which looks like " + codePrefix + "…@192.168.1.10: copy the whole line that the other machine printed, and use the same release on both")

// ParseCode reads a code, in any letter case and with any space around it.
func ParseCode(text string) (Code, error) {
	if len(text) > maxCodeText {
		return Code{}, errNotACode
	}
	rest, ok := strings.CutPrefix(strings.ToLower(strings.TrimSpace(text)), codePrefix)
	secretText, where, _ := strings.Cut(rest, "@")
	secret, err := secretEncoding.DecodeString(secretText)
	if !ok || err != nil || len(secret) != secretBytes || secretEncoding.EncodeToString(secret) != secretText {
		return Code{}, errNotACode
	}
	c := Code{secret: [secretBytes]byte(secret), port: defaultPort}
	hosts, portText, hasPort := strings.Cut(where, "/")
	if hasPort {
		port, err := strconv.ParseUint(portText, 10, 16)
		if err != nil || port == 0 {
			return Code{}, errNotACode
		}
		c.port = uint16(port)
	}
	for host := range strings.SplitSeq(hosts, "+") {
		ip, err := netip.ParseAddr(host)
		if err != nil || ip.Zone() != "" || len(c.hosts) == link.MaxAddresses {
			return Code{}, errNotACode
		}
		c.hosts = append(c.hosts, ip)
	}
	return c, nil
}

// Text is what to paste, secret included.
func (c Code) Text() string {
	hosts := make([]string, len(c.hosts))
	for i, host := range c.hosts {
		hosts[i] = host.String()
	}
	text := codePrefix + secretEncoding.EncodeToString(c.secret[:]) + "@" + strings.Join(hosts, "+")
	if c.port != defaultPort {
		text += "/" + strconv.Itoa(int(c.port))
	}
	return text
}

// Hash names the code without revealing it.
func (c Code) Hash() string { return hex.EncodeToString(c.derive("hash")) }

func (c Code) derive(purpose string) []byte {
	derived, _ := hkdf.Key(sha256.New, c.secret[:], nil, "weft-"+codePrefix+purpose, 32) // fails only for a far greater length
	return derived
}

// key protects the one connection on which the code is redeemed.
func (c Code) key() (key rpc.Key, err error) {
	err = key.UnmarshalText(fmt.Appendf(nil, "weft1-%x", c.derive("key")))
	return key, err
}

func (c Code) addresses() []string {
	addresses := make([]string, len(c.hosts))
	for i, host := range c.hosts {
		addresses[i] = netip.AddrPortFrom(host, c.port).String()
	}
	return addresses
}
