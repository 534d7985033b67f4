// Package mesh carries heartbeats, lease messages and calls between members in
// encrypted datagrams, directly or through relays.
//
// It owns the UDP socket, the wire format, replay protection and forwarding.
// Which path a frame takes is decided in package paths, and what a message
// means in package lease. Nothing here may block the daemon's loop.
//
// # Datagrams
//
// All integers are big-endian. The box is a NaCl box under the two nodes' static keys.
//
//	version:1 sender:8 nonce:24 box(sender:8 receiver:8 process:8 number:8 kind:1 relayed:1 body)
//
// The body depends on the kind:
//
//	frame    a protobuf Frame
//	call     a protobuf Piece
//	forward  destination:8 and a whole datagram for it, which the relay cannot decrypt
//
// Unknown protobuf fields are skipped, so fields can be added within a version.
//
//	message Frame {                    message Message {
//	  fixed64 boot = 1;                  uint32 kind = 1;
//	  int64 clock = 2;                   string policy = 2;
//	  uint64 seq = 3;                    uint32 slot = 3;
//	  fixed64 echo_boot = 4;             uint64 generation = 4;
//	  int64 echo_clock = 5;              fixed64 node = 5;
//	  int64 echo_age = 6;                fixed64 boot = 6;
//	  fixed64 digest = 7;                uint64 token = 7;
//	  int64 interval = 8;                int64 began = 8;
//	  uint32 heard = 9;                  uint64 ballot = 9;
//	  uint32 path = 10;                  uint64 raise = 10;
//	  bool able = 11;                    uint64 proven = 11;
//	  repeated Message messages = 12;    int64 sent = 12;
//	}                                    fixed64 asker = 13;
//	message Piece {                      int64 hold = 14;
//	  fixed64 call = 1;                  fixed64 successor = 15;
//	  uint32 step = 2;                   bool close = 16;
//	  uint32 size = 3;                   bool ready = 17;
//	  uint32 index = 4;                  uint32 outcome = 18;
//	  fixed64 wanted = 5;                int64 wait = 19;
//	  fixed64 via = 6;                 }
//	  fixed64 heard_via = 7;
//	  bool failed = 8;
//	  bytes data = 9;
//	}
package mesh

import (
	"time"

	"golang.org/x/crypto/nacl/box"
)

const (
	version = 1

	// MaxDatagram fits the smallest IPv6 MTU, so nothing is ever fragmented.
	MaxDatagram = 1200
	// MaxRequest bounds a call's request.
	MaxRequest = 16 << 10
	// MaxAnswer bounds its answer.
	MaxAnswer = 8 << 20

	clearSize   = 1 + 8 + 24
	labelSize   = 4*8 + 2
	boxOverhead = clearSize + box.Overhead + labelSize
	// maxBody leaves room for the second box of a hop to a relay.
	maxBody = MaxDatagram - 2*boxOverhead - 8
	// maxHeader is the most that a Frame takes without its messages.
	maxHeader = 96
	// chunkSize is the data in one Piece.
	chunkSize = maxBody - 66

	// socketBuffer holds several rounds of a large cluster while the daemon is
	// not scheduled, and datagrams that wait for a dead neighbour's ARP reply.
	socketBuffer = 8 << 20
	// frameQueue is how many opened frames may wait for the loop.
	frameQueue = 4096
	// pieceQueue is how many pieces of calls may wait to be served.
	pieceQueue = 1024
	// maxQueued is how many bytes of messages may wait for one peer between flushes.
	maxQueued = 1 << 20
	// maxStreams is how many replay windows are kept for a member. A process
	// has one for each kind of datagram.
	maxStreams = 12

	// maxCalling and maxServing bound the calls in progress on each side, and
	// maxStored the bytes of answers that wait to be fetched.
	maxCalling = 64
	maxServing = 128
	maxStored  = 4 * MaxAnswer
	// maxRemembered bounds the finished calls that are kept so as not to run twice.
	maxRemembered = 4096
	// maxBurst is the most chunks that a caller asks for at once.
	maxBurst = 64
	// callSilence is how long either side of a call waits to hear from the other.
	callSilence = 10 * time.Second
)

// kind is what a datagram carries.
type kind uint8

const (
	kindFrame   kind = 1
	kindCall    kind = 2
	kindForward kind = 3
)

// cause is why a datagram or message was dropped.
type cause int

const (
	dropTruncated cause = iota
	dropOversized
	dropVersion
	dropStranger
	dropForged
	dropReplayed
	dropMalformed
	dropOtherBoot
	dropCloned
	dropNotRelay
	dropNoRoute
	dropOverflow
	dropUnsent
	causes
)

var causeNames = [causes]string{
	dropTruncated: "truncated",
	dropOversized: "oversized",
	dropVersion:   "unknown_version",
	dropStranger:  "not_a_member",
	dropForged:    "forged",
	dropReplayed:  "replayed",
	dropMalformed: "malformed",
	dropOtherBoot: "other_boot",
	dropCloned:    "cloned",
	dropNotRelay:  "not_a_relay",
	dropNoRoute:   "no_route",
	dropOverflow:  "queue_full",
	dropUnsent:    "send_failed",
}
