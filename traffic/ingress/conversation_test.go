package ingress

import (
	"net/netip"
	"strings"
	"testing"
)

const (
	get = ">GET / HTTP/1.1\r\nHost: x\r\n\r\n"
	ok  = "<HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
)

// play feeds turns, which start with > for the client and < for the copy, in
// reads of at most size bytes.
func play(turns []string, size int) string {
	var c conversation
	for _, turn := range turns {
		for data := []byte(turn[1:]); len(data) > 0; data = data[min(size, len(data)):] {
			if piece := data[:min(size, len(data))]; turn[0] == '>' {
				c.request(piece)
			} else {
				c.response(piece)
			}
		}
	}
	switch {
	case c.atRest():
		return "rest"
	case c.midExchange():
		return "busy"
	}
	return "opaque"
}

var conversations = []struct {
	name, want string
	turns      []string
}{
	{"nothing yet", "rest", nil},
	{"two exchanges", "rest", []string{get, ok, get, ok}},
	{"half a request", "busy", []string{get, ok, ">GE"}},
	{"unanswered", "busy", []string{get}},
	{"half a body", "busy", []string{get, ok[:len(ok)-1]}},
	{"pipelined", "busy", []string{get, get, ok}},
	{"HEAD has no body", "rest", []string{">HEAD / HTTP/1.1\n\n", "<HTTP/1.1 200 OK\ncontent-LENGTH:9\n\n"}},
	{"nor has 304", "rest", []string{get, "<HTTP/1.1 304 x\r\nContent-Length: 9\r\n\r\n"}},
	{"chunks", "rest", []string{get, "<HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n5;x\r\n0\r\n\r\n\r\n0\r\nA: b\r\n\r\n"}},
	{"a chunk that looks like the end", "busy", []string{get, "<HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n0\r\n\r\n"}},
	{"continue", "busy", []string{">PUT / HTTP/1.1\r\nContent-Length: 1\r\n\r\n", "<HTTP/1.1 100 Continue\r\n\r\n", ">x"}},
	{"answered before the upload ends", "busy", []string{">PUT / HTTP/1.1\r\nContent-Length: 2\r\n\r\nx", ok}},
	{"a body until the close", "busy", []string{get, "<HTTP/1.1 200 OK\r\n\r\nhi"}},
	{"HTTP/1.0 kept alive", "rest", []string{">GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", ok}},
	{"HTTP/1.0", "opaque", []string{">GET / HTTP/1.0\r\n\r\n", ok}},
	{"close", "opaque", []string{get, "<HTTP/1.1 204 x\r\nConnection: te, close\r\n\r\n"}},
	{"upgrade", "opaque", []string{get, "<HTTP/1.1 101 x\r\n\r\n"}},
	{"tunnel", "opaque", []string{">CONNECT x:1 HTTP/1.1\r\n\r\n", ok}},
	{"a login of the connection", "opaque", []string{">GET / HTTP/1.1\r\nAuthorization: NTLM x\r\n\r\n", ok}},
	{"two lengths", "opaque", []string{">PUT / HTTP/1.1\r\nContent-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n"}},
	{"a negative length", "opaque", []string{">PUT / HTTP/1.1\r\nContent-Length: -1\r\n\r\n"}},
	{"an endless line", "opaque", []string{">GET /" + strings.Repeat("x", maxLine)}},
	{"an endless pipeline", "opaque", []string{">" + strings.Repeat(get[1:], maxPipelined+1)}},
	{"HTTP/2", "opaque", []string{">PRI * HTTP/2.0\r\n"}},
	{"TLS", "opaque", []string{">\x16\x03\x01"}},
	{"Redis", "opaque", []string{">GET key\r\n"}},
	{"a greeting", "opaque", []string{"<220 ready\r\n"}},
}

func TestOnlyAConnectionBetweenRequestsIsAtRest(t *testing.T) {
	for _, c := range conversations {
		for _, size := range []int{1, 7, 1 << 20} {
			if got := play(c.turns, size); got != c.want {
				t.Errorf("%s, in reads of %d: %s, want %s", c.name, size, got, c.want)
			}
		}
	}
}

func FuzzConversationIgnoresHowBytesAreSplit(f *testing.F) {
	for _, c := range conversations {
		if len(c.turns) == 2 {
			f.Add(c.turns[0][1:], c.turns[1][1:], uint8(3))
		}
	}
	f.Fuzz(func(t *testing.T, request, response string, size uint8) {
		turns := []string{">" + request, "<" + response}
		if whole, split := play(turns, 1<<30), play(turns, int(size)+1); whole != split {
			t.Fatalf("%s when whole, %s when split", whole, split)
		}
	})
}

func TestAProxyHeaderNamesAMappedClientAsIPv4(t *testing.T) {
	got := proxyHeaderOf(proxyDatagram, netip.MustParseAddrPort("[::ffff:192.0.2.1]:258"), netip.MustParseAddrPort("[::ffff:192.0.2.2]:53"))
	if want := proxySignature + "\x21\x12\x00\x0c\xc0\x00\x02\x01\xc0\x00\x02\x02\x01\x02\x00\x35"; string(got) != want {
		t.Fatalf("got %q", got)
	}
}
