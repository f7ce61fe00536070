package config

import (
	"os"
	"path/filepath"
	"testing"
)

const locatable = "admin: '127.0.0.1:9414' # here\ndata_dir: data\nadmin_tls:\n  cert: c.pem\n"

func locateText(t *testing.T, text string) (found bool) {
	path := filepath.Join(t.TempDir(), "crossmq.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	remote, _ := Locate(path)
	dir := filepath.Dir(path)
	return remote.Address == "127.0.0.1:9414" && remote.DataDir == filepath.Join(dir, "data") && remote.TLS.Cert == filepath.Join(dir, "c.pem")
}

func TestABridgeIsLocatedWhateverElseIsWrong(t *testing.T) {
	for _, text := range []string{
		locatable + "name: ${UNSET_HERE}\nroutse: 1",
		"\uFEFF" + locatable + "routes: {r: [",
		"routes:\n\t- tab\n" + locatable,
		locatable + "name: a\nname: b",
		locatable + "---\nname: b",
	} {
		if !locateText(t, text) {
			t.Errorf("not found in %q", text)
		}
	}
}

func FuzzLocate(f *testing.F) {
	f.Add(locatable + "routes: [")
	f.Add("admin\n: [\ndata_dir: *a\nadmin_hosts: {")
	f.Fuzz(func(t *testing.T, text string) { locateText(t, text) })
}
