package netx

import (
	"net"
	"testing"
	"time"
)

func TestPacerPausesOnlyForAStream(t *testing.T) {
	for name, c := range map[string]struct {
		first  int
		reads  []int
		pauses int
	}{
		"one at a time":                {1, []int{1}, 0},
		"one at a time after a burst":  {500, []int{1}, 0},
		"a window of 20":               {20, []int{20, 5, 15}, 0},
		"a window of 10 after a burst": {500, []int{10}, sameToTell},
		"a window of 64":               {64, []int{20, 64}, sameToTell},
		"a stream":                     {500, []int{40, 41, 38}, 100},
	} {
		var p pacer
		now, pauses := time.Now(), 0
		p.worthPausing(c.first, true, now)
		for i := range 100 {
			if p.worthPausing(c.reads[i%len(c.reads)], true, now) {
				pauses++
			}
		}
		if pauses != c.pauses {
			t.Errorf("%s: %d pauses, want %d", name, pauses, c.pauses)
		}
	}
}

func TestOnlyAClientThatIsNotWaitingIsPaused(t *testing.T) {
	var p pacer
	now := time.Now()
	for i, step := range []struct {
		packets int
		after   time.Duration
		want    bool
	}{{30, 0, false}, {5, 0, false}, {100, 0, false}, {10, 2 * time.Millisecond, true}, {1, 0, false}, {60, 0, false}, {10, time.Second, false}} {
		if now = now.Add(step.after); p.worthPausing(step.packets, step.packets<<10 < fullRead, now) != step.want {
			t.Errorf("step %d: want %v", i, step.want)
		}
	}
}

// A pause of an hour would hang the test.
func TestOnlyASocketThatWasEmptiedPauses(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(err)
	defer listener.Close()
	conn, err := Peer{}.DialGathering(t.Context(), listener.Addr().String())
	check(err)
	defer conn.Close()
	peer, err := listener.Accept()
	check(err)
	defer peer.Close()
	read := func(sent, room int) {
		_, err := peer.Write(make([]byte, sent))
		check(err)
		_, err = conn.Read(make([]byte, room))
		check(err)
	}
	stream := func(pause time.Duration) {
		conn.(*gathering).pacer = pacer{widest: 500, last: time.Now().Add(time.Hour)}
		for range 10 { // as if from so many TLS records
			Streamed(conn, 1, pause)
		}
	}
	read(100, 10)
	stream(time.Hour)
	read(0, 1000)

	const pause = 20 * time.Millisecond
	stream(pause)
	start := time.Now()
	if read(1, 1000); time.Since(start) < pause {
		t.Error("a reader that had taken everything did not pause")
	}
}
