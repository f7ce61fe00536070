package kafka

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/crossmq/crossmq/internal/clock"
	"github.com/crossmq/crossmq/internal/grow"
)

const (
	frameHeader   = 8        // a response's size and correlation id
	maxAnswer     = 16 << 20 // any response but a fetch's
	maxFetched    = 1 << 30
	trustedLength = 4 << 20 // past this, a buffer grows only as its bytes arrive
	maxThrottle   = 5 * time.Minute
)

// link is a connection to one broker, which answers its requests in order. It dials when it is first used, and again after
// a failure. It serves one goroutine.
//
// Kafka has no ping, so a dead connection looks like a slow broker. One that is silent for idle_timeout is dropped.
// A kind of request that was slow the last time gets longer, up to timeout, if the broker has just shown that it is there.
type link struct {
	*endpoint
	address, clientID string

	conn        net.Conn
	reader      *bufio.Reader
	offered     map[protocol.ApiKey]versionRange // by the broker
	versions    map[protocol.ApiKey]int16        // see agree
	correlation int32                            // of the last request
	owed        int32                            // responses
	renewAt     time.Time                        // when the SASL session nears its end; zero if it has none
	// maxRequest is the size of request past which the broker hangs up: 0 until it was asked for, -1 if it does not tell.
	maxRequest int

	asked, heard time.Time
	mutedUntil   time.Time     // the broker throttles us, and reads no request before this (KIP-219)
	silence      time.Duration // how long the broker may be silent over the request in flight
	// kind is the API key of the request in flight. slow has the time to allow each kind, going by its last answer.
	kind uint16
	slow map[uint16]time.Duration
}

var errSilent = errors.New("it does not answer")

// call sends a request and returns its response, for which the broker may take wait longer than usual.
func call[R any](ctx context.Context, l *link, request protocol.Message, wait time.Duration) (response *R, err error) {
	if err := l.connect(ctx); err != nil {
		return nil, err
	}
	return exchange[R](ctx, l, request, wait)
}

// callRaw is call for a response that the caller parses. See read.
func (l *link) callRaw(ctx context.Context, request protocol.Message, limit int, wait time.Duration) ([]byte, error) {
	if err := l.connect(ctx); err != nil {
		return nil, err
	}
	if err := l.ask(ctx, request); err != nil {
		return nil, err
	}
	return l.read(ctx, limit, wait)
}

// await is call for a request that the broker may hold for minutes, and that can be repeated. It is repeated, on a
// new connection, since nothing else would show that the old one is dead.
func await[R any](ctx context.Context, l *link, request protocol.Message) (*R, error) {
	for began := time.Now(); ; {
		if err := l.connect(ctx); err != nil {
			return nil, err
		}
		clear(l.slow)
		// The extra wait outlasts the 3 s for which brokers hold the first join of a group.
		response, err := exchange[R](ctx, l, request, l.IdleTimeout/2)
		if !errors.Is(err, errSilent) || time.Since(began) > maxJoinWait {
			return response, err
		}
	}
}

// exchange is call on a link that is connected.
func exchange[R any](ctx context.Context, l *link, request protocol.Message, wait time.Duration) (response *R, err error) {
	if err := l.ask(ctx, request); err != nil {
		return nil, err
	}
	return answer[R](ctx, l, request.ApiKey(), wait)
}

func answer[R any](ctx context.Context, l *link, key protocol.ApiKey, wait time.Duration) (response *R, err error) {
	body, err := l.read(ctx, maxAnswer, wait)
	if err != nil {
		return nil, err
	}
	response = new(R)
	if err := decodeResponse(body, l.versions[key], response); err != nil {
		return nil, l.fail(fmt.Errorf("its %v response: %w", key, err))
	}
	if millis, leads := leadingThrottle(response); leads {
		l.throttled(millis)
	}
	return response, nil
}

// usable goes by when the last request was sent: its answer may have lain unread while another broker was waited for.
func (l *link) usable() bool {
	outage := l.outage.Load()
	return l.conn != nil && (l.renewAt.IsZero() || time.Now().Before(l.renewAt)) && (outage == nil || l.asked.After(*outage))
}

func (l *link) connect(ctx context.Context) error {
	if l.usable() {
		return nil
	}
	l.close()
	conn, err := l.peer.DialLight(ctx, l.address)
	if err != nil {
		return l.fail(err)
	}
	l.conn, l.reader, l.renewAt = conn, bufio.NewReader(conn), time.Time{}
	l.maxRequest, l.mutedUntil, l.heard = 0, time.Time{}, time.Time{}
	if err := l.negotiate(ctx); err != nil {
		l.close()
		return err
	}
	if l.mechanism != nil {
		if err := l.authenticate(ctx); err != nil {
			l.close()
			return fmt.Errorf("SASL %s at %s: %w", l.mechanism.Name(), l.address, err)
		}
	}
	return nil
}

// hint guesses why a connection's first request failed. In TLS 1.3 that is when a refusal of our certificate arrives.
func (l *link) hint(err error) string {
	switch alert, ok := errors.AsType[*net.OpError](err); {
	case l.peer.TLS == nil:
		return "is this a Kafka listener, and do both sides agree on TLS?"
	case ok && alert.Op == "remote error":
		return "does the broker accept our TLS client certificate?"
	default:
		return "does the broker accept our TLS client certificate, and is this a Kafka listener?"
	}
}

func (l *link) ask(ctx context.Context, request protocol.Message) error {
	if err := l.agree(request.ApiKey(), spokenVersions(request.ApiKey())); err != nil {
		return err
	}
	var frame bytes.Buffer
	if err := protocol.WriteRequest(&frame, l.versions[request.ApiKey()], 0, l.clientID, request); err != nil {
		return l.fail(err)
	}
	return l.write(ctx, frame.Bytes())
}

// write fills in a request's size and correlation id, which are in its first piece, and sends it.
// It first waits out a throttle time.
func (l *link) write(ctx context.Context, pieces ...[]byte) error {
	if l.owed == 0 && l.mutedUntil.After(l.heard) && !clock.Sleep(ctx, time.Until(l.mutedUntil)) {
		return l.fail(ctx.Err())
	}
	frame, size := pieces[0], 0
	for _, piece := range pieces {
		size += len(piece)
	}
	l.correlation++
	binary.BigEndian.PutUint32(frame, uint32(size-4))
	binary.BigEndian.PutUint32(frame[8:], uint32(l.correlation))
	if l.owed++; l.owed == 1 {
		l.expect(binary.BigEndian.Uint16(frame[4:]))
	}
	return l.guard(ctx, l.silence+transferTime(size), func() (err error) {
		if len(pieces) == 1 { // which DialLight makes cheaper
			_, err = l.conn.Write(frame)
		} else {
			_, err = (*net.Buffers)(&pieces).WriteTo(l.conn)
		}
		l.asked = time.Now()
		if l.owed > 1 && (errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)) {
			return nil // the answers that came before are still to be read, and the read after those fails
		}
		return err
	})
}

// expect sets how long the broker may be silent over a kind of request.
func (l *link) expect(kind uint16) {
	now := time.Now()
	l.kind, l.silence = kind, l.IdleTimeout
	if now.Sub(l.heard) < l.IdleTimeout {
		l.silence = max(l.silence, min(l.slow[l.kind], l.Timeout))
	}
	if l.slow == nil {
		l.slow = map[uint16]time.Duration{}
	}
	l.slow[l.kind] = 2 * l.silence // unless an answer comes
	l.silence += max(0, l.mutedUntil.Sub(now))
}

// throttled notes what a response says of the broker's quotas.
func (l *link) throttled(millis int32) {
	if l.versions[protocol.Produce] < produceThenThrottle {
		millis = 0
	}
	l.mutedUntil = l.heard.Add(min(time.Duration(millis)*time.Millisecond, maxThrottle))
	if l.owed > 0 {
		l.expect(l.kind)
	}
}

// read returns the body of the next response, in a buffer of its own.
func (l *link) read(ctx context.Context, limit int, wait time.Duration) ([]byte, error) {
	var frame []byte
	// The time counts from the request, so that the waits for several brokers do not add up.
	due := l.asked.Add(wait)
	if l.heard.After(l.asked) { // the broker took this one up when it had answered the one before
		due = l.heard
	}
	err := l.guard(ctx, max(l.silence+time.Until(due), l.IdleTimeout/10), func() error {
		header, err := l.reader.Peek(frameHeader)
		if err != nil {
			return err
		}
		size := 4 + int64(binary.BigEndian.Uint32(header))
		if size < frameHeader+2 || int32(binary.BigEndian.Uint32(header[4:])) != l.correlation-l.owed+1 {
			return errors.New("its answer is not a response to our request")
		}
		if size > int64(limit) {
			return fmt.Errorf("its response has %d bytes, and the limit is %d", size, limit)
		}
		l.slow[l.kind] = time.Since(due) * 3 / 2
		frame, err = l.readFrame(int(size))
		l.heard, l.owed = time.Now(), l.owed-1
		return err
	})
	if err != nil {
		return nil, err
	}
	return frame[frameHeader:], nil
}

// readFrame goes on for as long as bytes keep coming.
func (l *link) readFrame(size int) (frame []byte, err error) {
	for n := 0; len(frame) < size && err == nil; frame = frame[:len(frame)+n] {
		if len(frame) == cap(frame) {
			frame = grow.Towards(frame, size, trustedLength)
		}
		if l.reader.Buffered() == 0 {
			_ = l.conn.SetDeadline(time.Now().Add(l.silence))
		}
		n, err = l.reader.Read(frame[len(frame):cap(frame)])
	}
	return frame, err
}

// transferTime allows a slow network a second for each MiB.
func transferTime(size int) time.Duration { return time.Duration(size>>20) * time.Second }

// guard runs I/O under a timeout and ctx. Any failure closes the connection.
func (l *link) guard(ctx context.Context, timeout time.Duration, transfer func() error) error {
	conn := l.conn
	_ = conn.SetDeadline(time.Now().Add(timeout))
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := transfer()
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		return l.fail(err)
	}
	return nil
}

func (l *link) fail(err error) error {
	l.close()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = errSilent
		l.outage.Store(new(time.Now().Add(-l.IdleTimeout / 2)))
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it closed the connection")
		if l.mechanism == nil {
			err = errors.New("it closed the connection, as it does if it wants SASL")
		}
	}
	return fmt.Errorf("broker %s: %w", l.address, err)
}

func (l *link) close() {
	if l.conn != nil {
		_ = l.conn.Close()
		l.conn, l.owed = nil, 0
	}
}
