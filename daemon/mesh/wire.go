package mesh

import (
	"math"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	fieldMessages = 12
	// maxReading keeps sums and differences of clock readings from overflowing.
	// It is 73 years.
	maxReading = 1 << 61
)

func putVarint[T ~int | ~int64 | ~uint8 | ~uint32 | ~uint64](b []byte, n protowire.Number, v T) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, n, protowire.VarintType), uint64(v))
}

func putFixed[T ~uint64](b []byte, n protowire.Number, v T) []byte {
	if v == 0 {
		return b
	}
	return protowire.AppendFixed64(protowire.AppendTag(b, n, protowire.Fixed64Type), uint64(v))
}

func putBool(b []byte, n protowire.Number, v bool) []byte {
	return putVarint(b, n, protowire.EncodeBool(v))
}

func putBytes(b []byte, n protowire.Number, v []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, n, protowire.BytesType), v)
}

// fields walks over a protobuf message.
type fields struct {
	rest []byte
	bad  bool
	// The field at hand. It has a value or data, by its wire type.
	number protowire.Number
	value  uint64
	data   []byte
}

func (f *fields) next() bool {
	if f.bad || len(f.rest) == 0 {
		return false
	}
	number, wireType, n := protowire.ConsumeTag(f.rest)
	if n > 0 {
		f.rest, f.number, f.value, f.data = f.rest[n:], number, 0, nil
		switch wireType {
		case protowire.VarintType:
			f.value, n = protowire.ConsumeVarint(f.rest)
		case protowire.Fixed64Type:
			f.value, n = protowire.ConsumeFixed64(f.rest)
		case protowire.BytesType:
			f.data, n = protowire.ConsumeBytes(f.rest)
		default:
			n = protowire.ConsumeFieldValue(number, wireType, f.rest)
		}
	}
	if n < 0 {
		f.bad = true
		return false
	}
	f.rest = f.rest[n:]
	return true
}

// upTo returns the value, and spoils the message if it is out of range.
func (f *fields) upTo(limit uint64) uint64 {
	f.bad = f.bad || f.value > limit
	return f.value
}

func (f *fields) time() lease.Time        { return lease.Time(f.upTo(maxReading)) }
func (f *fields) duration() time.Duration { return time.Duration(f.upTo(maxReading)) }
func (f *fields) ballot() lease.Ballot    { return lease.Ballot(f.upTo(1<<53 - 1)) }

func appendHeader(b []byte, h *paths.Header) []byte {
	b = putFixed(b, 1, h.From.Boot)
	b = putVarint(b, 2, h.Clock)
	b = putVarint(b, 3, h.Seq)
	b = putFixed(b, 4, h.Echo.Boot)
	b = putVarint(b, 5, h.Echo.Clock)
	b = putVarint(b, 6, h.Echo.Age)
	b = putFixed(b, 7, h.Digest)
	b = putVarint(b, 8, h.Interval)
	b = putVarint(b, 9, h.Heard)
	b = putVarint(b, 10, h.Path)
	return putBool(b, 11, h.Able)
}

// decodeFrame fills in all but the sender, which the label names.
func decodeFrame(body []byte, h *paths.Header) (messages []lease.Message, ok bool) {
	f := fields{rest: body}
	for f.next() {
		switch f.number {
		case 1:
			h.From.Boot = lease.BootID(f.value)
		case 2:
			h.Clock = f.time()
		case 3:
			h.Seq = f.value
		case 4:
			h.Echo.Boot = lease.BootID(f.value)
		case 5:
			h.Echo.Clock = f.time()
		case 6:
			h.Echo.Age = f.duration()
		case 7:
			h.Digest = f.value
		case 8:
			h.Interval = f.duration()
		case 9:
			h.Heard = paths.Set(f.upTo(math.MaxUint32))
		case 10:
			h.Path = paths.Path(f.upTo(uint64(paths.Count - 1)))
		case 11:
			h.Able = f.value != 0
		case fieldMessages:
			m, ok := decodeMessage(f.data)
			if !ok {
				return nil, false
			}
			if messages == nil {
				// A frame's messages are much of a size, so this is seldom outgrown.
				messages = make([]lease.Message, 0, 2+len(f.rest)/(2+len(f.data)))
			}
			messages = append(messages, m)
		}
	}
	return messages, !f.bad
}

func appendMessage(b []byte, m *lease.Message) []byte {
	b = putVarint(b, 1, m.Kind)
	b = protowire.AppendString(protowire.AppendTag(b, 2, protowire.BytesType), m.Slot.Policy)
	b = putVarint(b, 3, m.Slot.Index)
	b = putVarint(b, 4, m.Generation)
	b = putFixed(b, 5, m.Holding.Node)
	b = putFixed(b, 6, m.Holding.Boot)
	b = putVarint(b, 7, m.Holding.Token)
	b = putVarint(b, 8, m.Holding.Began)
	b = putVarint(b, 9, m.Ballot)
	b = putVarint(b, 10, m.Raise)
	b = putVarint(b, 11, m.Proven)
	b = putVarint(b, 12, m.Sent)
	b = putFixed(b, 13, m.Asker)
	b = putVarint(b, 14, m.Hold)
	b = putFixed(b, 15, m.Successor)
	b = putBool(b, 16, m.Close)
	b = putBool(b, 17, m.Ready)
	b = putVarint(b, 18, m.Outcome)
	b = putVarint(b, 19, m.Wait)
	if m.Record != nil {
		b = putBytes(b, 20, appendRecord(nil, m.Record))
	}
	b = putFixed(b, 21, m.Era)
	b = putVarint(b, 22, m.Written)
	if m.Payload != "" {
		b = putBytes(b, 23, []byte(m.Payload))
	}
	return b
}

func appendRecord(b []byte, r *lease.Record) []byte {
	b = putVarint(b, 1, r.Period)
	b = putVarint(b, 2, r.Token)
	b = putVarint(b, 3, r.At)
	b = putFixed(b, 4, r.Writer)
	b = putFixed(b, 5, r.InSync[0])
	b = putFixed(b, 6, r.InSync[1])
	b = putFixed(b, 7, r.Volume)
	b = putVarint(b, 8, r.Stamp.Epoch)
	return putVarint(b, 9, r.Stamp.Count)
}

func decodeRecord(body []byte) (*lease.Record, bool) {
	r, f := &lease.Record{}, fields{rest: body}
	for f.next() {
		switch f.number {
		case 1:
			r.Period = f.upTo(lease.MaxGeneration)
		case 2:
			r.Token = f.ballot()
		case 3:
			r.At = f.time()
		case 4:
			r.Writer = lease.NodeID(f.value)
		case 5:
			r.InSync[0] = lease.NodeID(f.value)
		case 6:
			r.InSync[1] = lease.NodeID(f.value)
		case 7:
			r.Volume = f.value
		case 8:
			r.Stamp.Epoch = f.value
		case 9:
			r.Stamp.Count = f.value
		}
	}
	return r, !f.bad
}

func decodeMessage(body []byte) (m lease.Message, ok bool) {
	f := fields{rest: body}
	for f.next() {
		switch f.number {
		case 1:
			m.Kind = lease.Kind(f.upTo(math.MaxUint8))
		case 2:
			m.Slot.Policy = string(f.data)
		case 3:
			m.Slot.Index = int(f.upTo(lease.MaxSlots - 1))
		case 4:
			m.Generation = f.upTo(lease.MaxGeneration)
		case 5:
			m.Holding.Node = lease.NodeID(f.value)
		case 6:
			m.Holding.Boot = lease.BootID(f.value)
		case 7:
			m.Holding.Token = f.ballot()
		case 8:
			m.Holding.Began = f.time()
		case 9:
			m.Ballot = f.ballot()
		case 10:
			m.Raise = f.ballot()
		case 11:
			m.Proven = f.ballot()
		case 12:
			m.Sent = f.time()
		case 13:
			m.Asker = lease.BootID(f.value)
		case 14:
			m.Hold = f.duration()
		case 15:
			m.Successor = lease.NodeID(f.value)
		case 16:
			m.Close = f.value != 0
		case 17:
			m.Ready = f.value != 0
		case 18:
			m.Outcome = lease.Outcome(f.upTo(math.MaxUint8))
		case 19:
			m.Wait = f.duration()
		case 20:
			if m.Record, ok = decodeRecord(f.data); !ok {
				return m, false
			}
		case 21:
			m.Era = f.value
		case 22:
			m.Written = f.upTo(lease.MaxGeneration)
		case 23:
			m.Payload = string(f.data)
		}
	}
	return m, !f.bad && m.Kind != 0
}

func appendPiece(b []byte, p *piece) []byte {
	b = putFixed(b, 1, p.call)
	b = putVarint(b, 2, p.step)
	b = putVarint(b, 3, p.size)
	b = putVarint(b, 4, p.index)
	b = putFixed(b, 5, p.wanted)
	b = putFixed(b, 6, p.via)
	b = putFixed(b, 7, p.heardVia)
	b = putBool(b, 8, p.failed)
	return putBytes(b, 9, p.data)
}

// decodePiece returns a piece whose data points into body.
func decodePiece(body []byte) (p piece, ok bool) {
	f := fields{rest: body}
	for f.next() {
		switch f.number {
		case 1:
			p.call = f.value
		case 2:
			p.step = step(f.upTo(math.MaxUint8))
		case 3:
			p.size = int(f.upTo(MaxAnswer))
		case 4:
			p.index = int(f.upTo(MaxAnswer / chunkSize))
		case 5:
			p.wanted = f.value
		case 6:
			p.via = lease.NodeID(f.value)
		case 7:
			p.heardVia = lease.NodeID(f.value)
		case 8:
			p.failed = f.value != 0
		case 9:
			p.data = f.data
		}
	}
	return p, !f.bad
}
