package wire

import (
	"bytes"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/message"
)

func throughStream(t *testing.T, frame []byte) []byte {
	t.Helper()
	var stream bytes.Buffer
	if err := Write(&stream, frame); err != nil {
		t.Fatal(err)
	}
	frame, err := NewReader(&stream).Next()
	if err != nil {
		t.Fatal(err)
	}
	return frame
}

func TestRoundTrip(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	text := func() string { return strings.Repeat("x", r.IntN(1<<r.IntN(17))) }
	data := func() []byte { return [][]byte{nil, {}, []byte(text())}[r.IntN(3)] }
	for range 300 {
		want := Call{r.Uint64(), Security, text(), []Item{{}, {data(), data(), &Connection{User: text(), Identity: text()}, r.Int64(), text()}}}
		frame := want.Items[1].Append(want.Items[0].Append(BeginCall(nil, want.ID, want.Kind, want.Route)))
		var call Call
		if err := call.Parse(throughStream(t, frame)); err != nil || !reflect.DeepEqual(call, want) {
			t.Fatalf("the call differs: %v", err)
		}
		result := Result{Stop, data(), data(), r.IntN(2) == 0, r.IntN(2) == 0, text(), text(), text(), -r.Int64(), r.Int64(), r.Uint64N(3), r.Uint64()}
		var answer Answer
		if err := answer.Parse(throughStream(t, result.Append(BeginAnswer(nil, 7))), 7, 1); err != nil || !reflect.DeepEqual(answer.Results[0], result) {
			t.Fatalf("the answer differs: %v", err)
		}
	}
}

type largestRead struct{ size int }

func (l *largestRead) Read(b []byte) (int, error) {
	l.size = max(l.size, cap(b))
	return 0, io.EOF
}

func TestAnAnnouncedLengthTakesNoMemory(t *testing.T) {
	var rest largestRead
	if _, err := NewReader(io.MultiReader(strings.NewReader("\x3f\xff\xff\xff"), &rest)).Next(); err == nil || rest.size > 1<<20 {
		t.Errorf("a buffer of %d bytes, error %v", rest.size, err)
	}
}

func TestCheckMessage(t *testing.T) {
	priority := message.Field{Name: message.Priority, Value: message.LongValue(1)}
	property := func(v message.Value) message.Message {
		return message.Message{Properties: message.Fields{{Name: "p", Value: v}}}
	}
	for want, m := range map[string]message.Message{
		"twice":                {Headers: message.Fields{priority, priority}},
		"not a header":         {Headers: message.Fields{{Name: "mine", Value: priority.Value}}},
		"no type":              property(message.ListValue(message.Value{})),
		"out of range for int": property(message.Signed(message.Int, 1<<31)),
		"an array of int":      property(message.ArrayValue(message.Int, message.LongValue(1))),
		"kind none":            {Body: message.Body{Data: []byte("x")}},
		"kind map":             {Body: message.Body{Kind: message.MapBody, Value: message.ListValue()}},
	} {
		if err := CheckMessage(&m); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add((&Result{Action: Pass, Data: []byte("x"), Text: "why"}).Append(BeginAnswer(nil, 1))[prefix:])
	f.Add((&Item{Data: []byte("x"), Connection: &Connection{User: "u"}}).Append(BeginCall(nil, 1, Security, "r"))[prefix:])
	f.Fuzz(func(t *testing.T, frame []byte) {
		_ = new(Call).Parse(frame)
		var first, second Answer
		if first.Parse(frame, 1, 1) != nil {
			return
		}
		if err := second.Parse(first.Results[0].Append(BeginAnswer(nil, 1))[prefix:], 1, 1); err != nil || !reflect.DeepEqual(first, second) {
			t.Errorf("%+v became %+v: %v", first, second, err)
		}
	})
}

func TestALargeBufferServesAgainUntilACollection(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var b Buffer
	large := b.Keep(make([]byte, 5<<20))
	if again := b.Take(); len(again) != 0 || cap(again) != cap(large) {
		t.Errorf("it came back with %d of %d bytes", len(again), cap(again))
	}
	runtime.GC()
	if kept := cap(b.Take()); kept != 0 {
		t.Errorf("%d bytes are still kept", kept)
	}
}

func TestSmallMessagesKeepNoLargeBuffer(t *testing.T) {
	var b Buffer
	large := b.Keep(make([]byte, 5<<20))
	b.Keep(append(b.Take(), "small"...))
	if kept := cap(b.Take()); kept != 0 {
		t.Errorf("%d bytes are still kept", kept)
	}
	runtime.KeepAlive(large)
}
