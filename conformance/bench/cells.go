package main

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// The protocols, named by their URL schemes.
const (
	amqp1  = "amqp"
	mqtt   = "mqtt"
	kafka  = "kafka"
	native = "cmq"
)

// covering is the default run. A cell's name is SOURCE-TARGET, with @ before a listener, and + before each variation.
const covering = `
	amqp-amqp   amqp-mqtt   amqp-kafka   amqp-cmq
	mqtt-amqp   mqtt-mqtt   mqtt-kafka   mqtt-cmq
	kafka-amqp  kafka-mqtt  kafka-kafka  kafka-cmq
	cmq-amqp    cmq-mqtt    cmq-kafka    cmq-cmq

	@amqp-@amqp  @mqtt-@mqtt  @cmq-@cmq  @mqtt-kafka  @kafka-@amqp  kafka-@mqtt

	mqtt-kafka+100B     amqp-kafka+64KiB     kafka-kafka+4MiB
	kafka-mqtt+0props   kafka-kafka+64props
	mqtt-kafka+100routes  kafka-kafka+64partitions  mqtt-mqtt+live
	mqtt-kafka+paced    kafka-amqp+paced     amqp-kafka+delay
	mqtt-kafka+tls      mqtt-kafka+store     kafka-kafka+once
	kafka-kafka+exit    kafka-kafka+convert  kafka-kafka+copybook
`

// variations are the ways in which a cell may differ from the plain one. Each reports whether it fits the cell.
var variations = []variation{
	{"100B", func(c *cell) bool { c.size = 100; return true }},
	{"64KiB", func(c *cell) bool { c.size = 64 << 10; return true }},
	{"4MiB", func(c *cell) bool { c.size = 4 << 20; return true }},
	{"0props", func(c *cell) bool { c.properties = 0; return true }},
	{"64props", func(c *cell) bool { c.properties = 64; return true }},
	{"100routes", func(c *cell) bool { c.routes = 100; return true }},
	{"64partitions", func(c *cell) bool { c.partitions = 64; return c.from == end{protocol: kafka} }},
	{"paced", func(c *cell) bool { c.paced, c.live = true, true; return true }},
	{"live", func(c *cell) bool { fits := !c.live; c.live = true; return fits }},
	{"delay", func(c *cell) bool { c.delay = true; return !c.tls && (!c.from.listener || !c.to.listener) }},
	{"tls", func(c *cell) bool { c.tls = true; return !c.delay }}, // see link
	{"store", func(c *cell) bool { c.store = true; return true }},
	{"once", func(c *cell) bool {
		c.once, c.ids, c.keyed = true, true, c.from.protocol != native && c.from != end{protocol: kafka}
		return c.to.protocol == kafka
	}},
	{"exit", func(c *cell) bool { c.exit = true; return true }},
	{"convert", func(c *cell) bool { c.form = ebcdicText; return true }},
	{"copybook", func(c *cell) bool { c.form = record; return true }},
}

type variation struct {
	name  string
	apply func(*cell) bool
}

// end is one side of a route.
type end struct {
	protocol string
	listener bool
}

// cell is one job that the bridges do in turn.
type cell struct {
	name     string
	from, to end
	shape
	delay, tls, store, once, exit bool
	// keyed is exactly once from a source that has no positions.
	keyed bool
	// live messages are sent while the bridge runs. Otherwise they wait at the broker until it resumes.
	live bool
}

const plainProperties = 8

func plainCell(from, to end) cell {
	c := cell{from: from, to: to, shape: shape{size: 1024, properties: plainProperties, routes: 1, partitions: 1}}
	c.live, c.acknowledge = from.listener || from.protocol == native, to.listener
	return c
}

func (c cell) plain() bool   { return !strings.Contains(c.name, "+") }
func (c cell) listens() bool { return c.from.listener || c.to.listener }
func (c cell) has(protocol string) bool {
	return c.from.protocol == protocol || c.to.protocol == protocol
}
func (c cell) only(protocol string) bool {
	return c.from.protocol == protocol && c.to.protocol == protocol
}

// forPeer is the job less what a peer lacks. A broker, whose cost is not counted, stands in for each listener.
func (c cell) forPeer(b bridge) cell {
	c.from.listener, c.to.listener, c.store, c.once = false, false, c.store && b.role == floor, false
	if !b.converts {
		c.form = asIs
	}
	return c
}

// messages returns the size of a round, given that of a plain one.
func (c cell) messages(n int) int {
	if c.paced {
		return min(n, pacedRate+pacedRate/9) // a second, and the tenth that is not timed
	}
	const bytesFor, eachProperty = 4 << 10, 48 // the first for each message of a plain round
	if c.only(kafka) || c.only(native) {
		return max(1, min(5*n, 2*n*bytesFor/(c.size+eachProperty*c.properties)))
	}
	return max(1, min(n, n*bytesFor/c.size))
}

func parseCell(name string) (cell, error) {
	words := strings.Split(name, "+")
	var ends []end
	for word := range strings.SplitSeq(words[0], "-") {
		protocol, listener := strings.CutPrefix(word, "@")
		ends = append(ends, end{protocol, listener})
	}
	if len(ends) != 2 || !slices.Contains(sources(), ends[0]) || !slices.Contains(sources(), ends[1]) || ends[1] == (end{kafka, true}) {
		return cell{}, fmt.Errorf("%s: want SOURCE-TARGET, each amqp, mqtt, kafka or cmq, with @ for a listener; @kafka is no target", name)
	}
	c := plainCell(ends[0], ends[1])
	c.name = name
	for _, word := range words[1:] {
		i := slices.IndexFunc(variations, func(v variation) bool { return v.name == word })
		if i < 0 || !variations[i].apply(&c) {
			return cell{}, fmt.Errorf("%s: there is no variation %q of this cell; see -list -cells all", name, word)
		}
	}
	if c.form == record && c.size != recordSize {
		return cell{}, fmt.Errorf("%s: the copybook's record has one size", name)
	}
	return c, nil
}

func sources() (ends []end) {
	for _, listener := range []bool{false, true} {
		for _, protocol := range []string{amqp1, mqtt, kafka, native} {
			ends = append(ends, end{protocol, listener})
		}
	}
	return ends
}

func (e end) String() string {
	if e.listener {
		return "@" + e.protocol
	}
	return e.protocol
}

// wholeGrid is every pair, plain and with each single variation that fits it.
func wholeGrid() (names []string) {
	for _, from := range sources() {
		for _, to := range sources() {
			for _, v := range slices.Concat([]variation{{}}, variations) {
				name := strings.TrimSuffix(fmt.Sprintf("%s-%s+%s", from, to, v.name), "+")
				if _, err := parseCell(name); err == nil {
					names = append(names, name)
				}
			}
		}
	}
	return names
}

// selectCells takes a list, with commas, of names, patterns with *, "default" and "all".
func selectCells(list string) (cells []cell, err error) {
	for word := range strings.SplitSeq(list, ",") {
		names := []string{word}
		if pattern := cmp.Or(map[string]string{"all": "*"}[word], word); word == "default" {
			names = strings.Fields(covering)
		} else if strings.Contains(pattern, "*") {
			names = slices.DeleteFunc(wholeGrid(), func(name string) bool {
				matches, _ := path.Match(pattern, name) // a bad pattern matches nothing
				return !matches
			})
		}
		if len(names) == 0 {
			return nil, fmt.Errorf("%s matches no cell", word)
		}
		for _, name := range names {
			c, err := parseCell(name)
			if err != nil {
				return nil, err
			}
			cells = append(cells, c)
		}
	}
	return cells, nil
}
