package bridge

import (
	"fmt"
	"slices"
	"time"

	"github.com/crossmq/crossmq/message"
)

// Edits are the changes that a route makes to each message without an exit: Rename, then Set, then Remove.
// Templates read the message as it was before all of them.
type Edits struct {
	Rename []Renaming
	Set    []Assignment
	Remove []string
}

// Renaming gives a field another name.
type Renaming struct{ From, To string }

// Assignment sets a field, or the key (@key), to Value if that is present, and else from Template.
// A template whose field is missing removes it.
type Assignment struct {
	Name     string
	Value    message.Value
	Template Template
}

// check finds edits that undo one another, or would fail for every message.
func (e *Edits) check(from *Port) (setting string, err error) {
	for i, r := range e.Rename {
		if slices.ContainsFunc(e.Rename[:i], func(other Renaming) bool { return other.To == r.To }) {
			return "rename", fmt.Errorf("two fields get the name %s, so one would be lost", r.To)
		}
	}
	for _, a := range e.Set {
		if err := a.Template.check(from); err != nil {
			return "set", err
		}
		if slices.Contains(e.Remove, a.Name) {
			return "remove", fmt.Errorf("%s is also set", a.Name)
		}
		trial, constant := editor{Message: new(message.Message)}, a.Value
		if !constant.Present() && !a.Template.has((*part).variable) {
			constant = message.StringValue(a.Template.sample())
		}
		if trial.set(a.Name, constant); trial.fault != nil {
			return "set", fmt.Errorf("%s cannot hold that value", a.Name)
		}
	}
	return "", nil
}

func (r *Route) edits() bool {
	return len(r.Edits.Rename)+len(r.Edits.Set)+len(r.Edits.Remove) > 0 || r.TTL > 0 || r.DefaultTTL > 0 || r.DeliveryMode != AsSent
}

// edited returns m with the route's edits, time to live and delivery mode.
func (r *Route) edited(m *message.Message, now time.Time) (*message.Message, *message.Fault) {
	e := editor{Message: m}
	for _, renaming := range r.Edits.Rename {
		e.set(renaming.From, message.Value{}) // all first, since one field may take another's name
	}
	for _, renaming := range r.Edits.Rename {
		if v := field(m, renaming.From); v.Present() {
			e.set(renaming.To, v)
			e.addRepeats(m.Properties, renaming)
		}
	}
	for i := range r.Edits.Set {
		a := &r.Edits.Set[i]
		if a.Value.Present() {
			e.set(a.Name, a.Value)
		} else {
			e.set(a.Name, a.Template.value(m, &r.From))
		}
	}
	for _, name := range r.Edits.Remove {
		e.set(name, message.Value{})
	}
	expiry, _ := e.Headers.Get(message.Expiration).Int()
	if alive := expiry == 0 || expiry > now.UnixMilli() || r.Expired == Forward; r.TTL > 0 && alive {
		e.set(message.Expiration, message.LongValue(now.Add(r.TTL).UnixMilli()))
	} else if r.DefaultTTL > 0 && expiry == 0 {
		e.set(message.Expiration, message.LongValue(now.Add(r.DefaultTTL).UnixMilli()))
	}
	switch r.DeliveryMode {
	case ForcePersistent:
		e.set(message.DeliveryMode, message.LongValue(message.Persistent))
	case ForceNonPersistent:
		e.set(message.DeliveryMode, message.LongValue(message.NonPersistent))
	}
	return e.Message, e.fault
}

// field returns a header field, a property or the key.
func field(m *message.Message, name string) message.Value {
	switch {
	case name == KeyField && m.Key != nil:
		return message.TextOrBytes(m.Key)
	case name == KeyField:
		return message.Value{}
	case message.HeaderType(name) != message.Absent:
		return m.Headers.Get(name)
	default:
		return m.Properties.Get(name)
	}
}

// editor copies a message at its first change, so that one which needs none keeps its original bytes.
type editor struct {
	*message.Message
	copied bool
	fault  *message.Fault
}

// set gives a field a value, or removes it if the value is absent.
func (e *editor) set(name string, v message.Value) {
	header := message.HeaderType(name)
	if v.Type() == message.Null && (header != message.Absent || name == KeyField) {
		v = message.Value{}
	}
	if header != message.Absent && v.Present() && !message.ValidHeader(name, v) {
		if v, _ = message.ParseValue(header, v.Text()); !message.ValidHeader(name, v) {
			e.fault = message.Faultf(message.ReasonHeader, "the route sets %s to a value that it cannot hold", name)
			return
		}
	}
	if v.Present() && header == message.Absent && name != KeyField && repeats(e.Properties, name) {
		e.set(name, message.Value{}) // some readers take the last value
	}
	same := field(e.Message, name).Equal(v)
	if v.Present() || !same {
		for _, rival := range rivalsOf(name) {
			e.set(rival, message.Value{})
		}
	}
	if same {
		return
	}
	if !e.copied {
		e.Message, e.copied = new(e.Edit()), true
	}
	fields := &e.Properties
	if header != message.Absent {
		fields = &e.Headers
	}
	switch {
	case name == KeyField && v.Present():
		e.Key = []byte(v.Text())
	case name == KeyField:
		e.Key = nil
	case v.Present():
		*fields = fields.With(name, v)
	default:
		*fields = fields.Without(name)
	}
}

func repeats(fields message.Fields, name string) bool {
	named := func(f message.Field) bool { return f.Name == name }
	first := slices.IndexFunc(fields, named)
	return first >= 0 && slices.ContainsFunc(fields[first+1:], named)
}

// rivalsOf returns the properties that would win over a header field in an MQMD, and so undo a change to it.
func rivalsOf(header string) []string {
	switch header {
	case message.MessageID:
		return []string{mqmdPrefix + "MsgId"}
	case message.CorrelationID:
		return []string{mqmdPrefix + "CorrelId"}
	case message.ReplyTo:
		return []string{mqmdPrefix + "ReplyToQ", mqmdPrefix + "ReplyToQMgr"}
	case message.Priority:
		return []string{mqmdPrefix + "Priority"}
	case message.DeliveryMode:
		return []string{mqmdPrefix + "Persistence"}
	case message.Expiration:
		return []string{mqmdPrefix + "Expiry"}
	default:
		return nil
	}
}

// addRepeats carries over the further values of a property whose name repeats.
func (e *editor) addRepeats(from message.Fields, r Renaming) {
	if r.To == KeyField || message.HeaderType(r.To) != message.Absent {
		return
	}
	var renamed message.Fields
	for _, f := range from {
		if f.Name == r.From {
			renamed = append(renamed, message.Field{Name: r.To, Value: f.Value})
		}
	}
	if len(renamed) > 1 {
		e.Properties = slices.Concat(e.Properties, renamed[1:])
	}
}
