package deadline

import (
	"encoding/binary"
	"testing"
)

// A new daemon takes over the pinned leases of the old, so their layout stays for as long as their name does.
func TestVersion1Lease(t *testing.T) {
	const sample = "\x00\x00\x00\x00" + "\x01\x00\x00\x00" +
		"\x02\x00\x00\x00\x00\x00\x00\x00" + "\x03\x00\x00\x00\x00\x00\x00\x00" + "\x04\x00\x00\x00\x00\x00\x00\x00"
	var got stored
	n, err := binary.Decode([]byte(sample), binary.LittleEndian, &got)
	if err != nil || n != len(sample) || leasePin != "lease_v1" || got != (stored{Slot: 1, Deadline: 2, Token: 3, Began: 4}) {
		t.Errorf("%s is %+v, %v", leasePin, got, err)
	}
}

func TestVersion1Address(t *testing.T) {
	var got Address
	err := decode([]byte(`{"version":1,"prefix":"192.0.2.10/24","link":2,"gated":[3],"fromALaterRelease":[1]}`), addressVersion, &got)
	if err != nil || got.Prefix.String() != "192.0.2.10/24" || got.Link != 2 || len(got.Filtered) != 1 || got.Filtered[0] != 3 {
		t.Errorf("got %+v, %v", got, err)
	}
}
