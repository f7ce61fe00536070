package config

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

func orFatal[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// schemaCompiler holds the schema as crossmq.json. Compiling checks it against draft 7's own schema.
func schemaCompiler(t *testing.T) (*jsonschema.Compiler, any) {
	document := orFatal(jsonschema.UnmarshalJSON(bytes.NewReader(orFatal(Schema())(t))))(t)
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("crossmq.json", document); err != nil {
		t.Fatal(err)
	}
	return compiler, document
}

func schemaValidator(t *testing.T) func(text string) error {
	compiler, _ := schemaCompiler(t)
	compiled := orFatal(compiler.Compile("crossmq.json"))(t)
	return func(text string) error {
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			t.Fatal(err)
		}
		return compiled.Validate(orFatal(jsonschema.UnmarshalJSON(bytes.NewReader(orFatal(json.Marshal(value))(t))))(t))
	}
}

func TestSchemaTakesEveryExample(t *testing.T) {
	validate, block, found := schemaValidator(t), regexp.MustCompile("(?s)```yaml\n(.*?)```"), map[string]int{}
	for _, top := range []string{"../README.md", "../docs", "../examples", "../deploy/debian"} {
		err := filepath.WalkDir(top, func(path string, _ fs.DirEntry, err error) error {
			var examples []string
			switch filepath.Ext(path) {
			case ".yaml":
				examples = append(examples, string(orFatal(os.ReadFile(path))(t)))
			case ".md":
				for _, match := range block.FindAllStringSubmatch(string(orFatal(os.ReadFile(path))(t)), -1) {
					examples = append(examples, match[1])
				}
			}
			for _, example := range examples {
				found[top]++
				if err := validate(example); err != nil {
					t.Errorf("%s: %v", path, err)
				}
			}
			return err
		})
		if err != nil || found[top] == 0 {
			t.Errorf("%s has %d examples: %v", top, found[top], err)
		}
	}
}

func TestSchemaAgreesWithTheParser(t *testing.T) {
	for name, value := range map[string]string{"URL": "mqtt://127.0.0.1", "N": "1", "WAIT": "3s", "ORDER": "key", "FLAG": "true", "PORT": "a:x"} {
		t.Setenv(name, value)
	}
	top := func(more string) string {
		return "name: n\nendpoints: {a: {connect: 'amqp://h'}}\nroutes: {r: {from: 'a:in', to: 'a:out'}}\n" + more
	}
	endpoint := func(settings string) string {
		return strings.Replace(top(""), "endpoints: {", "endpoints: {e: {"+settings+"}, ", 1)
	}
	route := func(settings string) string { return strings.Replace(top(""), "'a:out'", "'a:out', "+settings, 1) }
	validate := schemaValidator(t)
	// The second of each pair is the first with one mistake.
	for _, c := range [][2]string{
		{top("drain_timeout: 1m30s"), top("drain_timeuot: 1m30s")},
		{top("drain_timeout: ${WAIT}"), top("drain_timeout: 30")},
		{top("quota: 1.5 GiB"), top("quota: lots")},
		{top("tracing: 'http://h'\ntracing_sample: 0.5"), top("tracing: 'http://h'\ntracing_sample: half")},
		{top("quota: 4096"), top("quota: 0")},
		{top("exits:"), top("exits: [mask]")},
		{top("exits: {x: {command: [sh, -c, 1]}}"), top("exits: {x: {comand: [sh, -c, 1]}}")},
		{top("exits: {x.1: {command: sh}}"), top("exits: {x/1: {command: sh}}")},
		{top("instance: 1"), strings.TrimPrefix(top("instance: 1"), "name: n\n")},
		{route("order: Strict"), route("order: strictly")},
		{route("order: '${ORDER}'"), route("ordre: '${ORDER}'")},
		{route("store: false"), route("store: 1")},
		{route("reports: no"), route("reports: never")},
		{route("reports: '${FLAG}'"), route("reports: [true]")},
		{route("max_in_flight: '${N}'"), route("max_in_flight: many")},
		{route("dead_letter: '${PORT}'"), route("dead_letter: DEAD")},
		{route("exits: []"), route("exits: {x: {command: sh}}")},
		{route("selector: a = 1, unmatched: drop"), route("selector: a = 1, unmatched: skip")},
		{route("convert: {ccsid: 500}"), route("convert: {cssid: 500}")},
		{route("set: {a: {int: 2}, b: null}, rename: {c: d}, remove: e"), route("rename: [c, d]")},
		{top(""), strings.Replace(top(""), ", to: 'a:out'", "", 1)},
		{endpoint("connect: 'mqtt://h', version: 5, qos: 2"), endpoint("connect: 'mqtt://h', version: 4")},
		{endpoint("connect: 'MQTT://h', version: 3.1.1"), endpoint("connect: 'MQTT://h', group: g")},
		{endpoint("connect: 'kafka://h', sasl: scram-sha-256, user: u, password: 1234"), endpoint("connect: 'amqp://h', sasl: scram-sha-256")},
		{endpoint("connect: 'kafkas://h', tls: {min_version: 1.3}"), endpoint("connect: 'kafkas://h', tls: {minversion: 1.3}")},
		{endpoint("connect: 'cmq+unix:///s'"), endpoint("connect: 'kafak://h'")},
		{endpoint("connect: '${URL}', qos: 1"), endpoint("connect: '${URL}', qso: 1")},
		{endpoint("connect: ['amqp://h', 'amqp://i'], send: spread"), endpoint("connect: 'amqp://h', send: spread")},
		{endpoint("connect: ['${URL}', 'mqtt://i'], qos: 1"), endpoint("connect: ['amqp://h', 'amqp://i'], qos: 1")},
		{endpoint("connect: 'file://d', format: dump"), endpoint("listen: 'file://d'")},
		{endpoint("listen: 'ws://127.0.0.1', origins: ['https://a.example']"), endpoint("listen: 'amqp://127.0.0.1', origins: ['https://a.example']")},
		{endpoint("listen: 'cmq://127.0.0.1', allow_anonymous: true, users: {u: {publish: q}}"), endpoint("listen: 'cmq://127.0.0.1', allow_anonymous: true, users: {u: {pubish: q}}")},
		{endpoint("listen: '${URL}'"), endpoint("listen: '${URL}', connect: '${URL}'")},
		{endpoint("connect: 'amqp://h'"), endpoint("conect: 'amqp://h'")},
	} {
		for i, text := range c {
			_, parsed := load(t, text)
			if validated, sound := validate(text), i == 0; (parsed == nil) != sound || (validated == nil) != sound {
				t.Errorf("%s\nis sound: %v\nparser: %v\nschema: %v", text, sound, parsed, validated)
			}
		}
	}
}

func TestSchemaDescribesEachSettingAndTakesItsDefault(t *testing.T) {
	compiler, document := schemaCompiler(t)
	defaults := 0
	var visit func(pointer string, node any)
	visit = func(pointer string, node any) {
		object, _ := node.(map[string]any)
		for key, child := range object {
			visit(pointer+"/"+key, child)
		}
		if !strings.HasSuffix(filepath.ToSlash(filepath.Dir(pointer)), "/properties") {
			return
		}
		if object["description"] == "" {
			t.Errorf("%s has no description", pointer)
		}
		if value, has := object["default"]; has {
			defaults++
			if err := orFatal(compiler.Compile("crossmq.json#" + pointer))(t).Validate(value); err != nil {
				t.Errorf("the default of %s: %v", pointer, err)
			}
		}
	}
	if visit("", document); defaults == 0 {
		t.Error("no setting has a default")
	}
}
