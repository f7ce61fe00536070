package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/crossmq/crossmq/conformance/lab"
)

// role says which targets a bridge's figures count for.
type role int

const (
	subject     role = iota // crossmq
	atLeastOnce             // crossmq, beside its own exactly_once
	translator              // a peer that joins different protocols
	sameKind                // a peer for one protocol: a broker's own bridge, or beside a listener the broker
	floor                   // the bare loop; with transactions it is on franz-go, as kafka-go cannot write them
	franzLoop               // the same on franz-go, a client that crossmq does not use: it is shown, and not judged against
	ceiling                 // no bridge
)

// bridge is a program under test.
type bridge struct {
	name     string
	role     role
	command  []string // the configuration file's path follows; nil for no bridge
	env      []string
	converts bool // it can do the work of +convert and +copybook
	config   func(*trial) string
	prepare  func(context.Context, *trial) error // if set, it runs just before config and the program
	broker   process                             // with no bridge, what is measured in its place
	warm     int                                 // the size of a plain round that is not counted, for a compiler at run time
}

func (b bridge) warmUp(c cell) int {
	if b.warm == 0 {
		return 0
	}
	c.paced = false
	return c.messages(b.warm)
}

// crossmq runs on its default settings, but for what the cell asks.
func crossmq(path string) bridge {
	return bridge{name: "crossmq", command: []string{path, "run", "-c"}, config: crossmqConfig, prepare: crossmqFiles}
}

func crossmqConfig(t *trial) string {
	c := t.cell
	config, route := "name: "+t.in+"\n", ""
	if c.store || c.once && c.from != (end{protocol: kafka}) {
		config += "data_dir: data\n"
	}
	if c.store {
		route += ", store: true"
	}
	if c.once {
		route += ", delivery: exactly_once"
	}
	if c.exit {
		config += "exits:\n  edit: {command: [./edit], data: property}\n"
		route += ", exits: [edit]"
	}
	route += map[form]string{ebcdicText: ", convert: {from_ccsid: 37, ccsid: 1208}", record: ", convert: {from_ccsid: 37, copybook: record.cpy, to: json}"}[c.form]
	config += fmt.Sprintf("endpoints:\n  source: %s\n  target: %s\nroutes:\n", t.endpoint(t.from), t.endpoint(t.to))
	targets, name := c.addresses(t.to.inlet+t.out), c.addresses("route")
	for i, source := range c.addresses(t.in) {
		config += fmt.Sprintf("  %s: {from: \"source:%s\", to: \"target:%s\"%s}\n", name[i], source, targets[i], route)
	}
	return config
}

func (t *trial) endpoint(p place) string {
	switch {
	case p.listener:
		return t.listenerSettings(p.url)
	case p.secure() && p.protocol == kafka:
		return fmt.Sprintf("{connect: %q, tls: {ca: %q, cert: %q, key: %q}}", p.url, t.lab.CA, t.lab.ClientCert, t.lab.ClientKey)
	case p.secure():
		return fmt.Sprintf("{connect: %q, tls: {ca: %q}}", p.url, t.lab.CA)
	}
	return fmt.Sprintf("{connect: %q}", p.url)
}

// crossmqFiles provides the copybook, and the exit, which sets a property.
func crossmqFiles(ctx context.Context, t *trial) error {
	if _, err := t.write("record.cpy", recordCopybook); err != nil || !t.cell.exit {
		return err
	}
	program, err := build(ctx, ".", "./exits/host/testdata/edit", "bench-exit")
	if err != nil {
		return err
	}
	return os.Symlink(program, filepath.Join(t.dir, "edit"))
}

// build compiles a program of one of the checkout's modules into bin, and returns its path.
func build(ctx context.Context, module, program, name string) (string, error) {
	root, err := lab.Root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(root, "bin", name)
	cmd := exec.CommandContext(ctx, "go", "build", "-o", path, program)
	cmd.Dir, cmd.Stderr = filepath.Join(root, module), os.Stderr
	return path, cmd.Run()
}
