package config

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/message"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

func rows(prefix string, all []description) (text string) {
	for _, d := range all {
		initial, choices := "", ""
		if d.initial != "" {
			initial = "`" + d.initial + "`"
		}
		if d.choices != nil {
			choices = "`" + strings.Join(d.choices, "`, `") + "`. "
		}
		text += fmt.Sprintf("| `%s` | %s | %s%s |\n", prefix+d.name, initial, choices, strings.ReplaceAll(d.help, "|", `\|`))
		if d.value.Kind() == reflect.Map {
			text += rows(prefix+d.name+".NAME.", d.inner)
		} else {
			text += rows(prefix+d.name+".", d.inner)
		}
	}
	return text
}

func reference() string {
	page := "# Settings\n\nEvery setting of the [configuration file](configuration.md). A dot stands for nesting: `tls.ca` is `tls: {ca: FILE}`.\n" +
		"This page is made from the options structs by `go test ./config -update`. `crossmq schema` prints the same [for editors](installing.md#editors).\n"
	section := func(title string, all []description) {
		if table := rows("", all); table != "" {
			page += "\n## " + title + "\n\n| Setting | Default | Meaning |\n|---|---|---|\n" + table
		}
	}
	c := newCatalogue()
	section("Bridge", c.bridge)
	section("Route", c.route)
	section("Exit", c.exit)
	section("Every endpoint", c.endpoint)
	section("Every connector", c.connector)
	section("A list of servers", slices.Concat(c.list, c.rank))
	section("Every listener", c.listener)
	for _, p := range protocols {
		section(p.title+" connector", p.connect.describe())
		section(p.title+" listener", p.listen.describe())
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
