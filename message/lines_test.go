package message_test

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/message"
)

func readLines(in io.Reader) (all []string, err error) {
	for r := message.NewLineReader(in); err == nil; {
		var batch []message.Message
		batch, err = r.Read()
		for i := range batch {
			all = append(all, messagetest.Canonical(&batch[i]))
		}
	}
	return all, err
}

// FuzzLineReader wants what ParseJSON makes of each line, up to the first bad one, however the input is cut.
func FuzzLineReader(f *testing.F) {
	const line = `{"text":"é"}`
	for _, seed := range []string{"", line, line + "\r\n \n" + line + "\n", line + "\n\n{\n" + line, `{"text":"` + strings.Repeat("a", 5000) + `"}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.HasPrefix(text, "\uFEFF") || strings.HasPrefix(text, "\xFF\xFE") || strings.HasPrefix(text, "\xFE\xFF") {
			text = "\n" + text // marks are added below
		}
		var want []string
		end := io.EOF
		for i, line := range strings.SplitAfter(text, "\n") {
			if strings.TrimSpace(line) == "" {
				continue
			}
			m, err := message.ParseJSON([]byte(line))
			if err != nil {
				end = fmt.Errorf("line %d, %w", i+1, err)
				break
			}
			want = append(want, messagetest.Canonical(&m))
		}
		for _, in := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader("\uFEFF" + text))} {
			if got, err := readLines(in); !slices.Equal(got, want) || err.Error() != end.Error() {
				t.Fatalf("got %q, %v; want %q, %v", got, err, want, end)
			}
		}
	})
}

func TestAWholeLineDoesNotWaitForTheNext(t *testing.T) {
	for _, more := range []string{`{"te`, "\n", "\n\n  "} {
		synctest.Test(t, func(t *testing.T) { // which fails if all wait
			in, out := io.Pipe()
			defer out.Close()
			go func() { _, _ = io.WriteString(out, `{"text":"a"}`+"\n"+more) }()
			if batch, err := message.NewLineReader(in).Read(); len(batch) != 1 || err != nil {
				t.Errorf("got %d messages, %v", len(batch), err)
			}
		})
	}
}

func TestLinesThatHaveComeAreOneBatchUpToABound(t *testing.T) {
	r := message.NewLineReader(strings.NewReader(strings.Repeat("{}\n", 5000)))
	if batch, err := r.Read(); len(batch) != 1000 || err != nil {
		t.Errorf("got %d messages, %v", len(batch), err)
	}
}
