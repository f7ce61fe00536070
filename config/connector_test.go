package config

import (
	"strings"
	"testing"
)

func TestServerLists(t *testing.T) {
	for settings, want := range map[string]string{
		`connect: ["amqp://a?weight=3&dialect=artemis", "amqps://b?tier=2&name=standby"], send: spread, local_address: ":4000-4100"`: "",
		`connect: []`:                                         "1 to 64 servers",
		`connect: ["amqp://a", "mqtt://b"]`:                   "one protocol",
		`connect: ["amqp://a", "amqp://A:5672"]`:              "a:5672 is listed twice",
		`connect: ["amqp://a?weight=100"]`:                    "weight: 100 is more than 99",
		`connect: ["amqp://a?teir=2"]`:                        `did you mean "tier"`,
		`connect: ["amqp://a?envelope=mq"]`:                   `unknown setting "envelope"`,
		`connect: [{url: "amqp://a"}]`:                        "expected a URL",
		`connect: ["amqp://a"], units: stored`:                "needs a data_dir",
		`connect: ["mqtt://a", "mqtt://b?version=3.1.1"]`:     "differ in protocol or version",
		`connect: "amqp://a", local_address: "10.0.0.1:9-8"`:  "local_address",
		`connect: "amqp://a", local_address: "[::1]:400-500"`: "",
	} {
		_, err := load(t, "name: n\nendpoints:\n  k: {connect: 'kafka://k'}\n  list: {"+settings+"}\nroutes:\n  r: {from: 'k:in', to: 'list:out'}\n")
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestALocalAddressWithoutANetworkIsWarnedOf(t *testing.T) {
	for url, want := range map[string]bool{"file://out": true, "cmq+unix://hq.sock": true, "cmq://hq": false} {
		s := orFatal(load(t, "name: n\nendpoints:\n  k: {connect: 'kafka://k'}\n  e: {connect: '"+url+"', local_address: 10.0.0.5}\nroutes:\n  r: {from: 'k:in', to: 'e:out'}\n"))(t)
		for _, warnings := range [][]string{s.Bridge.Warnings, s.current.warnings} {
			if strings.Contains(strings.Join(warnings, "\n"), "endpoint e: local_address has no effect") != want {
				t.Errorf("%s: got %q", url, warnings)
			}
		}
	}
}

func TestAPasswordThatIsNeverSentIsWarnedOf(t *testing.T) {
	for sasl, want := range map[string]bool{"anonymous": true, "none": true, "plain": false, "auto": false} {
		s := orFatal(load(t, "name: n\nendpoints:\n  q: {connect: 'amqp://u:p@q', sasl: "+sasl+"}\nroutes:\n  r: {from: 'q:in', to: 'q:out'}\n"))(t)
		if strings.Contains(strings.Join(s.Bridge.Warnings, "\n"), "the password has no effect") != want {
			t.Errorf("%s: got %q", sasl, s.Bridge.Warnings)
		}
	}
}
