// Package gro lets the kernel hand QUIC a run of packets at a time, by generic
// receive offload. Taking packets in one by one costs more than decrypting them,
// and quic-go uses offload only to send.
package gro
