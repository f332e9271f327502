package rpc

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math/big"
)

// ErrWrongKey means that the other end does not hold the same key.
var ErrWrongKey = errors.New("it has a different cluster key: pair the two machines with `coordinator invite`, or give every worker and coordinator the same --key-file (with neither, each user has a key of their own)")

// tlsConfig serves for both ends. Every holder of the key derives the same
// Ed25519 identity, and accepts a peer only if the handshake proves that one.
// No names, authorities or clocks take part.
func (k Key) tlsConfig() (*tls.Config, error) {
	private := ed25519.NewKeyFromSeed(k.Derive("tls identity"))
	public := ed25519.PublicKey(private[ed25519.SeedSize:])
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, fmt.Errorf("making the TLS identity: %w", err)
	}
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{"weft"},
		ServerName:             "weft",
		Certificates:           []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		ClientAuth:             tls.RequireAnyClientCert,
		SessionTicketsDisabled: true,
		InsecureSkipVerify:     true, // VerifyConnection takes the place of a chain
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrWrongKey
			}
			return nil
		},
	}, nil
}
