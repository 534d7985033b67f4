package deadline

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
)

const addressVersion = 1

// Address says where a placement's floating address may have been put, so that
// the next daemon, or the watchdog, can take it away.
type Address struct {
	Version int `json:"version"`
	// Prefix is the address as the interface has it.
	Prefix netip.Prefix `json:"prefix"`
	// Link is the index of that interface, and Filtered of all that have its address filter.
	Link     int   `json:"link"`
	Filtered []int `json:"gated"`
}

// AddressFile is the file of one placement's Address.
func (p Paths) AddressFile(policy string) string {
	return filepath.Join(p.Run, "addresses", policy+".json")
}

// WriteAddress replaces a placement's Address.
func WriteAddress(paths Paths, policy string, a Address) error {
	a.Version = addressVersion
	return writeJSON(paths.AddressFile(policy), a)
}

// ReadAddress reads a placement's Address. The error is fs.ErrNotExist if it has none.
func ReadAddress(paths Paths, policy string) (a Address, err error) {
	text, err := os.ReadFile(paths.AddressFile(policy))
	if err == nil {
		err = decode(text, addressVersion, &a)
	}
	if err != nil {
		return Address{}, fmt.Errorf("read the floating address of %s: %w", policy, err)
	}
	return a, nil
}
