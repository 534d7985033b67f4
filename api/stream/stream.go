// Package stream carries a command's input, output and result between its caller
// and the node that runs it. The nodes between them only copy bytes, so the pace
// and the pings cover the whole way. It imports nothing else of Incumbent's.
//
//	caller                         node
//	start                 ───────▶ nothing runs before this
//	stdin, resize, end    ───────▶
//	                      ◀─────── stdout, stderr
//	                      ◀─────── the result, and then the caller hangs up
//
// The end of the input and the result are frames of their own, so a connection that is cut passes for neither.
package stream

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
)

// Size is a terminal's, in characters.
type Size struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// Stdio is what a command reads and writes. With a terminal, all output goes to Stdout.
type Stdio struct {
	// Stdin returns io.EOF only at the true end of the input.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Resized has the terminal's new sizes. It may be nil.
	Resized <-chan Size
}

// Call starts the command at the other end, and returns its result once all of its output is written.
// It closes the carrier. When ctx ends it returns at once, though a read or a write of stdio may be under way.
func Call(ctx context.Context, carrier io.ReadWriteCloser, stdio Stdio) ([]byte, error) {
	c := open(ctx, carrier)
	defer c.end(nil)
	if err := c.send(kindStart, nil); err != nil {
		return nil, err
	}
	go c.sendInput(stdio.Stdin)
	go c.sendSizes(stdio.Resized)
	var result []byte
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = c.receiveOutput(stdio)
		ended <- err
	}()
	select {
	case err := <-ended:
		return result, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// sendInput hangs up if the input fails, since the command must not take a part of it for the whole.
func (c *conn) sendInput(from io.Reader) {
	if _, err := io.Copy(writer{c, kindStdin}, from); err != nil {
		c.end(fmt.Errorf("cannot read the command's input: %w", err))
		return
	}
	_ = c.send(kindStdinEnd, nil) // receiveOutput fails too.
}

func (c *conn) sendSizes(sizes <-chan Size) {
	for {
		select {
		case size, more := <-sizes:
			if !more {
				return
			}
			_ = c.send(kindResize, binary.BigEndian.AppendUint32(nil, uint32(size.Rows)<<16|uint32(size.Columns)))
		case <-c.life.Done():
			return
		}
	}
}

func (c *conn) receiveOutput(stdio Stdio) ([]byte, error) {
	for {
		f, err := c.receive()
		switch {
		case err != nil:
			return nil, err
		case f.kind == kindResult:
			return f.payload, nil
		case f.kind == kindStdout:
			_, err = stdio.Stdout.Write(f.payload)
		case f.kind == kindStderr:
			_, err = stdio.Stderr.Write(f.payload)
		default:
			return nil, errFrame
		}
		if err != nil {
			return nil, fmt.Errorf("cannot write the command's output: %w", err)
		}
	}
}

// Serve is the other end of a [Call]. It calls run at most once, with a context that ends
// when the caller has gone, and sends what that returns. It closes the carrier.
func Serve(ctx context.Context, carrier io.ReadWriteCloser, run func(context.Context, Stdio) (result []byte)) {
	c := open(ctx, carrier)
	defer c.end(nil)
	if f, err := c.receive(); err != nil || f.kind != kindStart {
		return
	}
	stdin, input := io.Pipe()
	resized := make(chan Size, 1)
	go func() {
		c.end(c.receiveInput(input, resized))
		input.CloseWithError(ErrCut)
	}()
	result := run(c.life, Stdio{Stdin: stdin, Stdout: writer{c, kindStdout}, Stderr: writer{c, kindStderr}, Resized: resized})
	_ = stdin.Close() // This cannot fail.
	if c.send(kindResult, result[:min(len(result), maxPayload)]) == nil {
		<-c.life.Done() // Hanging up first could lose what is still on its way.
	}
}

func (c *conn) receiveInput(input *io.PipeWriter, resized chan Size) error {
	for {
		f, err := c.receive()
		switch {
		case err != nil:
			return err
		case f.kind == kindStdin:
			_, _ = input.Write(f.payload) // It fails only once the command is over.
		case f.kind == kindStdinEnd:
			_ = input.Close()
		case f.kind == kindResize && len(f.payload) == 4:
			select {
			case <-resized: // Only the latest counts.
			default:
			}
			resized <- Size{Rows: binary.BigEndian.Uint16(f.payload), Columns: binary.BigEndian.Uint16(f.payload[2:])}
		default:
			return errFrame
		}
	}
}
