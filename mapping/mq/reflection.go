package mq

import (
	"bytes"
	"slices"

	"github.com/crossmq/crossmq/codec"
	"github.com/crossmq/crossmq/message"
	"github.com/crossmq/crossmq/rfh2"
)

// reflection finds the provider properties that make Append derive a real descriptor again.
type reflection struct {
	real, derived, initial descriptor

	usual    rfh2.Form // of an MQRFH2
	hasMD    bool
	bare     bool // there is no MQRFH2
	text     bool // the body is
	all      bool // every MQMD field is wanted
	complete bool // the message brought its own provider properties, and nothing has changed the descriptor since
}

func always(*reflection) bool { return true }

// withContext is for the properties that IBM's JMS client shows on whatever came through a queue manager.
func withContext(r *reflection) bool { return r.hasMD && r.real.md.PutApplType != 0 && !r.complete }

// labels is for the body's label. Text needs it to find its way back from UTF-8.
func (r *reflection) labels(unusual bool) bool {
	return withContext(r) || unusual && (r.text || !r.complete)
}

func (r *reflection) unusualRFH2(differs bool) bool {
	return r.all || differs && r.real.md.Next.Format == rfh2.FormatRFH2 && !r.complete
}

// same reports whether the derived descriptor is the real one. What the MQMD says of the next header is left out,
// since the chain decides that, and so is the expiry, which changes as time passes.
func (r *reflection) same() bool {
	r.derived.md.Next, r.derived.md.Expiry = r.real.md.Next, r.real.md.Expiry
	return r.derived == r.real
}

// reflect appends the properties that are missing from have, and corrects in place those that are out of date.
func (r *reflection) reflect(missing, have message.Fields) message.Fields {
	d := &r.real
	if r.same() && !r.all && !r.bare && !withContext(r) && d.md.Next == r.usual &&
		d.body.CCSID == codec.UTF8 && d.body.Encoding == rfh2.BigEndian && !d.arm.Present() {
		return missing
	}
	r.initial = r.derived
	list := providers[:]
	if !r.hasMD {
		list = list[:providersWithoutMD]
	}
	for i := range list {
		p := &list[i]
		v := p.get(d)
		if !v.Present() {
			continue
		}
		differs := !v.Equal(p.get(&r.derived))
		if at := slices.IndexFunc(have, func(f message.Field) bool { return f.Name == p.name }); at >= 0 {
			if differs || !v.Equal(p.get(&r.initial)) {
				have[at].Value = detached(v)
			}
		} else if differs || p.shown != nil && p.shown(r) {
			missing = append(missing, message.Field{Name: p.name, Value: detached(v)})
		}
		if differs {
			p.set(&r.derived, v)
		}
	}
	return missing
}

func detached(v message.Value) message.Value {
	if v.Type() == message.Bytes {
		return message.BytesValue(bytes.Clone(v.Data()))
	}
	return v
}
