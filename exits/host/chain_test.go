package host_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"weak"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

func TestVerdicts(t *testing.T) {
	t.Parallel()
	chain := host.Messages(newExit(t, "obedient", "A").Exit)
	batch := apply(t, chain, texts("edit", "drop", "reject", "error", "elsewhere", "invalid", "in place", "null", "retry", "edit"))
	checkOutcomes(t, batch, "pass A", "drop", "reject 70000", "reject 268", "pass A", "reject 268", "pass", "pass A", "again", "undecided")
	checkError(t, batch[2].Fault, "exit obedient: wrapped: no good")
	checkError(t, batch[5].Fault, `"JMSPriority" is not a header field that can hold this string`)
	if batch[4].Address != "OTHER" || string(batch[6].Message.Body.Data) != "IN place" || batch[7].Message.Body.Data != nil {
		t.Errorf("address %q, bodies %q and %q", batch[4].Address, batch[6].Message.Body.Data, batch[7].Message.Body.Data)
	}
	checkOutcomes(t, apply(t, chain, texts("edit", "stop", "edit")), "pass A", "stop", "undecided")
}

func TestEditsKeepWhatAnExitDoesNotSee(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 2))
	batch := make([]bridge.Passage, 2000)
	for i := range batch {
		m := messagetest.Random(r)
		m.Address, m.Partition, m.Position, m.Terms, m.Original.Format = "Q", 3, message.Position{Stream: "s", Seq: 7}, "terms", "amqp"
		if i%2 == 0 || m.Body.Kind == message.BytesBody {
			m.Body = message.Text("keep")
		}
		batch[i].Message = &m
	}
	for i, p := range apply(t, host.Messages(newExit(t, "obedient", "A").Exit), slices.Clone(batch)) {
		got, want := p.Message, batch[i].Message.Edit()
		want.Properties = want.Properties.With("seen", message.StringValue("A"))
		switch {
		case p.Verdict != bridge.Pass:
			t.Fatal(p.Fault)
		case string(want.Body.Data) == "keep":
			if got != batch[i].Message {
				t.Fatalf("an unchanged message was replaced: %s", got.AppendJSON(nil))
			}
		case messagetest.Canonical(got) != messagetest.Canonical(&want) || got.Original.Format != "" ||
			got.Address != "Q" || got.Partition != 3 || got.Position != want.Position || got.Terms != "terms":
			t.Fatalf("\ngot  %+v\nwant %+v", *got, want)
		}
	}
}

func TestChains(t *testing.T) {
	t.Parallel()
	witness := newExit(t, "obedient", "witness")
	chain := host.Messages(newExit(t, "obedient", "A").Exit, newExit(t, "obedient", "B").Exit, witness.Exit)
	batch := apply(t, chain, texts("edit", "B:reject", "A:skip rest", "B:reject and go on", "A:elsewhere", "B:retry", "A:elsewhere"))
	checkOutcomes(t, batch, "pass AB", "reject 70000", "pass A", "reject 70000", "pass AB", "again", "undecided")
	if batch[4].Address != "OTHER" || batch[6].Address != "" {
		t.Errorf("addresses %q and %q", batch[4].Address, batch[6].Address)
	}
	check(t, witness.Close())
	if witness.logged("witnessed") != 3 || witness.logged("witnessed B:reject and go on") != 1 || witness.logged("ended witness") != 1 {
		t.Error(witness.log.String())
	}
	checkError(t, chain.Apply(t.Context(), "r", texts("edit")), "closed")
}

func TestEarlierEditsOutliveTheNextBatch(t *testing.T) {
	t.Parallel()
	chain := host.Messages(newExit(t, "obedient", "A").Exit, newExit(t, "obedient", "B").Exit)
	batch := apply(t, chain, texts("in place", "B:keep", "A:invalid", "A:null"))
	for range 5 {
		others := texts("", "", "", "")
		for _, p := range others {
			*p.Message = messagetest.Parse(`{"properties": {"x": 1}, "bytes": "00000000"}`)
		}
		if got := apply(t, chain, others)[3].Message.Body.Data; string(got) != "\x00\x00\x00\x02" {
			t.Fatalf("got %q", got)
		}
	}
	checkOutcomes(t, batch, "pass B", "pass A", "reject 268", "pass AB")
	if string(batch[0].Message.Body.Data) != "IN place" || batch[3].Message.Body.Data != nil {
		t.Errorf("bodies %q and %q", batch[0].Message.Body.Data, batch[3].Message.Body.Data)
	}
}

func TestAnExitSuppressesItselfForOneRoute(t *testing.T) {
	t.Parallel()
	chain := host.Messages(newExit(t, "obedient", "A").Exit, newExit(t, "obedient", "B").Exit)
	checkOutcomes(t, apply(t, chain, texts("edit", "A:suppress", "edit")), "pass AB", "pass AB", "pass B")
	checkOutcomes(t, apply(t, chain, texts("edit")), "pass B")
	other := texts("edit")
	check(t, chain.Apply(t.Context(), "other", other))
	checkOutcomes(t, other, "pass AB")
}

func TestProcessesShareTheLoadInOrder(t *testing.T) {
	t.Parallel()
	chain := host.Messages(newExit(t, "obedient", "A", func(o *host.Options) { o.Processes = 3 }).Exit)
	var callers sync.WaitGroup
	var pids sync.Map
	for range 4 {
		callers.Go(func() {
			batch := texts(slices.Repeat([]string{"pid"}, 500)...)
			for i := range batch {
				batch[i].Message.Key = []byte(strconv.Itoa(i))
			}
			err := chain.Apply(t.Context(), "r", batch)
			for i, p := range batch {
				if pids.Store(p.Message.Properties.Get("pid").Text(), true); err != nil || string(p.Message.Key) != strconv.Itoa(i) {
					t.Errorf("message %s is in place %d: %v", p.Message.Key, i, err)
				}
			}
		})
	}
	callers.Wait()
	count := 0
	for range pids.Range {
		count++
	}
	if count != 3 {
		t.Errorf("%d processes", count)
	}
	checkOutcomes(t, apply(t, chain, texts("edit", "crash", "retry", "edit", "edit", "edit")),
		"pass A", "reject 268", "again", "undecided", "undecided", "undecided")
}

func TestA100MiBMessagePasses(t *testing.T) {
	t.Parallel()
	data := bytes.Repeat([]byte("0123456789abcdef"), 100<<20/16)
	batch := texts("edit", "", "edit")
	batch[1].Message.Body = message.Binary(data)
	checkOutcomes(t, apply(t, host.Messages(newExit(t, "obedient", "A", timeout(time.Minute)).Exit), batch), "pass A", "pass A", "pass A")
	if data[len(data)-1]++; !bytes.Equal(batch[1].Message.Body.Data, data) {
		t.Error("the body differs")
	}
}

func TestALargeMessageIsNotKept(t *testing.T) {
	t.Parallel()
	batch := texts("")
	batch[0].Message.Body = message.Binary(make([]byte, 8<<20))
	body := weak.Make(&apply(t, host.Messages(newExit(t, "obedient", "A").Exit), batch)[0].Message.Body.Data[0])
	eventually(t, "the body's release", func() bool {
		runtime.GC()
		return body.Value() == nil
	})
}

func TestEveryBodySurvivesSendAndReceive(t *testing.T) {
	t.Parallel()
	a, b := newExit(t, "obedient", "A").Exit, newExit(t, "obedient", "B").Exit
	r := rand.New(rand.NewPCG(3, 4))
	sent := make([]bridge.Passage, 1000)
	for i := range sent {
		m := messagetest.Random(r)
		sent[i].Message = &m
	}
	// Twice over, as through a bridge that relays what another has sealed.
	onWire := apply(t, host.SendBodies(b), apply(t, host.SendBodies(a, b), slices.Clone(sent)))
	for _, p := range onWire {
		if body := p.Message.Body; body.Kind != message.BytesBody || body.CCSID != 0 || !bytes.HasPrefix(body.Data, []byte("BBA")) {
			t.Fatalf("sent %s", p.Message.AppendJSON(nil))
		}
	}
	for i, p := range apply(t, host.ReceiveBodies(b, a), apply(t, host.ReceiveBodies(b), onWire)) {
		if got, want := messagetest.Canonical(p.Message), messagetest.Canonical(sent[i].Message); got != want {
			t.Fatalf("%v\ngot  %s\nwant %s", p.Fault, got, want)
		}
	}
}

func TestBodyLabels(t *testing.T) {
	t.Parallel()
	exit := newExit(t, "obedient", "A").Exit
	for before, after := range map[string]string{
		`{"bytes":"01"}`:                      `{"bytes":"4101"}`,
		`{"text":{"bytes":"c1"},"ccsid":500}`: `{"properties":{"JMS_CMQ_Body":"text;ccsid=500"},"bytes":"41c1"}`,
		`{}`:                                  `{"properties":{"JMS_CMQ_Body":"none"},"bytes":"41"}`,
	} {
		m, want := messagetest.Parse(before), messagetest.Parse(after)
		if got := apply(t, host.SendBodies(exit), []bridge.Passage{{Message: &m}})[0].Message; messagetest.Canonical(got) != messagetest.Canonical(&want) {
			t.Errorf("%s became %s", before, got.AppendJSON(nil))
		}
	}
	for _, label := range []string{"", "prose", "text;ccsid=x", "text;bold", "text;null", "none", "map", "map;value"} {
		batch := texts("Abody")
		batch[0].Message.Properties = message.Fields{{Name: host.BodyProperty, Value: message.StringValue(label)}}
		checkOutcomes(t, apply(t, host.ReceiveBodies(exit), batch), "reject 2110")
	}
	checkOutcomes(t, apply(t, host.ReceiveBodies(exit), []bridge.Passage{{Message: new(message.Message)}}), "reject 268")
	checkOutcomes(t, apply(t, host.SendBodies(exit), texts("drop")), "stop")

	batch := texts("untouched")
	if m := batch[0].Message; apply(t, host.SendBodies(newExit(t, "obedient", "").Exit), batch)[0].Message != m {
		t.Error("an unchanged message was replaced")
	}
}

func TestTransmissions(t *testing.T) {
	t.Parallel()
	a, b := newExit(t, "obedient", "A").Exit, newExit(t, "obedient", "B").Exit
	sent, err := host.SendBytes(a, b)(t.Context(), []byte("x"))
	check(t, err)
	received, err := host.ReceiveBytes(b, a)(t.Context(), sent)
	if string(sent) != "BAx" || string(received) != "x" || err != nil {
		t.Errorf("sent %q, received %q, %v", sent, received, err)
	}
	_, err = host.ReceiveBytes(a, b)(t.Context(), sent)
	checkError(t, err, "not mine")
	_, err = host.SendBytes(a)(t.Context(), []byte("crash"))
	checkError(t, err, "the process ended")
}

func TestSecurity(t *testing.T) {
	t.Parallel()
	admit := host.Security(newExit(t, "obedient", "A").Exit, newExit(t, "obedient", "B").Exit)
	c := host.Connection{Protocol: "mqtt", RemoteAddress: "here", User: "u", Password: "secret", ClientID: "c", CertificateSubject: "CN=x"}
	if identity, err := admit(t.Context(), c); identity != "A[mqtt here u c CN=x]B[mqtt here u c CN=x]" || err != nil {
		t.Errorf("got %q, %v", identity, err)
	}
	_, err := admit(t.Context(), host.Connection{})
	checkError(t, err, "wrong password")
	for user, want := range map[string]string{"crash": "the process ended", "drop": "dropped", "retry": "later"} {
		_, err = admit(t.Context(), host.Connection{User: user, Password: "secret"})
		checkError(t, err, want)
	}
	missing := newExit(t, "", "", timeout(300*time.Millisecond), func(o *host.Options) { o.Command = []string{"./missing"} })
	_, err = host.Security(missing.Exit)(t.Context(), c)
	checkError(t, err, "while it was down")
}

func TestRetry(t *testing.T) {
	t.Parallel()
	decide, m := host.Retry(newExit(t, "obedient", "BB").Exit, newExit(t, "obedient", "A").Exit), texts("abc")[0].Message
	if again, after, err := decide(t.Context(), "r", m, 2, "full"); !again || after != 12*time.Second || err != nil {
		t.Errorf("got %v, %v, %v", again, after, err)
	}
	if again, _, err := decide(t.Context(), "r", m, 3, "full"); again || err != nil {
		t.Errorf("got %v, %v", again, err)
	}
	_, _, err := decide(t.Context(), "r", m, 1, "crash")
	checkError(t, err, "the process ended")
}

func TestTry(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	in := message.NewLineReader(strings.NewReader(`{"text":"elsewhere"}` + "\r\n\n" + `{"text":"keep"}` + "\n" + `{"text":"reject"}` + "\n{"))
	checkError(t, host.Try(t.Context(), newExit(t, "obedient", "A").Exit, "message", in.Read, &out), "line 5")
	const want = `before: {"text":"elsewhere"}
after:  {"properties":{"seen":"A"},"text":"elsewhere"}
to:     "OTHER"
before: {"text":"keep"}
after:  unchanged
before: {"text":"reject"}
after:  rejected with feedback 70000: exit obedient: wrapped: no good
`
	if out.String() != want {
		t.Error(out.String())
	}
	checkError(t, host.Try(t.Context(), newExit(t, "quitter", "").Exit, "send", in.Read, io.Discard), "before it called Serve (exit status 3)")
	checkError(t, host.Try(t.Context(), newExit(t, "quitter", "").Exit, "other", in.Read, io.Discard), "not message, send or receive")
}

func TestTrailShowsEachExitsWork(t *testing.T) {
	t.Parallel()
	batch := texts("edit", "edit")
	batch[0].Trail = new(bridge.Trail)
	checkOutcomes(t, apply(t, host.Messages(newExit(t, "obedient", "A").Exit, newExit(t, "obedient", "B").Exit), batch), "pass AB", "pass AB")
	var seen []string
	for _, step := range *batch[0].Trail {
		seen = append(seen, step.Point+": "+step.Message.Properties.Get("seen").Str())
	}
	if want := []string{"after exit obedient: A", "after exit obedient: AB"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}
