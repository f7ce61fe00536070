package main

import (
	"context"
	"encoding/json"

	"github.com/crossmq/crossmq/conformance/bench/bare/job"
	"github.com/crossmq/crossmq/conformance/lab"
)

// bareLoop is the program in ./bare, with a job that starts as kind. One core often takes less CPU, and all cores carry more.
func bareLoop(name string, as role, kind job.Job, env ...string) func(context.Context, *lab.Lab, options) (bridge, error) {
	return func(ctx context.Context, _ *lab.Lab, _ options) (bridge, error) {
		program, err := build(ctx, "conformance", "./bench/bare", "bench-bare")
		config := func(t *trial) string { return loopConfig(t, kind) }
		return bridge{name: name, role: as, command: []string{program}, env: append(env, "GOGC=400"), converts: true, config: config}, err
	}
}

func loopConfig(t *trial, j job.Job) string {
	c := t.cell
	j.From, j.To, j.Batch, j.Partitions = t.loopEnd(t.from, t.in), t.loopEnd(t.to, t.to.inlet+t.out), batchSize(c, 1000), c.partitions
	j.Keyed = j.Once && c.keyed
	j.Store = j.Keyed || c.store
	switch {
	case j.Once: // a commit takes long
		j.Batch *= 8
	case c.delay: // a round trip takes long
		j.Batch *= 3
	case c.streams() > 1: // a batch becomes many requests
		j.Batch *= 16
	}
	if c.form != asIs {
		j.CCSID = 37
	}
	if c.form == record {
		j.Copybook = recordCopybook
	}
	text, _ := json.Marshal(j) // it has only text and numbers
	return string(text)
}

func (t *trial) loopEnd(p place, base string) job.End {
	e := job.End{Protocol: p.protocol, Host: lab.Addr(p.url), Addresses: t.cell.addresses(base)}
	if p.secure() {
		if e.CA = t.lab.CA; p.protocol == kafka {
			e.Cert, e.Key = t.lab.ClientCert, t.lab.ClientKey
		}
	}
	return e
}
