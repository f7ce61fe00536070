package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/conformance/lab"
)

// configure writes the bridge's file. Each edition changes the route, so that a reload must restart it.
func (t *trial) configure() error {
	var text strings.Builder
	line := func(wanted bool, format string, args ...any) {
		if wanted {
			fmt.Fprintf(&text, format+"\n", args...)
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	line(true, "name: %s", t.judge.Tag)
	line(true, "admin: ${%s}", adminVariable)
	line(t.hasDataDir(), "data_dir: bridge.data\nquota: 32 MiB") // so that segments come and go
	line(t.exit, "exits: {stamp: {command: [%q, exit], data: %s, timeout: 3s}}", self, t.judge.Tag)
	line(true, "endpoints:")
	for _, e := range t.ends {
		limit := ""
		if t.dead && e.name == target {
			limit = fmt.Sprintf(", max_message_size: %d", judge.MaxBody)
		}
		line(true, "  %s: {%s%s}", e.name, strings.TrimSuffix(e.settings, ", "), limit)
	}
	place := func(i int) string { return t.ends[i].name + ":" + t.ends[i].address }
	var to []string
	for i := range t.targets() {
		to = append(to, "'"+place(1+i)+"'")
	}
	line(true, "routes:\n  main:\n    from: %s\n    to: [%s]", place(0), strings.Join(to, ", "))
	line(true, "    delivery: %s\n    store: %t\n    max_in_flight: %d", t.delivery(), t.store, 2048-t.edition%100)
	line(t.to == kafka && t.from != kafka, "    key: ${field:%s}", streamField)
	line(t.order != "", "    order: %s", t.order)
	line(t.mqtt311, "    accept_loss: true")
	line(t.exit, "    exits: [stamp]")
	if t.dead {
		line(true, "    dead_letter: %s", place(2))
		line(t.exit, "  spoilt: {from: 'local:dead-letters', to: '%s'}", place(2)) // they may go to no other place at first
	}
	return replaceFile(t.bridge.base+".yaml", text.String())
}

func (t *trial) startFarBridge(ctx context.Context, e *end, addr string) error {
	// The checker uses the address that the bridge does not.
	in, out := "checker", e.address
	if e.name != source {
		in, out = out, in
	}
	checker, err := t.entrance(addr, filepath.Join(t.rig.Dir, "tls", lab.ClientName+".pem"))
	if err != nil {
		return err
	}
	client := nativeClient{entrance: checker, queue: "checker"}
	if t.once {
		client.read = map[string]uint64{}
	}
	e.client = client
	e.far = &bridge{binary: t.plain(), base: filepath.Join(t.dir, "far-"+e.name), judge: t.judge.Judge}
	config := strings.NewReplacer("URL", t.url("cmq", addr, e.serverCert), "IN", in, "OUT", out, "DELIVERY", t.delivery(), "NAME", e.name).Replace(`name: far
data_dir: far-NAME.data
endpoints:
  app: {listen: URL}
routes:
  in: {from: "app:IN", to: "local:q", delivery: DELIVERY}
  out: {from: "local:q", to: "app:OUT"}
`)
	t.atEnd(e.far.kill)
	if err := errors.Join(replaceFile(e.far.base+".yaml", config), e.far.start()); err != nil {
		return err
	}
	return e.far.awaitLog(ctx, "source connected", 2)
}

// replaceFile never lets a reader see a part of the text.
func replaceFile(path, text string) error {
	if err := os.WriteFile(path+".new", []byte(text), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
