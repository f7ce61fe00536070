package config

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// outward matches whatever names a file or a program, and a URL's query whose escapes could hide such a name.
var outward = regexp.MustCompile(`(?is)_file|copybook|\b(cert|key|ca)\b|^exits$|file:|unix:|\?.*%`)

// reachesOut reports whether loading might read the environment, or a file other than the configuration.
func reachesOut(node *yaml.Node) bool {
	expanded, _ := expand(node.Value, nil)
	return expanded != node.Value || outward.MatchString(node.Value) || slices.ContainsFunc(node.Content, reachesOut)
}

// FuzzLoad wants an error that names the file, or routes and endpoints that a second load finds unchanged.
func FuzzLoad(f *testing.F) {
	valid := []string{
		sound,
		"\uFEFF" + strings.ReplaceAll(sound, "\n", "\r\n"),
		sound + "    selector: a > 1\n    unmatched: drop\n    dead_letter: local:dead\ndata_dir: data\n",
		`name: n
endpoints:
  app: {listen: "mqtt://127.0.0.1:1883", max_queued_bytes: 1.5MB}
  one: &one {connect: "cmq://127.0.0.1?max_message_size=64KiB"}
  two: {<<: *one, connect: ["amqp://127.0.0.1:1", "amqp://127.0.0.1:2"], max_message_size: 4096}
routes:
  r: {from: "app:a/#", to: [one:A, two:B], max_in_flight: 10}
`,
	}
	for _, seed := range valid {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path := filepath.Join(t.TempDir(), "c.yaml")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if root, err := newService(path, quiet).newLoader().parse(); err == nil && reachesOut(root) {
			if slices.Contains(valid, text) {
				t.Fatal("a seed reaches outside its file")
			}
			return
		}
		s, err := Load(path, quiet)
		if err != nil {
			if slices.Contains(valid, text) || !strings.HasPrefix(err.Error(), path+":") {
				t.Fatalf("a valid file is refused, or the error names no place: %v", err)
			}
			return
		}
		for name, peer := range s.current.peers {
			if peer.MaxMessageSize <= 0 {
				t.Errorf("max_message_size of %s is %d", name, peer.MaxMessageSize)
			}
		}
		again, err := Load(path, quiet)
		if err != nil || !maps.Equal(again.current.peerDigests, s.current.peerDigests) || len(again.Bridge.Routes()) != len(s.Bridge.Routes()) {
			t.Fatalf("a second load differs: %v", err)
		}
		if files, err := os.ReadDir(filepath.Dir(path)); len(files) != 1 {
			t.Fatalf("loading left %v, %v", files, err)
		}
	})
}
