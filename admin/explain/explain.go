// Package explain shows what a route would make of sample messages. It describes no mapping itself: it encodes the
// message with and without each field to see where that goes, and decodes it again to see what is left.
package explain

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/mapping/carry"
	"github.com/crossmq/crossmq/message"
)

// MaxFields is the most properties of a sample, each of which costs an encoding of the whole.
const MaxFields = 1000

// Route reads samples in the JSON form from in, as if they had come from address, and writes their forecasts to out.
// An empty address stands for the route's own.
func Route(b *bridge.Bridge, name, address string, in io.Reader, out io.Writer) error {
	r, err := b.Route(name)
	if err != nil {
		return err
	}
	if address == "" {
		if traits, _ := r.From.Endpoint.Describe(bridge.Reading, r.From.Address); traits.Overlaps != nil {
			return fmt.Errorf("%s has wildcards: give the samples' address with --address", r.From)
		}
		address = r.From.Address
	}
	page := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(page, r)
	if r.Exits != nil || r.From.ReceiveExits != nil || slices.ContainsFunc(r.To, func(to bridge.Port) bool { return to.SendExits != nil }) {
		fmt.Fprintln(page, "The route has exits, which are not run here. They may change, redirect or stop a message.")
	}
	for lines, n := message.NewLineReader(in), 0; ; {
		samples, err := lines.Read()
		for _, m := range samples {
			if n++; len(m.Properties) > MaxFields {
				return errors.Join(page.Flush(), fmt.Errorf("sample %d has more than %d properties", n, MaxFields))
			}
			m.Address = address
			now := time.Now()
			for _, f := range b.Explain(r, m, now) {
				fmt.Fprintf(page, "\nmessage %d to %s\n", n, heading(&f))
				writeForecast(page, &f, &m, now)
			}
		}
		switch flushErr := page.Flush(); {
		case errors.Is(err, io.EOF) && n == 0:
			return errors.New("standard input has no sample: give one message a line, in the JSON form")
		case errors.Is(err, io.EOF):
			return flushErr
		case err != nil || flushErr != nil:
			return errors.Join(err, flushErr)
		}
	}
}

func heading(f *bridge.Forecast) string {
	if f.Message == nil {
		return f.To.String()
	}
	return f.To.Name + ":" + inspect.Printable(f.Address)
}

func writeForecast(page io.Writer, f *bridge.Forecast, sample *message.Message, now time.Time) {
	if f.Message == nil {
		fmt.Fprintf(page, "  %s\n", f.Why)
		return
	}
	sent, back, err := transmit(f, f.Message, now)
	if err != nil {
		fmt.Fprintf(page, "  %s\n", f.Undeliverable(sample, message.AsFault(err, message.ReasonHeader)))
		return
	}
	row := func(cells ...string) { fmt.Fprintf(page, "  %s\n", strings.Join(cells, "\t")) }
	row("FIELD", "VALUE", "GOES TO", "RESULT")
	before, after, returned := fieldsOf(sample), fieldsOf(f.Message), fieldsOf(&back)
	var used []place
	for _, x := range after {
		rest, _, _ := transmit(f, x.removedFrom(f.Message), now)
		places := slices.DeleteFunc(missingFrom(rest, sent), func(p place) bool { return p.name == carry.HintName })
		used = append(used, places...)
		row(inspect.Printable(x.name), x.show(), describe(places, x.in(returned).Present()), fate(x, places, x.in(returned))+edit(x, x.in(before)))
	}
	for _, x := range before {
		if !x.in(after).Present() {
			row(inspect.Printable(x.name), x.show(), "nowhere", "removed by the route")
		}
	}
	for _, p := range missingFrom(used, sent) {
		if p.name == carry.HintName {
			row("", "", p.String(), "added, to restore names and types")
		} else if !p.payload {
			row("", "", p.String(), "added by the mapping")
		}
	}
}

// missingFrom returns the places that others lack.
func missingFrom(others, places []place) []place {
	counts := map[placeKey]int{}
	for _, p := range others {
		counts[p.key()]++
	}
	return slices.DeleteFunc(slices.Clone(places), func(p place) bool {
		counts[p.key()]--
		return counts[p.key()] >= 0
	})
}

func describe(places []place, returns bool) string {
	if !returns {
		return "nowhere"
	}
	texts := make([]string, len(places))
	for i, p := range places {
		texts[i] = p.String()
	}
	return cmp.Or(strings.Join(texts, ", "), "native default")
}

// fate compares a field with what crossmq would read back, and with what other consumers see.
func fate(x field, places []place, back field) string {
	switch {
	case !back.Present():
		return "lost"
	case back.kind != x.kind && back.Text() == x.Text():
		return "retyped as " + back.kind
	case !back.Equal(x.Value):
		return "changed to " + back.show()
	}
	for _, p := range places {
		if p.kind == readable && p.value.Type() != x.Type() {
			return fmt.Sprintf("retyped as %s; crossmq restores it", p.value.Type())
		}
	}
	return "carried"
}

func edit(x, before field) string {
	switch {
	case !before.Present():
		return "; set by the route"
	case !before.Equal(x.Value) || before.kind != x.kind:
		return "; the route changed it from " + before.show()
	default:
		return ""
	}
}
