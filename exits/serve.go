package exits

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"time"

	"github.com/crossmq/crossmq/exits/internal/wire"
	"github.com/crossmq/crossmq/message"
)

// Serve answers the bridge that started this process, and returns after the end call.
// If no bridge started it, or the bridge goes away, it ends the process.
func Serve(exit Exit) {
	if err := serve(exit); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func serve(exit Exit) error {
	if os.Getenv(wire.CookieKey) != wire.CookieValue {
		return fmt.Errorf("this is an exit, which crossmq starts; to try it: crossmq exit test %s", os.Args[0])
	}
	signal.Ignore(os.Interrupt) // the bridge drains first, and then ends its exits
	go func() {
		// The bridge holds the other end, so that even an exit that hangs ends with it.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	conn, err := accept()
	if err != nil {
		return err
	}
	defer conn.Close()

	// An exit keeps next to nothing, so the collector would run every few thousand messages. This is never touched.
	ballast := make([]byte, 8<<20)
	defer runtime.KeepAlive(ballast)

	stream := wire.Stream(conn)
	s, frames := server{Exit: exit, host: stream}, wire.NewReader(stream)
	for s.call.Kind != wire.End {
		frame, err := frames.Next()
		if err == nil {
			err = s.answer(frame)
		}
		if err != nil {
			return fmt.Errorf("lost the bridge: %w", err)
		}
	}
	return nil
}

func accept() (net.Conn, error) {
	path := filepath.Join(os.Getenv(wire.SocketDir), wire.SocketName)
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	fmt.Printf("\n1|%d|unix|%s|%s\n", wire.Version, path, wire.Protocol)
	return listener.Accept()
}

type server struct {
	Exit
	host io.Writer

	call      wire.Call
	out, data wire.Buffer
	form      []byte
	message   Message
	decoded   message.Message // lends its lists to each message in turn
}

func (s *server) answer(frame []byte) error {
	const progress = 10 * time.Millisecond // answers renew the deadline, so that it bounds a message and not a batch
	if err := s.call.Parse(frame); err != nil {
		return err
	}
	out, begun := wire.BeginAnswer(s.out.Take(), s.call.ID), time.Now()
	for i := range s.call.Items {
		result := wire.Result{Action: wire.Pass}
		if err := s.decide(&s.call.Items[i], &result); err != nil {
			v, ok := errors.AsType[verdict](err)
			if !ok {
				v.action = wire.Reject
			}
			result.Action, result.Feedback, result.Text = v.action, int64(v.feedback), err.Error()
		}
		out = result.Append(out)
		last := result.Last() || i == len(s.call.Items)-1
		if last || len(out) >= wire.FullFrame || time.Since(begun) >= progress {
			if err := wire.Write(s.host, s.out.Keep(out)); err != nil {
				return err
			}
			out, begun = wire.BeginAnswer(out, s.call.ID), time.Now()
		}
		if last {
			break
		}
	}
	clear(s.call.Items)
	s.form, s.message = wire.Reuse(s.form), Message{}
	return nil
}

func (s *server) decide(item *wire.Item, result *wire.Result) (err error) {
	switch s.call.Kind {
	case wire.Start:
		if result.Kinds = s.kinds(); s.Start != nil {
			err = s.Start(string(item.Data))
		}
	case wire.End:
		if s.End != nil {
			err = s.End()
		}
	case wire.Ping:
	case wire.Message:
		err = s.edit(item, result)
	case wire.Send:
		err = s.transform(s.Send, item, result)
	case wire.Receive:
		err = s.transform(s.Receive, item, result)
	case wire.Security:
		result.Identity, err = s.Security(Connection(*item.Connection))
	case wire.Retry:
		err = s.retry(item, result)
	default:
		err = Stop("unknown kind of call")
	}
	return err
}

func (e *Exit) kinds() (kinds uint64) {
	for kind, has := range map[wire.Kind]bool{
		wire.Message: e.Message != nil, wire.Send: e.Send != nil, wire.Receive: e.Receive != nil,
		wire.Security: e.Security != nil, wire.Retry: e.Retry != nil,
	} {
		if has {
			kinds |= kind.Bit()
		}
	}
	return kinds
}

// decode works on copies, so that the item still shows what was there before even an edit in place.
func (s *server) decode(item *wire.Item) (*Message, error) {
	if err := s.decoded.ReuseBinary(bytes.Clone(item.Message)); err != nil {
		return nil, Stop(err.Error())
	}
	m := &s.message
	m.Message, m.Route, m.SendTo, m.Chain, m.SuppressExit = s.decoded, s.call.Route, "", 0, false
	m.Body.Data = s.lend(item.Data)
	return m, nil
}

// lend returns a copy of data that lasts until the next.
func (s *server) lend(data []byte) []byte {
	if len(data) == 0 {
		return data[:0:0]
	}
	return s.data.Keep(append(s.data.Take(), data...))
}

func (s *server) edit(item *wire.Item, result *wire.Result) error {
	m, err := s.decode(item)
	if err != nil {
		return err
	}
	err = s.Message(m)
	result.Address, result.Chain, result.SuppressExit = m.SendTo, uint64(m.Chain), m.SuppressExit
	if err != nil {
		return err
	}
	m.Address, m.Partition = s.decoded.Address, s.decoded.Partition
	if s.form, err = wire.AppendMessage(s.form[:0], &m.Message); err != nil {
		return err
	}
	if !bytes.Equal(s.form, item.Message) {
		result.Message = s.form
	}
	if data := m.Body.Data; !bytes.Equal(data, item.Data) || (data == nil) != (item.Data == nil) {
		result.Data, result.NullData = data, data == nil
	}
	return nil
}

func (s *server) transform(f func([]byte) ([]byte, error), item *wire.Item, result *wire.Result) error {
	data, err := f(s.lend(item.Data))
	if err == nil && !bytes.Equal(data, item.Data) {
		result.Data, result.NullData = data, data == nil
	}
	return err
}

func (s *server) retry(item *wire.Item, result *wire.Result) error {
	m, err := s.decode(item)
	if err != nil {
		return err
	}
	again, after := s.Retry(Failure{&m.Message, m.Route, int(item.Attempt), item.Cause})
	if result.After = int64(after); !again {
		return Drop()
	}
	return nil
}
