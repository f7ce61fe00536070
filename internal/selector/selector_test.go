package selector_test

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/internal/messagetest"
	"github.com/crossmq/crossmq/internal/selector"
)

var order = messagetest.Parse(`{"headers": {"JMSType": "car", "JMSCorrelationID": {"bytes": "0a0b"}, "JMSDeliveryMode": 1},
	"properties": {"region": "north", "line": {"int": 4}, "price": 2.5, "rush": true, "note": null, "code": "7",
	"ratio": {"float": 0.1}, "x-id": "it's 5%", "most": {"int": 2147483647}}}`)

// truthOf tells false from unknown by the negation.
func truthOf(t *testing.T, text string) string {
	t.Helper()
	plain, err := selector.Compile(text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	negated, _ := selector.Compile("NOT (" + text + ")")
	return map[[2]bool]string{{true, false}: "true", {false, true}: "false", {false, false}: "unknown"}[[2]bool{plain.Match(&order), negated.Match(&order)}]
}

func TestEvaluation(t *testing.T) {
	for want, texts := range map[string][]string{
		"true": {
			"region = 'north' AND line > 2", "line = 4.0", "price * 2 = 5", "line / 3 = 1", "-line + 2 * 3 = 2", "rush", "rush = true",
			"note IS NULL and absent is null", "region IS NOT NULL", "line BETWEEN 4 AND 5", "line NOT BETWEEN 5 AND absent",
			"region IN ('south', 'north')", "region NOT IN ('south')", "region LIKE 'n_r%'", "region LIKE 'nor%'", "region NOT LIKE 'n'",
			`"x-id" LIKE 'it''s _!%' ESCAPE '!'`, "absent = 1 OR rush", "ratio = 0.1f", "ratio <> 0.1", "line = 0x4 AND 010 = 8 AND 4L = 4e0",
			"JMSType = 'car' AND JMSPriority = 4 AND JMSDeliveryMode = 'NON_PERSISTENT'", "JMSCorrelationID = 'ID:0a0b'",
			"most + line < 0", "most + 4 < 0", "most + 4L > 0", "line NOT IN ('4')", "line NOT LIKE '4'", "-9223372036854775808 < 0", "(line > 1) = rush", "price / 0 > 1e300",
		},
		"false": {
			"region = 'North'", "code = 7", "code <> 7", "region > code", "absent = 1 AND line = 5", "line LIKE '4'", "region LIKE 'n.rth'",
			"region", "code + 1 = 8", "region LIKE 'nort!h' ESCAPE '!'",
		},
		"unknown": {
			"absent = 1", "note <> 1", "absent", "absent = 1 AND rush", "absent = 1 OR line = 5", "absent + 1 > 0",
			"absent IN ('a')", "absent NOT LIKE 'a'", "line / 0 = 1", "Line = 4",
		},
	} {
		for _, text := range texts {
			if got := truthOf(t, text); got != want {
				t.Errorf("%s is %s, want %s", text, got, want)
			}
		}
	}
}

func TestPortable(t *testing.T) {
	for want, texts := range map[bool][]string{
		true: {"", "a = 'x' AND (b > -2.5 OR c)", "a IS NOT NULL", "a NOT BETWEEN 1 AND 2L", "a IN ('x')", "a NOT LIKE 'x!%' ESCAPE '!'"},
		false: {
			"a <> 1", "1 = a", "a = b", "NOT a", "a + 1 = 2", "a NOT IN ('x')", "a BETWEEN b AND 2", "a = 1f", "a = 0x4L", "a = -0.0",
			"JMSPriority = 4", "AMQSize > 1", "xpath = 'a'", "größe = 1", `"a" = 1`, "a\u00a0= 1",
		},
	} {
		for _, text := range texts {
			s, err := selector.Compile(text)
			if err != nil {
				t.Fatalf("%s: %v", text, err)
			}
			if _, got := s.Portable(); got != want {
				t.Errorf("%s: portable is %v", text, got)
			}
		}
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	s, _ := selector.Compile("region = 'north' AND line * 2 > 2 AND JMSPriority < 10")
	if n := testing.AllocsPerRun(100, func() { s.Match(&order) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestErrorsNameTheColumn(t *testing.T) {
	for text, want := range map[string]string{
		"größe == 1": "column 8", "a != 1": "column 3", "a = 'x": "column 5: the quote", "a AND": "column 6", "(a": "column 3: expected )",
		"a > 'x'": "column 5: expected a number", "1 + 2": "column 1: expected a condition", "a IN (1)": "column 7", "a b": "column 3",
		"a LIKE 'x!' ESCAPE '!'": "column 8", "a LIKE 'x' ESCAPE ''": "column 19", "a = 99999999999999999999": "column 5", "a = NULL": "column 5",
		"1 = 'a'": "column 1", "a NOT 1": "column 7", strings.Repeat("(", 5000): "nest deeper", strings.Repeat("a", 1<<17): "longer",
	} {
		if _, err := selector.Compile(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.30s: got %v, want %q", text, err, want)
		}
	}
}

func TestRandomTextCompilesOrIsRefused(t *testing.T) {
	words := strings.Fields("line region rush absent 1 2.5 'a' '%' ( ) , = <> < + - / NOT AND OR IS NULL IN LIKE BETWEEN ESCAPE TRUE")
	r := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		var text string
		for range 1 + r.IntN(6) {
			text += words[r.IntN(len(words))] + " "
		}
		if _, err := selector.Compile(text); err == nil && truthOf(t, text) == "" {
			t.Fatalf("%s is both true and false", text)
		}
	}
}

func FuzzCompile(f *testing.F) {
	f.Add("line NOT BETWEEN -1 AND 2e3 OR region LIKE 'a!%' ESCAPE '!' AND code IN ('7')")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := selector.Compile(text)
		if err != nil {
			return
		}
		if negated, err := selector.Compile("NOT (" + text + ")"); err == nil && s.Match(&order) && negated.Match(&order) {
			t.Fatal("both true and false")
		}
	})
}

func BenchmarkThreeTerms(b *testing.B) {
	s, _ := selector.Compile("region = 'north' AND line > 2 AND price < 10")
	b.ReportAllocs()
	for b.Loop() {
		if !s.Match(&order) {
			b.Fatal("no match")
		}
	}
}
