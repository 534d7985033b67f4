package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/xhit/go-str2duration/v2"
)

// Duration is a time.Duration that is written as "2.5s", "5m" or "90d".
type Duration time.Duration

const day = 24 * time.Hour

func (d Duration) String() string {
	t := time.Duration(d)
	if t > 0 && t%day == 0 {
		return fmt.Sprintf("%dd", t/day)
	}
	s := t.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText refuses a bare number: nothing says which unit was meant.
func (d *Duration) UnmarshalText(text []byte) error {
	s := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if s != "0" && s != "" && strings.Trim(s, "0123456789.") == "" {
		return fmt.Errorf("%s has no unit; write %[1]sms, %[1]ss or %[1]sm", s)
	}
	t, err := str2duration.ParseDuration(s)
	if err != nil {
		return fmt.Errorf("%q is not a duration; write it like 500ms, 10s, 5m, 2h or 30d", text)
	}
	*d = Duration(t)
	return nil
}

// Bytes is a size that is written as "512MiB". As in Docker, m, MB and MiB
// all mean 1024 × 1024.
type Bytes int64

func (b Bytes) String() string {
	n, unit := int64(b), "B"
	for _, next := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, next
	}
	return strconv.FormatInt(n, 10) + unit
}

func (b Bytes) MarshalText() ([]byte, error) { return []byte(b.String()), nil }

func (b *Bytes) UnmarshalText(text []byte) error {
	s := strings.ToLower(string(text))
	if strings.HasSuffix(s, "i") { // Kubernetes writes 512Mi
		s += "b"
	}
	n, err := units.RAMInBytes(s)
	if err != nil || n < 0 || n == math.MaxInt64 {
		return fmt.Errorf("%q is not a size; write it like 512MiB or 2GiB", text)
	}
	*b = Bytes(n)
	return nil
}

// UnmarshalJSON also takes a number of bytes.
func (b *Bytes) UnmarshalJSON(data []byte) error { return scalar(data, b.UnmarshalText) }

// Listen is a port ("80"), an address and port ("[::1]:80") or a socket ("unix:/run/web.sock").
type Listen string

// maxSocketPath is what fits in sockaddr_un.
const maxSocketPath = 107

// Socket returns the path of a Unix socket, if l names one.
func (l Listen) Socket() (string, bool) { return strings.CutPrefix(string(l), "unix:") }

// usual respells UNIX:/PATH, and a port such as 080, or 80.0 as some JSON writers print it.
func (l Listen) usual() Listen {
	if scheme, socket, _ := strings.Cut(string(l), ":"); strings.EqualFold(scheme, "unix") && socket != "" {
		return Listen("unix:" + socket)
	}
	if port, err := strconv.ParseUint(strings.TrimSuffix(string(l), ".0"), 10, 16); err == nil {
		return Listen(strconv.FormatUint(port, 10))
	}
	return l
}

// AddrPort returns the address and the port. The address is the zero
// netip.Addr where l names none, which means every address. The port is 0
// for a socket, and for anything that is not valid.
func (l Listen) AddrPort() (netip.Addr, int) {
	if port, err := strconv.ParseUint(strings.TrimPrefix(string(l), ":"), 10, 16); err == nil {
		return netip.Addr{}, int(port)
	}
	if ap, err := netip.ParseAddrPort(string(l)); err == nil {
		return ap.Addr(), int(ap.Port())
	}
	return netip.Addr{}, 0
}

// Address is l as net.Listen takes it: ":80", "[::1]:80" or a socket's path.
func (l Listen) Address() string {
	if socket, ok := l.Socket(); ok {
		return socket
	}
	addr, port := l.AddrPort()
	if !addr.IsValid() {
		return ":" + strconv.Itoa(port)
	}
	return string(l)
}

// Check says why nothing could listen on l.
func (l Listen) Check() error {
	socket, isSocket := l.Socket()
	addr, port := l.AddrPort()
	switch {
	case !isSocket && (port == 0 || !plainPath(addr.Zone())):
		return fmt.Errorf("%q is not a place to listen; write a port from 1 to 65535, IP:PORT or unix:/PATH", l)
	case !isSocket:
		return nil
	case !path.IsAbs(socket) || path.Clean(socket) != socket || socket == "/" || !plainPath(socket):
		return fmt.Errorf("%q is not a plain absolute path; write it like unix:/run/web.sock", socket)
	case len(socket) > maxSocketPath:
		return errors.New("a socket's path is at most 107 bytes; choose a shorter one")
	}
	return nil
}

// plainPath reports whether a path needs no quoting in a proxy's config file.
func plainPath(s string) bool { return strings.Trim(s, letters+digits+"/._-+@") == "" }

// MarshalJSON writes a lone port as a number.
func (l Listen) MarshalJSON() ([]byte, error) {
	if _, port := l.AddrPort(); string(l) == strconv.Itoa(port) {
		return []byte(l), nil
	}
	return json.Marshal(string(l))
}

// UnmarshalJSON takes a string or a number.
func (l *Listen) UnmarshalJSON(data []byte) error {
	return scalar(data, func(text []byte) error { *l = Listen(text); return nil })
}

// scalar passes the text of a JSON string or number to set.
func scalar(data []byte, set func([]byte) error) error {
	var s string
	var n json.Number
	switch {
	case string(data) == "null":
		return nil
	case json.Unmarshal(data, &s) == nil:
		return set([]byte(s))
	case json.Unmarshal(data, &n) == nil:
		return set([]byte(n))
	}
	return errors.New("expected a string or a number")
}
