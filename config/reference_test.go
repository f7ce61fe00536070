package config

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
	"github.com/crossmq/crossmq/bridge/servers"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/message"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

func rows(prefix string, targets ...any) (text string) {
	for _, s := range settings(targets...) {
		values := strings.ReplaceAll("`"+s.tag.Get("enum")+"`. ", ",", "`, `")
		if s.tag.Get("enum") == "" {
			values = ""
		}
		initial := ""
		if kind := s.value.Kind(); kind != reflect.Struct && (!s.value.IsZero() || kind == reflect.Bool || values != "" && kind != reflect.String) {
			initial = fmt.Sprintf("`%v`", s.value.Interface())
		}
		text += fmt.Sprintf("| `%s` | %s | %s%s |\n", prefix+s.name, initial, values, strings.ReplaceAll(s.tag.Get("help"), "|", `\|`))
		switch t := s.value.Type(); {
		case t.Kind() == reflect.Struct:
			text += rows(prefix+s.name+".", s.value.Addr().Interface())
		case t.Kind() == reflect.Map && t.Elem().Kind() == reflect.Struct:
			text += rows(prefix+s.name+".NAME.", reflect.New(t.Elem()).Interface())
		}
	}
	return text
}

func reference() string {
	page := "# Settings\n\nEvery setting of the [configuration file](configuration.md). A dot stands for nesting: `tls.ca` is `tls: {ca: FILE}`.\n" +
		"This page is made from the options structs by `go test ./config -update`.\n"
	section := func(title string, targets ...any) {
		if table := rows("", targets...); table != "" {
			page += "\n## " + title + "\n\n| Setting | Default | Meaning |\n|---|---|---|\n" + table
		}
	}
	section("Bridge", new(bridge.DefaultOptions()), new(local.Defaults()), &sections{})
	section("Route", &routeParts{}, new(bridge.DefaultRouteOptions()))
	section("Exit", new(host.DefaultOptions()))
	section("Every endpoint", new(defaultEndpointSettings()))
	section("Every connector", &connection{})
	section("A list of servers", new(servers.Defaults()), &servers.Rank{Tier: 1})
	section("Every listener", &listening{Options: hub.Defaults()})
	for _, p := range protocols {
		options, _ := p.connect()
		section(p.title+" connector", options)
		if p.listen != nil {
			options, _ := p.listen()
			section(p.title+" listener", options)
		}
	}
	return page
}

func TestSettingsPageIsCurrent(t *testing.T) {
	const path = "../docs/settings.md"
	if *update {
		if err := os.WriteFile(path, []byte(reference()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if page, err := os.ReadFile(path); err != nil || string(page) != reference() {
		t.Errorf("%s is out of date (%v): run go test ./config -update", path, err)
	}
}

func TestNoTwoSettingsShareAName(t *testing.T) {
	for _, p := range protocols {
		connector, _ := p.connect()
		groups := [][]any{{&endpointSettings{}, &connection{}, connector}, {&routeParts{}, &bridge.RouteOptions{}}}
		if p.listen != nil {
			listener, _ := p.listen()
			groups = append(groups, []any{&endpointSettings{}, &listening{}, listener})
		}
		for _, group := range groups {
			if all := settings(group...); len(byName(all)) != len(all) {
				t.Errorf("%s: a name is repeated in %T", p.title, group[len(group)-1])
			}
		}
	}
}

func TestExamplesInTheDocs(t *testing.T) {
	t.Setenv("AMQP_PASSWORD", "secret")
	pages, _ := filepath.Glob("../docs/*.md")
	block, found := regexp.MustCompile("(?s)```(yaml|json)\n(.*?)```"), 0
	for _, page := range append(pages, "../README.md") {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range block.FindAllStringSubmatch(string(text), -1) {
			found++
			switch match[1] {
			case "json":
				for line := range strings.Lines(match[2]) {
					if _, err = message.ParseJSON([]byte(line)); err != nil {
						break
					}
				}
			default:
				_, err = load(t, match[2])
			}
			if err != nil {
				t.Errorf("%s: %v\n%s", page, err, match[2])
			}
		}
	}
	if found == 0 {
		t.Error("no example was found")
	}
}
