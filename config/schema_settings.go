package config

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/bridge/servers"
	"github.com/crossmq/crossmq/exits/host"
)

// catalogue describes the settings of each part of a file. The JSON Schema and docs/settings.md are both made from it.
type catalogue struct {
	bridge, route, exit           []description
	endpoint, connector, listener []description // of every protocol
	list, rank                    []description // of a list of servers, and of one URL in it
}

func newCatalogue() catalogue {
	return catalogue{
		bridge:    describe(new(defaultTopSettings()).all()...),
		route:     describe(&routeParts{}, new(bridge.DefaultRouteOptions())),
		exit:      describe(new(host.DefaultOptions())),
		endpoint:  describe(new(defaultEndpointSettings())),
		connector: describe(&connection{}),
		listener:  describe(&listening{Options: hub.Defaults()}),
		list:      describe(new(servers.Defaults())),
		rank:      describe(&servers.Rank{Tier: 1}),
	}
}

// describe returns the adapter's own settings.
func (m maker[Setup]) describe() []description {
	if m == nil {
		return nil
	}
	options, _ := m()
	return describe(options)
}

// description is what a user needs to know of a setting.
type description struct {
	setting
	help    string
	choices []string
	initial string        // the default as a file would have it, or ""
	inner   []description // the settings of a struct, or of each struct in a map
}

// describe takes the values that targets point to for the defaults.
func describe(targets ...any) []description {
	var all []description
	for _, s := range settings(targets...) {
		d := description{setting: s, help: s.tag.Get("help")}
		if enum := s.tag.Get("enum"); enum != "" {
			d.choices = strings.Split(enum, ",")
		}
		switch t := s.value.Type(); {
		case t.Kind() == reflect.Struct:
			d.inner = describe(s.value.Addr().Interface())
		case t.Kind() == reflect.Map && t.Elem().Kind() == reflect.Struct:
			d.inner = describe(reflect.New(t.Elem()).Interface())
		case !s.value.IsZero() || t.Kind() == reflect.Bool || d.choices != nil && t.Kind() != reflect.String:
			d.initial = fmt.Sprint(s.value.Interface())
		}
		all = append(all, d)
	}
	return all
}
