package ingress

import (
	"bytes"
	"strconv"
)

const (
	// maxLine and maxPipelined bound what is remembered of a connection.
	maxLine      = 8 << 10
	maxPipelined = 64
)

// conversation follows the framing of HTTP/1 on a connection, only to know when
// it is between requests. There it has no state, and can go on with another copy.
// It changes no byte. Whatever it does not understand makes the connection
// opaque for good, and an opaque connection is never moved.
type conversation struct {
	requests, responses half
	// asked has the requests whose responses are not complete.
	asked  []ask
	opaque bool
	spoken bool
	// stopped is set by a half-close, which could not be repeated to another copy.
	stopped bool
}

type ask struct{ head, last bool }

type state uint8

const (
	inStart state = iota
	inHeaders
	inBody
	inChunkSize
	inChunk
	inChunkEnd
	inTrailers
	untilClose
)

// half is one direction's place in its present message.
type half struct {
	state state
	line  []byte // the part of a line that came in earlier reads
	left  uint64 // of a body or a chunk

	head      bool // a HEAD request
	status    int
	old       bool // HTTP/1.0
	sized     bool
	chunked   bool
	close     bool
	keepAlive bool
}

func (h *half) between() bool { return h.state == inStart && len(h.line) == 0 }

// last reports whether the connection ends with this message.
func (h *half) last() bool { return h.close || (h.old && !h.keepAlive) }

func (c *conversation) request(data []byte)  { c.feed(&c.requests, data) }
func (c *conversation) response(data []byte) { c.feed(&c.responses, data) }
func (c *conversation) stop()                { c.stopped = true }

// begun reports whether any byte has passed.
func (c *conversation) begun() bool { return c.spoken }

// atRest reports whether the connection could go on with another copy.
func (c *conversation) atRest() bool { return !c.opaque && !c.stopped && !c.midExchange() }

// midExchange reports whether a request or its response is known to be unfinished.
func (c *conversation) midExchange() bool {
	return !c.opaque && (len(c.asked) > 0 || !c.requests.between() || !c.responses.between())
}

func (c *conversation) feed(h *half, data []byte) {
	for len(data) > 0 && !c.opaque {
		c.spoken = true
		if h == &c.responses && len(c.asked) == 0 {
			c.opaque = true
			return
		}
		switch h.state {
		case untilClose:
			return
		case inBody, inChunk:
			n := min(h.left, uint64(len(data)))
			data = data[n:]
			if h.left -= n; h.left == 0 && h.state == inBody {
				c.endMessage(h)
			} else if h.left == 0 {
				h.state = inChunkEnd
			}
		default:
			data = c.feedLine(h, data)
		}
	}
}

func (c *conversation) feedLine(h *half, data []byte) (rest []byte) {
	line, rest, whole := bytes.Cut(data, []byte("\n"))
	if len(h.line)+len(line) > maxLine {
		c.opaque = true
		return nil
	}
	if len(h.line) > 0 || !whole {
		line = append(h.line, line...)
	}
	if h == &c.requests && h.state == inStart && !startsWithMethod(line) {
		c.opaque = true
		return nil
	}
	if h.line = line; whole {
		h.line = nil
		c.opaque = !c.takeLine(h, bytes.TrimSuffix(line, []byte("\r"))) || c.opaque
	}
	return rest
}

// startsWithMethod tells most other protocols from HTTP by their first bytes.
func startsWithMethod(line []byte) bool {
	method, _, spaced := bytes.Cut(line, []byte(" "))
	const longest = 20
	return len(method) <= longest && (len(method) > 0 || !spaced) && !bytes.ContainsFunc(method, func(r rune) bool { return r < 'A' || r > 'Z' })
}

// takeLine reports whether a line was understood.
func (c *conversation) takeLine(h *half, line []byte) bool {
	switch h.state {
	case inStart:
		h.state = inHeaders
		if h == &c.requests {
			return h.requestLine(line)
		}
		return h.statusLine(line)
	case inHeaders:
		if len(line) == 0 {
			return c.endHeaders(h)
		}
		return h.header(line)
	case inChunkSize:
		size, _, _ := bytes.Cut(line, []byte(";"))
		n, err := strconv.ParseUint(string(size), 16, 63)
		if h.left, h.state = n, inChunk; n == 0 {
			h.state = inTrailers
		}
		return err == nil
	case inChunkEnd:
		h.state = inChunkSize
		return len(line) == 0
	default:
		if len(line) == 0 {
			c.endMessage(h)
		}
		return true
	}
}

func (h *half) requestLine(line []byte) bool {
	h.head = bytes.HasPrefix(line, []byte("HEAD "))
	h.old = bytes.HasSuffix(line, []byte(" HTTP/1.0"))
	return (h.old || bytes.HasSuffix(line, []byte(" HTTP/1.1"))) && !bytes.HasPrefix(line, []byte("CONNECT "))
}

func (h *half) statusLine(line []byte) bool {
	const prefix = len("HTTP/1.1 ")
	h.old = bytes.HasPrefix(line, []byte("HTTP/1.0 "))
	if len(line) < prefix+3 || (!h.old && !bytes.HasPrefix(line, []byte("HTTP/1.1 "))) {
		return false
	}
	var err error
	h.status, err = strconv.Atoi(string(line[prefix : prefix+3]))
	return err == nil && h.status >= 100 && h.status != 101
}

func (h *half) header(line []byte) bool {
	name, value, ok := bytes.Cut(line, []byte(":"))
	if !ok || bytes.ContainsAny(name, " \t") {
		return false
	}
	value = bytes.TrimSpace(value)
	switch {
	case is(name, "content-length"):
		n, err := strconv.ParseUint(string(value), 10, 63)
		ok = err == nil && !h.sized
		h.left, h.sized = n, true
	case is(name, "transfer-encoding"):
		ok, h.chunked = is(value, "chunked") && !h.chunked, true
	case is(name, "connection"):
		for option := range bytes.SplitSeq(value, []byte(",")) {
			option = bytes.TrimSpace(option)
			h.close, h.keepAlive = h.close || is(option, "close"), h.keepAlive || is(option, "keep-alive")
		}
	case is(name, "authorization"), is(name, "proxy-authorization"):
		// These two log in a connection, not a request.
		scheme, _, _ := bytes.Cut(value, []byte(" "))
		ok = !is(scheme, "ntlm") && !is(scheme, "negotiate")
	}
	return ok && (!h.sized || !h.chunked)
}

func is(word []byte, lower string) bool {
	return len(word) == len(lower) && bytes.EqualFold(word, []byte(lower))
}

func (c *conversation) endHeaders(h *half) bool {
	isRequest := h == &c.requests
	if isRequest {
		c.asked = append(c.asked, ask{head: h.head, last: h.last()})
	}
	switch {
	case !isRequest && h.status < 200:
		*h = half{}
	case !isRequest && (c.asked[0].head || h.status == 204 || h.status == 304):
		c.endMessage(h)
	case h.chunked:
		h.state = inChunkSize
	case h.left > 0:
		h.state = inBody
	case isRequest || h.sized:
		c.endMessage(h)
	default:
		h.state = untilClose
	}
	return len(c.asked) <= maxPipelined
}

func (c *conversation) endMessage(h *half) {
	if h == &c.responses {
		c.opaque = c.asked[0].last || h.last()
		c.asked = append(c.asked[:0], c.asked[1:]...)
	}
	*h = half{}
}
