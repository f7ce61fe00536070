//go:build lab

package conformance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/selector"
	mapping "github.com/crossmq/crossmq/mapping/amqp"
	"github.com/crossmq/crossmq/message"
)

// selectorCase is a selector and the properties of a message.
type selectorCase struct {
	text       string
	properties map[string]any
}

// verdicts is what we and Artemis make of a case: true, false, unknown or refused.
type verdicts struct {
	ours, theirs string
	portable     bool
}

// judgeSelectors gives both sides the same AMQP bytes, and tells false from unknown by the negation.
func judgeSelectors(t *testing.T, cases []selectorCase) []verdicts {
	names := map[string]string{"true false": "true", "false true": "false", "false false": "unknown", "refused refused": "refused"}
	results := make([]verdicts, len(cases))
	var input strings.Builder
	for i, c := range cases {
		raw, err := (&amqp.Message{ApplicationProperties: c.properties, Value: "body"}).MarshalBinary()
		mustSucceed(t, err)
		negation := "NOT (" + c.text + ")"
		fmt.Fprintf(&input, "%x %x\n%[1]x %[3]x\n", raw, c.text, negation)
		var m message.Message
		new(mapping.Decoder).Decode(&m, raw, 0)
		results[i].ours = "refused"
		if plain, err := selector.Compile(c.text); err == nil {
			negated, err := selector.Compile(negation)
			mustSucceed(t, err)
			results[i].ours = names[fmt.Sprint(plain.Match(&m), negated.Match(&m))]
			_, results[i].portable = plain.Portable()
		}
	}
	answers := strings.Fields(lab.RunInArtemis(t, input.String(), "ArtemisFilter"))
	for i := range results {
		results[i].theirs = names[answers[2*i]+" "+answers[2*i+1]]
	}
	return results
}

// selectorMaker generates cases. Unless it is wild, it leaves out the forms that docs/selectors.md lists as differences.
type selectorMaker struct {
	*rand.Rand
	wild bool
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

var selectorTexts = []string{"", "a", "ab", "aB", "a_b", "a%", "a!b", "it's", "é", "日本", "a\nb", `a\b`, "a.c", "4", "true", "(a]"}

func (g selectorMaker) properties() map[string]any {
	small := func() int { return g.IntN(9) - 3 }
	values := map[string]any{
		"i": oneOf(g.Rand, int32(small()), int32(small()), math.MaxInt32, math.MinInt32, 16777217),
		"l": oneOf(g.Rand, int64(small()), int64(small()), math.MaxInt64, 1<<53+1),
		"d": oneOf(g.Rand, float64(small()), 2.5, 0.1, 1e300), "f": oneOf(g.Rand, float32(small()), 2.5, 0.1, 16777216),
		"b": int8(small()), "h": int16(small()), "t": g.IntN(2) == 0, "u": g.IntN(2) == 0,
		"s": oneOf(g.Rand, selectorTexts...), "r": oneOf(g.Rand, selectorTexts...),
	}
	values["x"] = values[oneOf(g.Rand, "i", "l", "d", "f", "b", "h", "t", "s")]
	for _, name := range strings.Fields("i l d f b h t u s r x") {
		if odds := g.IntN(12); odds == 0 {
			delete(values, name)
		} else if odds == 1 {
			values[name] = nil
		}
	}
	values["n"], values["w"] = int32(small()), oneOf(g.Rand, selectorTexts...) // always there
	return values
}

// pick chooses among the words of usual, and of rare too if the maker is wild.
func (g selectorMaker) pick(usual, rare string) string {
	if g.wild && rare != "" && g.IntN(5) == 0 {
		usual = rare
	}
	return oneOf(g.Rand, strings.Fields(usual)...)
}

func (g selectorMaker) number() string {
	return g.pick("0 1 2 3 4 -1 -3 +2 2.5 0.1 4. .5 1e1 -2E0 3L 0x4 010 2147483647 16777217 9007199254740992 -9223372036854775808",
		"0.1f 4d 0x4L -0.0 04L 010.5 -0x1 00")
}

func (g selectorMaker) text() string {
	return "'" + strings.ReplaceAll(oneOf(g.Rand, selectorTexts...), "'", "''") + "'"
}

func (g selectorMaker) name(usual string) string {
	return g.pick(usual, "i l d f b h t s x absent 1 'a' xpath AMQSize é (x)")
}

func (g selectorMaker) sum(depth int) string {
	switch form := g.IntN(6); {
	case depth == 0 || form < 2:
		return g.name("i l d n 1 2 3 2.5 100000")
	case form == 2:
		return "(" + g.sum(depth-1) + ") / " + g.pick("2.0 0.5 4e0", "2 0 i")
	case form == 3:
		return "(-" + g.name("n i l") + ")"
	default:
		return "(" + g.sum(depth-1) + " " + g.pick("+ - *", "") + " " + g.name("1 2 3 2.5 100000") + ")"
	}
}

func (g selectorMaker) condition(depth int) string {
	not := oneOf(g.Rand, "", "", "NOT ")
	if depth > 0 && g.IntN(4) > 0 {
		left, right := g.condition(depth-1), g.condition(depth-1)
		return oneOf(g.Rand, left+" AND "+right, left+" or "+right, "("+left+" OR "+right+") and "+g.condition(0), not+"("+left+")")
	}
	switch g.IntN(12) {
	case 0:
		return g.name("x b h f i l d") + g.pick("= < <= > >=", "<>") + g.number()
	case 1:
		return g.name("b h f i l d") + " " + g.pick("= <> < <= > >=", "") + " " + g.number()
	case 2:
		return g.name("n 2 2.5") + " " + g.pick("< <= > >=", "= <>") + " " + g.name("i l d f")
	case 3:
		return g.name("x s") + " = " + oneOf(g.Rand, g.text(), g.text(), "TRUE", "false")
	case 4:
		return g.name("s r") + " " + g.pick("= <>", "< >=") + " " + oneOf(g.Rand, g.text(), g.name("w"))
	case 5:
		return g.name("x s i absent") + " IS " + not + "NULL"
	case 6:
		return g.name("x i l d f b h") + " " + not + "BETWEEN " + g.number() + " AND " + oneOf(g.Rand, g.number(), g.name("4"))
	case 7:
		return g.name("s r") + " " + not + "IN (" + g.text() + strings.Repeat(", "+g.text(), g.IntN(3)) + ", " + g.text() + ")"
	case 8, 9:
		pattern := ""
		for range 1 + g.IntN(3) {
			pattern += g.pick(`a a b B % % _ _ !_ !% !! !b . é '' \ ( ]`, "")
		}
		return g.name("x s r") + " " + not + "LIKE '" + pattern + "'" + oneOf(g.Rand, "", " ESCAPE '!'")
	case 10:
		return oneOf(g.Rand, g.name("t u x"), g.name("t u")+" <> TRUE", "TRUE", "FALSE")
	default:
		return g.sum(2) + " " + g.pick("= <> < <= > >=", "") + " " + g.pick("1 2 -3 2.5 7", "")
	}
}

func (g selectorMaker) cases(n int) (cases []selectorCase) {
	for range n {
		cases = append(cases, selectorCase{g.condition(g.IntN(4)), g.properties()})
	}
	return cases
}

func TestSelectorsAgreeWithArtemis(t *testing.T) {
	t.Parallel()
	cases := selectorMaker{Rand: rand.New(rand.NewPCG(7, 1))}.cases(10_000)
	seen := map[string]int{}
	for i, v := range judgeSelectors(t, cases) {
		if seen[v.ours]++; v.ours != v.theirs {
			if seen["different"]++; seen["different"] <= 20 {
				t.Errorf("%q is %s, and %s on Artemis, for %#v", cases[i].text, v.ours, v.theirs, cases[i].properties)
			}
		}
	}
	if t.Log(seen); min(seen["true"], seen["false"], seen["unknown"]) < 500 || seen["refused"] > 0 {
		t.Error("the cases are one-sided")
	}
}

func TestPortableSelectorsChooseTheSameOnArtemis(t *testing.T) {
	t.Parallel()
	cases := selectorMaker{rand.New(rand.NewPCG(7, 2)), true}.cases(20_000)
	seen := map[string]int{}
	for i, v := range judgeSelectors(t, cases) {
		same := (v.ours == "true") == (v.theirs == "true") && v.theirs != "refused"
		kind := fmt.Sprintf("portable %v, same %v", v.portable, same)
		if seen[kind]++; v.portable && !same && seen[kind] <= 20 {
			t.Errorf("%q is %s, and %s on Artemis, for %#v", cases[i].text, v.ours, v.theirs, cases[i].properties)
		}
	}
	if t.Log(seen); seen["portable true, same true"] < 2000 || seen["portable false, same false"] < 500 {
		t.Error("the cases are one-sided")
	}
}

func TestSelectorDifferencesAreAsListed(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/selectors.md")
	mustSucceed(t, err)
	_, table, _ := strings.Cut(string(page), "## Differences from Artemis")
	properties := map[string]any{
		"n": int32(4), "most": int32(math.MaxInt32), "tiny": int8(4), "tenth": float32(0.1), "nan": math.NaN(), "minus0": math.Copysign(0, -1),
		"s": "north", "symbol": amqp.Symbol("north"), "größe": int32(4), "xpath": int32(4),
	}
	var cases []selectorCase
	var listed []verdicts
	for row := range strings.Lines(table) {
		if cells := strings.Split(row, " | "); strings.HasPrefix(row, "| `") {
			cases = append(cases, selectorCase{strings.Trim(cells[0], "| `"), properties})
			listed = append(listed, verdicts{ours: cells[1], theirs: cells[2]})
		}
	}
	if len(cases) == 0 {
		t.Fatal("the page lists no difference")
	}
	for i, v := range judgeSelectors(t, cases) {
		if v.portable = false; v != listed[i] {
			t.Errorf("%s is %s, and %s on Artemis", cases[i].text, v.ours, v.theirs)
		}
	}
}
