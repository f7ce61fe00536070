package lines_test

import (
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/crossmq/crossmq/codec/lines"
)

func readAll(r io.Reader, longest int) (all []string, err error) {
	s := lines.NewScanner(r, longest)
	for s.Scan() {
		all = append(all, s.Text())
	}
	return all, s.Err()
}

func FuzzLinesHoweverTheInputIsCut(f *testing.F) {
	for _, seed := range []string{"", "a", "\r", "a\r\nb\rc\n\n\r\r\nd", "\n\r\n"} {
		f.Add(seed)
	}
	lineEnd := regexp.MustCompile("\r\n|\r|\n")
	f.Fuzz(func(t *testing.T, text string) {
		want := lineEnd.Split(text, -1)
		if want[len(want)-1] == "" {
			want = want[:len(want)-1]
		}
		text = "\uFEFF" + text
		for _, r := range []io.Reader{strings.NewReader(text), iotest.OneByteReader(strings.NewReader(text))} {
			if got, err := readAll(r, len(text)); err != nil || !slices.Equal(got, want) {
				t.Errorf("%q gives %q, %v", text, got, err)
			}
		}
	})
}

// With a search from the start after each read, this would take hours.
func TestLongLines(t *testing.T) {
	const longest = 4 << 20
	line := strings.Repeat("a", longest)
	got, err := readAll(iotest.OneByteReader(strings.NewReader(line+"\r\n"+line+"b\n")), longest)
	if !slices.Equal(got, []string{line}) || err == nil || err.Error() != "it is longer than 4194304 bytes" {
		t.Errorf("%d lines, %v", len(got), err)
	}
}
