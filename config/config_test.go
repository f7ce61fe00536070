package config

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

var quiet = slog.New(slog.DiscardHandler)

func load(t *testing.T, text string) (*Service, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "c.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, quiet)
}

const sound = `name: billing
endpoints:
  orders: {connect: "amqp://app:hunter2@127.0.0.1:5672"}
  events: {connect: "kafka://127.0.0.1:9092,127.0.0.1:9093"}
  old:    {connect: "mqtt://127.0.0.1", version: 3.1.1}
routes:
  r:
    from: orders:ORDERS.IN
    to: events:orders
`

func TestErrorsNameThePlaceAndTheCause(t *testing.T) {
	change := func(old, new string) string { return strings.Replace(sound, old, new, 1) }
	for _, c := range []struct{ text, want string }{
		{"", "c.yaml:1: the file is empty"},
		{"```yaml\n" + sound, "c.yaml:1: found character that cannot start any token: indent with spaces"},
		{change("routes", "Routs"), `c.yaml:6: unknown setting "Routs"; did you mean "routes"?`},
		{change("{connect", "{conect"), `c.yaml:3: unknown setting "conect"; did you mean "connect"?`},
		{change(`{connect: "mqtt://127.0.0.1", version: 3.1.1}`, "{origins: x, lisen: x}"), `did you mean "listen"?`},
		{change("version", "dialect"), `c.yaml:5: unknown setting "dialect"`},
		{change("name: billing\n", ""), "c.yaml:1: name is required"},
		{change("amqp:", "ampq:"), `c.yaml:3: orders: unknown scheme "ampq"; did you mean "amqp"?`},
		{change("hunter2", "12?hunter2"), "c.yaml:3: orders: the URL is malformed"},
		{change("hunter2", "hunter2/x"), "c.yaml:3: orders: the URL is malformed"},
		{change("amqp://app:hunter2@", "app:hunter2@amqp://"), "c.yaml:3: orders: expected a URL"},
		{change("version: 3.1.1", "password: *hunter2"), "c.yaml:5: no anchor above has this name"},
		{change("version: 3.1.1", "password: a,hunter2"), "c.yaml:5: password: quote a value that has a comma"},
		{change("version: 3.1.1", "user: a, password: !hunter2 "), "c.yaml:5: YAML tags are not read"},
		{change("billing", "!env NAME"), "c.yaml:1: YAML tags are not read"},
		{change("billing", "!!env NAME"), "c.yaml:1: YAML tags are not read"},
		{change("billing", "!!binary aGk="), "c.yaml:1: name: expected text, not !!binary"},
		{change("hunter2", "${NO_SUCH_VARIABLE}"), "c.yaml:3: orders: the environment variable NO_SUCH_VARIABLE is not set"},
		{change("version: 3.1.1", "tls: {ca: ca.pem}"), "c.yaml:5: old: there are tls settings"},
		{change("9093", "9093/orders"), "c.yaml:4: events: this URL takes no path"},
		{change(`connect: "mqtt://127.0.0.1", version: 3.1.1`, `listen: "mqtt://127.0.0.1/plant"`), "c.yaml:5: old: this URL takes no path"},
		{change("version: 3.1.1", "property_control: none"), "need an envelope"},
		{change("events:orders", "evnts:orders"), `c.yaml:9: to: unknown endpoint "evnts"; did you mean "events"?`},
		{change("events:orders", "old:orders"), "c.yaml:9: route r: to: old:orders would lose"},
		{change("events:orders", "events:a/b"), "c.yaml:9: route r: to: events:a/b"},
		{change("events:orders", "events:${field:}"), "c.yaml:9: route r: to: events:${field:}: column 1"},
		{change("events:orders", "local:q"), "c.yaml:9: to: a disk queue needs a data_dir"},
		{change("    to: events:orders\n", ""), "c.yaml:7: route r needs both from and to"},
		{strings.Replace(change("events:orders", "old:o"), "version: 3.1.1", "envelope: mq, property_control: none", 1), "writes no MQRFH2"},
		{sound + "    to: events:again\n", `c.yaml:10: "to" is given twice`},
		{sound + "    delivery: once\n", `c.yaml:10: delivery: "once" is not one of`},
		{sound + "    max_in_flight: 0\n", "c.yaml:10: max_in_flight: 0 is less than 1"},
		{sound + "    convert: {ccsid: 4711}\n", `c.yaml:10: ccsid: "4711" is not a supported CCSID`},
		{sound + "    selector: a == 1\n", "c.yaml:10: selector: column 4"},
		{sound + "    exits: [mask]\n", `c.yaml:10: unknown exit "mask"`},
		{sound + "    store: true\n", "c.yaml:10: route r: store: needs a data_dir"},
		{sound + "    ttl: 1s\n    default_ttl: 2s\n", "c.yaml:11: route r: default_ttl: has no effect"},
		{sound + "    set: {zip: 01234}\n", "c.yaml:10: zip: write a number in plain decimal"},
		{sound + "    set: {zip: 08901}\n", "c.yaml:10: zip: write a number in plain decimal"},
		{sound + "    set: {zip: {int: 01234}}\n", "c.yaml:10: zip: write a number in plain decimal"},
		{sound + "    set: &s {a: *s}\n", "c.yaml:10: a: "},
		{sound + "   order: key\n    ttl: 1s\n", "c.yaml:10: did not find expected key"},
		{sound + "    selector: 'a' = b\n    ttl: 1s\n", "c.yaml:10: did not find expected key"},
		{change("3.1.1}", "3.1.1"), "c.yaml:5: did not find expected ',' or '}'"},
		{change("billing", "billing # caf\xe9 au lait"), "c.yaml:1: invalid trailing UTF-8"},
		{sound + "instance: a b\n", `c.yaml:10: instance: "a b" is not a valid name`},
		{sound + "tracing_sample: 2\n", "c.yaml:10: tracing_sample: 2 is not between"},
		{sound + "admin: 127.0.0.1:9414\nadmin_tls: {cert: none.pem}\n", "c.yaml:11: admin_tls: cert: "},
		{sound + "\tx: y\n", "c.yaml:"},
		{sound + "---\nname: other\n", "c.yaml:10: a second YAML document"},
		{sound + "  s: &s {<<: *s}\n", "c.yaml:"},
	} {
		_, err := load(t, c.text)
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v\nwant %s", err, c.want)
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := "r: orders:ORDERS.IN -> events:orders"
	for name, text := range map[string]string{
		"CRLF":        strings.ReplaceAll(sound, "\n", "\r\n"),
		"BOM":         "\ufeff" + sound,
		"blank lines": "---\n\n" + strings.ReplaceAll(sound, "\n", "  \n\n") + "---\n",
		"letter case": strings.Replace(sound, "kafka:", "Kafka:", 1) + "    delivery: AT_LEAST_ONCE\n    accept_loss: Yes\n",
		"merges":      sound + "    <<: {to: 'events:other', order: strict}\n",
	} {
		if s, err := load(t, text); err != nil || s.Bridge.Routes()[0].String() != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSecrets(t *testing.T) {
	const secret = "p@ss/w:rd#?%+ ${x}"
	t.Setenv("SECRET", secret)
	url, err := expandURL("amqp://app:${SECRET}@host")
	if peer, _, parseErr := parseURL(url); err != nil || parseErr != nil || peer.Password != secret || peer.Hosts[0] != "host:5672" {
		t.Errorf("from the environment: got %+v, %v, %v", peer, err, parseErr)
	}
	t.Setenv("BROKER", "host:5673")
	url, err = expandURL("amqp://${BROKER}?user=app@example.com&password=${SECRET}")
	if _, query, parseErr := parseURL(url); err != nil || parseErr != nil || query.Get("password") != secret {
		t.Errorf("in the query: got %v, %v, %v", query, err, parseErr)
	}
	path := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(path, []byte("\ufeff"+secret+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := readSecret(path); got != secret {
		t.Errorf("from a file: got %q, %v", got, err)
	}
}

func TestAPathMayHoldAnAtSign(t *testing.T) {
	t.Setenv("HOMES", "/srv/home")
	for given, want := range map[string]string{
		"file://${HOMES}/ann@corp":      "/srv/home/ann@corp",
		"cmq+unix:///run/bridge@1.sock": "/run/bridge@1.sock",
		"amqp://host/a%40b":             "/a@b",
	} {
		if peer, _, err := parseURL(orFatal(expandURL(given))(t)); err != nil || peer.Path != want {
			t.Errorf("%s: got %q, %v", given, peer.Path, err)
		}
	}
}

func TestAPasswordIsEncodedBeforeAPathWithAnAt(t *testing.T) {
	t.Setenv("SECRET", "a/b%41")
	peer, _, err := parseURL(orFatal(expandURL("cmq+unix://ann:${SECRET}@/run/bridge@1.sock"))(t))
	if err != nil || peer.Password != "a/b%41" || peer.Path != "/run/bridge@1.sock" {
		t.Errorf("got %q at %q, %v", peer.Password, peer.Path, err)
	}
}

func TestAPathIsTakenWhereItIsUsed(t *testing.T) {
	for _, url := range []string{"amqp://127.0.0.1/vhost", "ws://127.0.0.1/mqtt", "kafka://127.0.0.1/", "file:///in"} {
		if _, err := Port("p", url, "t", quiet); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestSettingsInAQuery(t *testing.T) {
	port, err := Port("p", "mqtt://127.0.0.1?version=3.1.1&envelope=mq&max_message_size=1KiB", "t", quiet)
	if err != nil || port.Envelope == nil || port.MaxMessageSize != 1024 {
		t.Errorf("got %+v, %v", port.Peer, err)
	}
	if _, err := Port("p", "mqtts://127.0.0.1?tls.cart=x", "t", quiet); err == nil || !strings.Contains(err.Error(), `did you mean "cert"`) {
		t.Errorf("got %v", err)
	}
}

func TestSetKeepsTypes(t *testing.T) {
	s, err := load(t, sound+"    set: {a: 4, b: 4.0, c: {int: 4}, d: true, e: null}\n")
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []message.Type{message.Long, message.Double, message.Int, message.Bool, message.Null} {
		if got := s.Bridge.Routes()[0].Edits.Set[i].Value.Type(); got != want {
			t.Errorf("value %d is a %s, want %s", i, got, want)
		}
	}
}

func TestSetKeepsWhatATypedValueSays(t *testing.T) {
	t.Setenv("REGION", "north")
	for given, want := range map[string]string{
		`{list: [4.0, True, ~]}`: `{"list":[4.0,true,null]}`,
		`{map: {z: 1, a: 2}}`:    `{"map":{"z":1,"a":2}}`,
		`{symbol: 2024-01-01}`:   `{"symbol":"2024-01-01"}`,
		`{symbol: "${REGION}"}`:  `{"symbol":"north"}`,
	} {
		got := forecast(t, sound+"    set: {a: "+given+"}\n", "IN").Message.AppendJSON(nil)
		if !strings.Contains(string(got), want) {
			t.Errorf("%s gave %s", given, got)
		}
	}
}

func TestLoadingWritesNothing(t *testing.T) {
	s, err := load(t, "data_dir: data\n"+strings.Replace(sound, "orders:ORDERS.IN", "old:in", 1))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := os.Stat(s.DataDir); err == nil || s.Bridge.Routes()[0].Store != bridge.Yes {
		t.Errorf("stat: %v; store: %s", err, s.Bridge.Routes()[0].Store)
	}
}

func FuzzURL(f *testing.F) {
	f.Add("kafkas://u:p%40@[::1]:1,b/x?tls.ca=a&x=$${y}")
	f.Fuzz(func(t *testing.T, text string) {
		peer, query, err := parseURL(text)
		if err == nil && len(peer.Hosts) == 0 && peer.Path == "" {
			t.Fatal("neither a host nor a path")
		}
		queryNode(query, 1)
		if back, err := expand(literal(text), nil); err == nil && !strings.Contains(text, "$$") && back != text {
			t.Fatalf("%q came back as %q", text, back)
		}
	})
}

// forecast returns what the last route's target would get of an empty message from that address.
func forecast(t *testing.T, text, address string) bridge.Forecast {
	t.Helper()
	b := orFatal(load(t, text))(t).Bridge
	return b.Explain(b.Routes()[len(b.Routes())-1], message.Message{Address: address}, time.Now())[0]
}

func TestEachSourcesWildcardsFillTemplates(t *testing.T) {
	const file = "name: n\nendpoints: {in: {%s://127.0.0.1}, out: {connect: amqp://127.0.0.1}}\nroutes: {r: {from: 'in:%s', to: 'out:Q.${1}'}}"
	for _, c := range []struct{ endpoint, pattern, address, want string }{
		{"listen: kafka", "orders.*", "orders.north", "Q.north"},
		{"listen: cmq", "orders.#", "orders.north.2", "Q.north.2"},
		{"listen: cmq", "queue:///*.orders", "north.orders", "Q.north"},
		{"listen: cmq", "topic://*.orders", "north.orders", "Q.north"},
		{"listen: mqtt", "v1.0/+", "v1.0/north", "Q.north"},
		{"connect: amqp", "topic://orders.*", "topic://orders.north", "Q.north"},
		{"connect: mqtt", "$share/g/+/orders", "north/orders", "Q.north"},
	} {
		if f := forecast(t, fmt.Sprintf(file, c.endpoint, c.pattern), c.address); f.Address != c.want {
			t.Errorf("%v: got %q %s", c, f.Address, f.Why)
		}
	}
}

func TestASharedSubscriptionToItsOwnTopicIsWarnedOf(t *testing.T) {
	const file = "name: n\nendpoints: {m: {connect: mqtt://127.0.0.1}}\nroutes: {r: {from: 'm:%s', to: 'm:a/b'}}"
	for from, want := range map[string]bool{"$share/g/a/b": true, "$share/g/x/a/b": false, "$share/g/a/+": false} {
		warnings := strings.Join(orFatal(load(t, fmt.Sprintf(file, from)))(t).Bridge.Warnings, "\n")
		if strings.Contains(warnings, "is where its messages come from") != want {
			t.Errorf("%s: %s", from, warnings)
		}
	}
}

func TestAnEscapedVariableStaysTextInAnEdit(t *testing.T) {
	f := forecast(t, sound+"    set: {x: '$${HOME} $${address} ${address} $5'}\n", "IN")
	if got := f.Message.Properties.Get("x").Str(); got != "${HOME} ${address} IN $5" {
		t.Errorf("got %q", got)
	}
}

func TestExplainingAnswersOpensNoDisk(t *testing.T) {
	if f := forecast(t, sound+"    replies: answers\ndata_dir: data\n", "answers"); !strings.Contains(f.Why, "no pending request of route r ") {
		t.Errorf("got %q", f.Why)
	}
}

func TestYAMLBinaryInAnEditIsBytes(t *testing.T) {
	m := forecast(t, sound+"    set:\n      x: !!binary |\n        /w\n        A=\n      y: [!!binary aGk=]\n    key: !!binary aGk=\n", "IN").Message
	if got := fmt.Sprintf("%s %s %s", m.Properties.Get("x"), m.Properties.Get("y"), m.Key); got != `{"bytes":"ff00"} {"list":[{"bytes":"6869"}]} hi` {
		t.Errorf("got %s", got)
	}
	version := func(key string) string {
		return orFatal(load(t, sound+"    key: "+key+"\n"))(t).Bridge.Routes()[0].Version
	}
	if version("aGk=") == version("!!binary aGk=") {
		t.Error("a reload would not see the key's tag")
	}
}
