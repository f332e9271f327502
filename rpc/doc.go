// Package rpc is weft's transport: the cluster key, QUIC connections that both
// ends authenticate with it, and framed messages on their streams.
//
// A program that uses package cluster needs only [Key]. With the zero Key,
// listening and dialling are refused anywhere but on loopback.
package rpc
