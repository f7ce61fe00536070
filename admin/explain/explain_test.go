package explain_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/crossmq/crossmq/admin/explain"
	"github.com/crossmq/crossmq/config"
)

// run explains the file's first route, and fails if that leaves anything on disk.
func run(t *testing.T, file, address, samples string) (string, error) {
	t.Helper()
	dir := t.TempDir()
	path := filepath.Join(dir, "crossmq.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := config.Load(path, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	err = explain.Route(s.Bridge, s.Bridge.Routes()[0].Name, address, strings.NewReader(samples), &out)
	if files, _ := os.ReadDir(dir); len(files) != 1 {
		t.Errorf("it wrote files: %v", files)
	}
	return out.String(), err
}

const endpoints = `name: n
data_dir: data
exits: {mask: {command: [./mask]}}
endpoints:
  amqp:   {connect: "amqp://a"}
  ibm:    {connect: ["amqp://b", "amqp://c"], dialect: ibmmq, property_names: jms}
  kafka:  {connect: "kafka://k"}
  mqtt:   {connect: "mqtt://m"}
  old:    {connect: "mqtt://o", version: 3.1.1, accept_loss: true}
  legacy: {connect: "mqtt://l", version: 3.1.1, envelope: mq}
  bare:   {connect: "mqtt://p", envelope: mq, property_control: none, accept_loss: true}
  hq:     {connect: "cmq://h"}
routes:
  r: `

func TestForecasts(t *testing.T) {
	const start = 946684800000 // of a bubble's clock
	line, soon := `{"properties":{"line":{"int":4}},"text":"€"}`, fmt.Sprintf(`{"headers":{"JMSExpiration":%d}}`, start+1250)
	for _, c := range []struct{ route, sample, want string }{
		{`from: "kafka:in", to: "amqp:out"`, line, `line | {"int":4} | header line = {"int":4} | carried`},
		{`from: "kafka:in", to: "amqp:out"`, `{"headers":{"JMSType":"car"}}`, `JMSType | "car" | native subject = "car" | carried`},
		{`from: "kafka:in", to: "ibm:out"`, `{"properties":{"x-id":"7"}}`, `x-id | "7" | header x_id = "7" | carried`},
		{`from: "kafka:in", to: "mqtt:out"`, line, `header line = "4" | retyped as string; crossmq restores it`},
		{`from: "kafka:in", to: "mqtt:out"`, soon, `native expiry interval = 2, header JMSExpiration`},
		{`from: "kafka:in", to: "bare:out"`, soon, fmt.Sprintf(`envelope, native expiry interval = 2, header JMSExpiration = "%d" | changed to %d`, start+1250, start+1300)},
		{`from: "kafka:in", to: "old:out"`, line, `line | {"int":4} | nowhere | lost`},
		{`from: "kafka:in", to: "old:out"`, line, `native payload | retyped as bytes`},
		{`from: "kafka:in", to: "hq:out"`, line, `line | {"int":4} | native MQ message | carried`},
		{`from: "kafka:in", to: "local:out"`, line, `line | {"int":4} | native message | carried`},
		{`from: "kafka:in", to: "legacy:out", store: true`, line, `line | {"int":4} | envelope | carried`},
		{`from: "kafka:in", to: "legacy:out", convert: {ccsid: 1140}`, line, `CCSID 1140 {"bytes":"9f"} | envelope | carried; the route changed it from text "€"`},
		{`from: "kafka:in", to: "legacy:out", convert: {ccsid: 37}`, line, `a dead letter on local:dead-letters: body:`},
		{`from: "kafka:in", to: "amqp:out"`, `{"headers":{"JMSExpiration":1}}`, `discarded: the message has expired`},
		{`from: "kafka:in", to: "mqtt:out", failed: log`, `{"properties":{"big":"` + strings.Repeat("x", 70000) + `"}}`, `discarded: field "big"`},
		{`from: "kafka:in", to: "amqp:out", selector: "line > 4"`, line, `it is acknowledged and counted`},
		{`from: "kafka:in", to: "amqp:out", selector: "line > 4", unmatched: "amqp:rest"`, line, `it is taken by route r.unmatched`},
		{`from: "kafka:in", to: "amqp:out", exits: [mask]`, line, `exits, which are not run`},
		{`from: "kafka:in", to: "mqtt:out", replies: back`, `{"headers":{"JMSReplyTo":"me"}}`, `native response topic = "back" | carried; the route changed it from "me"`},
		{`from: "amqp:in", to: "kafka:out"`, `{"properties":{"a\tb":"1","a\tb":"2"}}`, `"a\tb" | "2" | header "a\tb" = "2" | carried`},
	} {
		synctest.Test(t, func(t *testing.T) {
			got, err := run(t, endpoints+"{"+c.route+"}", "", c.sample)
			if got = regexp.MustCompile(`  +`).ReplaceAllString(got, " | "); err != nil || !strings.Contains(got, c.want) {
				t.Errorf("%s: got %v and\n%s\nwant %s", c.route, err, got, c.want)
			}
		})
	}
}

func TestAddressesAndBadInput(t *testing.T) {
	for _, c := range []struct{ address, samples, want string }{
		{"site/b2", "{}", "message 1 to kafka:meters.b2"},
		{"", "{}", "--address"},
		{"site/b2", "\n", "no sample"},
		{"site/b2", "{}\n{bad", "line 2"},
		{"site/b2", `{"properties":{` + strings.Repeat(`"a":1,`, explain.MaxFields) + `"a":1}}`, "more than 1000 properties"},
	} {
		got, err := run(t, endpoints+`{from: "mqtt:site/+", to: "kafka:meters.${1}"}`, c.address, c.samples)
		if !strings.Contains(fmt.Sprint(got, err), c.want) {
			t.Errorf("got %q and %v, want %q", got, err, c.want)
		}
	}
}

func TestTheExampleInTheDocs(t *testing.T) {
	page, err := os.ReadFile("../../docs/explain.md")
	if err != nil {
		t.Fatal(err)
	}
	blocks := regexp.MustCompile("(?s)```\\w+\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(time.UnixMilli(1_800_000_000_000)))
		if got, err := run(t, blocks[0][1], "", blocks[1][1]); err != nil || got != blocks[2][1] {
			t.Errorf("got %v and\n%s", err, got)
		}
	})
}
