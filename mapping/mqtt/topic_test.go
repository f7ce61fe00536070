package mqtt_test

import (
	"strings"
	"testing"

	"github.com/crossmq/crossmq/mapping/mqtt"
)

func TestAddresses(t *testing.T) {
	for _, c := range []struct {
		address       string
		topic, filter bool
	}{
		{"a/b", true, true}, {"/", true, true}, {"größe 1", true, true}, {"$aws/things/t", true, true},
		{"a/+/b", false, true}, {"#", false, true}, {"$SYS/broker", false, true}, {"$share/g/a/#", false, true},
		{"", false, false}, {"a+", false, false}, {"a/#/b", false, false}, {"a\x00", false, false}, {"a\n", false, false},
		{"\xff", false, false}, {"\u0085", false, false}, {"\ufdd0", false, false}, {"\U0001ffff", false, false},
		{"$share/g", false, false}, {"$share//a", false, false}, {"$share/+/a", false, false},
		{strings.Repeat("a", mqtt.MaxString), true, true}, {strings.Repeat("a", mqtt.MaxString+1), false, false},
		{strings.Repeat("/", mqtt.MaxLevels-1), true, true}, {strings.Repeat("/", mqtt.MaxLevels), false, false},
	} {
		_, _, asFilter := mqtt.ParseFilter(c.address)
		if asTopic := mqtt.CheckTopic(c.address); (asTopic == nil) != c.topic || (asFilter == nil) != c.filter {
			t.Errorf("%.30q: as a topic %v, as a filter %v", c.address, asTopic, asFilter)
		}
	}
	if filter, group, _ := mqtt.ParseFilter("$share/g/a/+"); filter != "a/+" || group != "g" {
		t.Errorf("filter %q, group %q", filter, group)
	}
}

func TestOverlaps(t *testing.T) {
	for want, pairs := range map[bool][][2]mqtt.Filter{
		true:  {{"a", "a"}, {"a/#", "a"}, {"a/#", "a/b/c"}, {"+/b", "a/+"}, {"#", "/"}, {"a/+", "a/"}, {"+/#", "a"}, {"$SYS/#", "$SYS/a"}},
		false: {{"a", "b"}, {"a/+", "a"}, {"a", "a/"}, {"+", "a/b"}, {"a/+/c", "a/b/d"}, {"#", "$SYS/a"}, {"+/a", "$SYS/a"}, {"a/+/#", "a"}},
	} {
		for _, p := range pairs {
			if p[0].Overlaps(p[1]) != want || p[1].Overlaps(p[0]) != want {
				t.Errorf("%q and %q: want %v", p[0], p[1], want)
			}
		}
	}
}

func FuzzParseFilter(f *testing.F) {
	f.Add("$share/g/a/+/#")
	f.Fuzz(func(t *testing.T, address string) {
		filter, _, err := mqtt.ParseFilter(address)
		topic := strings.NewReplacer("+", "x", "#", "y/z").Replace(string(filter))
		if err == nil && !filter.Overlaps(mqtt.Filter(topic)) {
			t.Errorf("%q does not match %q", filter, topic)
		}
	})
}
