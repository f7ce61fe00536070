package mqtt_test

import (
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/adapters/mqtt"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/internal/netx"
)

func TestBadSettingsAreNamed(t *testing.T) {
	for want, change := range map[string]func(*netx.Peer, *mqtt.Options){
		"client_id":        func(_ *netx.Peer, o *mqtt.Options) { o.ClientID = "a\x00" },
		"session_expiry":   func(_ *netx.Peer, o *mqtt.Options) { o.Version, o.SessionExpiry = mqtt.Version311, time.Hour },
		"keep_alive":       func(_ *netx.Peer, o *mqtt.Options) { o.KeepAlive = 0 },
		"needs TLS":        func(p *netx.Peer, _ *mqtt.Options) { p.Scheme = "mqtts" },
		"one host":         func(p *netx.Peer, _ *mqtt.Options) { p.Hosts = nil },
		"only with a user": func(p *netx.Peer, o *mqtt.Options) { p.Password, o.Version = "x", mqtt.Version311 },
	} {
		peer, options := netx.Peer{Scheme: "mqtt", Hosts: []string{"127.0.0.1:1883"}}, mqtt.Defaults()
		change(&peer, &options)
		_, err := mqtt.New(peer, options)
		fails(t, err, want)
	}
}

func TestTraits(t *testing.T) {
	o := mqtt.Defaults()
	e := endpoint(t, "127.0.0.1:1883", o)
	plain, err := e.Describe(bridge.Reading, "a/b")
	must(t, err)
	if !plain.Topic || plain.Overlaps != nil || plain.Headerless || !strings.Contains(plain.Warnings[0], "max_queued_messages") {
		t.Errorf("%+v", plain)
	}
	shared, err := e.Describe(bridge.Reading, "$share/g/a/+")
	must(t, err)
	if !shared.Topic || !shared.Overlaps("a/b") || !shared.Overlaps("$share/h/#") || shared.Overlaps("b/#") {
		t.Errorf("%+v", shared)
	}
	_, err = e.Describe(bridge.Reading, "a/#/b")
	fails(t, err, "level 2")
	_, err = e.Describe(bridge.Writing, "a/#")
	fails(t, err, "wildcards")

	o.Version = mqtt.Version311
	if older, err := endpoint(t, "127.0.0.1:1883", o).Describe(bridge.Writing, "a"); err != nil || !older.Headerless {
		t.Errorf("%+v, %v", older, err)
	}
}
