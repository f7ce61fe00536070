package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/internal/selector"
	"github.com/crossmq/crossmq/message"
)

// viewedPerSecond is how many messages the console's tap follows. More would be unreadable, and costly to decode.
const viewedPerSecond = 5

// sampler is a selector that takes a few of the matching messages each second, and counts the rest.
type sampler struct {
	only                  bridge.Selector // or nil
	second, taken, missed atomic.Int64
}

func (s *sampler) Match(m *message.Message) bool {
	if s.only != nil && !s.only.Match(m) {
		return false
	}
	if now := time.Now().Unix(); s.second.Swap(now) != now {
		s.taken.Store(0)
	}
	if s.taken.Add(1) > viewedPerSecond {
		s.missed.Add(1)
		return false
	}
	return true
}

func (*sampler) Portable() (string, bool) { return "", false }

// shown is a message with its circumstances: a line of a tap, or what the console gets for a dead letter.
type shown struct {
	Time    time.Time       `json:"time"`
	ID      uint64          `json:"id"`
	Point   string          `json:"point,omitempty"`
	Route   string          `json:"route,omitempty"`
	Address string          `json:"address,omitempty"`
	Target  string          `json:"target,omitempty"`
	Missed  int64           `json:"missed,omitempty"`
	Fault   *fault          `json:"fault,omitempty"`
	Message json.RawMessage `json:"message,omitempty"`
	// Text is the message's text, if that is in another character set than UTF-8.
	Text string            `json:"as_text,omitempty"`
	View []inspect.Section `json:"view,omitempty"`
}

type fault struct {
	Reason int64  `json:"reason"`
	Text   string `json:"text"`
}

func faultOf(f *message.Fault) *fault {
	if f == nil {
		return nil
	}
	return &fault{int64(f.Reason), inspect.Harmless(f.Text)}
}

// letterFault reads the cause that a dead letter carries.
func letterFault(m *message.Message) *fault {
	const longest = 2 << 10
	reason, ok := m.Properties.Get(message.ExceptionReason).Int()
	if !ok {
		return faultOf(m.Fault)
	}
	text := m.Properties.Get(message.ExceptionMessage).Text()
	return &fault{reason, inspect.Harmless(text[:min(len(text), longest)])}
}

// writeJSON writes one line that is safe on a terminal.
func writeJSON(out io.Writer, value any) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false) // XML bodies stay readable
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := out.Write(inspect.AppendHarmlessJSON(nil, line.Bytes()))
	return err
}

func writeMessage(out io.Writer, m *message.Message) error {
	_, err := out.Write(append(inspect.AppendHarmlessJSON(nil, m.AppendJSON(nil)), '\n'))
	return err
}

func (o *Operator) stuck(c Command, out io.Writer) error {
	r, err := o.report(c.Subject, false)
	if err != nil {
		return err
	}
	m := o.Bridge.Stuck(c.Subject)
	switch {
	case m == nil:
		return fmt.Errorf("%s stands at no message: its state is %s", c.Subject, r.Routes[0].State)
	case c.View:
		return writeJSON(out, shown{Time: r.Time, View: inspect.Sections(m)})
	case c.JSON:
		return writeMessage(out, m)
	}
	route := r.Routes[0]
	text := fmt.Appendf(nil, "%s: %s for %s\n", route.Name, route.State, r.age(route.Since))
	if route.Cause != "" {
		text = fmt.Appendf(text, "%s\n", route.Cause)
	}
	for _, section := range inspect.Sections(m) {
		if !section.Derived {
			text = section.AppendText(append(text, '\n'))
		}
	}
	_, err = out.Write(text)
	return err
}

// tap writes a line for each sighting until ctx ends. Its first write is empty, and says that the tap is open.
func (o *Operator) tap(ctx context.Context, c Command, out io.Writer) error {
	var only bridge.Selector
	if strings.TrimSpace(c.Selector) != "" {
		compiled, err := selector.Compile(c.Selector)
		if err != nil {
			return fmt.Errorf("selector: %w", err)
		}
		only = compiled
	}
	sample := &sampler{only: only}
	if c.View {
		only = sample
	}
	tap, err := o.Bridge.Tap(c.Subject, only)
	if err != nil {
		return err
	}
	defer tap.Close()
	_, err = out.Write(nil)
	for lines := 0; err == nil && (c.Limit == 0 || lines < c.Limit); lines++ {
		var s bridge.Sighting
		if s, err = tap.Next(ctx); err == nil {
			s.Missed += sample.missed.Swap(0)
			err = writeJSON(out, showSighting(s, c.View))
		}
	}
	if errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

func showSighting(s bridge.Sighting, view bool) shown {
	line := shown{Time: s.Time, ID: s.ID, Point: s.Point, Target: s.Target, Missed: s.Missed, Fault: faultOf(s.Fault)}
	if line.Address = s.Message.Address; view {
		line.View = inspect.Sections(s.Message)
		return line
	}
	line.Message = s.Message.AppendJSON(nil)
	if body := bridge.Readable(s.Message).Body; body.IsUTF8() && !s.Message.Body.IsUTF8() {
		line.Text = string(body.Data)
	}
	return line
}
