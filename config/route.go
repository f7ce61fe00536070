package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/internal/selector"
)

// routeParts are the settings of a route that name something else, or are compiled.
type routeParts struct {
	From       *yaml.Node `yaml:"from" help:"Required. The source, as ENDPOINT:ADDRESS. local:NAME is a disk queue."`
	To         *yaml.Node `yaml:"to" help:"Required. A target as ENDPOINT:ADDRESS, or a list of them. Each gets every message."`
	DeadLetter *yaml.Node `yaml:"dead_letter" help:"Where a message goes that can never be delivered. Default: local:dead-letters with a data_dir; else such a message holds the route."`
	Selector   *yaml.Node `yaml:"selector" help:"A JMS selector. The route takes only the messages for which it is true."`
	Unmatched  *yaml.Node `yaml:"unmatched" help:"What becomes of a message that no route of the source selects: drop, or ENDPOINT:ADDRESS."`
	Exits      *yaml.Node `yaml:"exits" help:"The message exits, in order."`
	RetryExit  *yaml.Node `yaml:"retry_exit" help:"The exits that decide whether and when a message that a target refused is tried again."`
	editParts
}

func (l *loader) route(entry pair) (r bridge.Route, err error) {
	r = bridge.Route{Name: entry.key.Value, RouteOptions: bridge.DefaultRouteOptions()}
	var parts routeParts
	if err := l.fill(entry.value, &parts, &r.RouteOptions); err != nil {
		return r, err
	}
	if parts.From == nil || parts.To == nil || len(items(parts.To)) == 0 {
		return r, l.errorf(entry.key, "route %s needs both from and to", r.Name)
	}
	if r.From, err = l.port("from", parts.From); err != nil {
		return r, err
	}
	for _, node := range items(parts.To) {
		to, err := l.port("to", node)
		if err != nil {
			return r, err
		}
		r.To = append(r.To, to)
	}
	if l.Disk != nil {
		r.Ledger = l.ledger("requests/" + r.Name)
	}
	var errs [5]error
	r.DeadLetter, errs[0] = l.optionalPort("dead_letter", parts.DeadLetter)
	r.Exits, errs[1] = chain(l, parts.Exits, host.Messages)
	r.RetryExit, errs[2] = chain(l, parts.RetryExit, host.Retry)
	r.Edits, errs[3] = l.edits(parts.editParts)
	errs[4] = l.selection(&r, parts)
	return r, cmp.Or(errs[:]...)
}

func (l *loader) selection(r *bridge.Route, parts routeParts) (err error) {
	if parts.Selector != nil {
		text, err := l.text("selector", parts.Selector)
		if err != nil {
			return err
		}
		if r.Selector, err = selector.Compile(text); err != nil {
			return l.errorf(parts.Selector, "selector: %w", err)
		}
	}
	if r.DropUnmatched = parts.Unmatched != nil && strings.EqualFold(parts.Unmatched.Value, "drop"); !r.DropUnmatched {
		r.Unmatched, err = l.optionalPort("unmatched", parts.Unmatched)
	}
	return err
}

func (l *loader) optionalPort(setting string, node *yaml.Node) (*bridge.Port, error) {
	if node == nil {
		return nil, nil
	}
	port, err := l.port(setting, node)
	return &port, err
}

func (l *loader) port(setting string, node *yaml.Node) (bridge.Port, error) {
	text, err := l.text(setting, node)
	if err != nil {
		return bridge.Port{}, err
	}
	name, address, _ := strings.Cut(text, ":")
	switch {
	case address == "":
		err = l.errorf(node, "%s: expected ENDPOINT:ADDRESS", setting)
	case l.peers[name] != nil:
	case name == bridge.LocalName:
		err = l.errorf(node, "%s: a disk queue needs a data_dir", setting)
	default:
		err = l.errorf(node, "%s: unknown endpoint %q%s", setting, name, suggest(name, slices.Collect(maps.Keys(l.peers))))
	}
	return bridge.Port{Peer: l.peers[name], Address: address}, err
}
