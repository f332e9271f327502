// Package host asks the operating system about the machine, and for memory.
package host

// Machine is the share of the machine that this process may use.
type Machine struct {
	Processor string
	Cores     int // physical ones, where the system tells them apart
}

// Memory is an amount of main memory in bytes.
type Memory struct{ Total, Available int64 }
