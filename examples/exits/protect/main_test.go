package main

import (
	"bytes"
	"crypto/ed25519"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/exits"
)

const secret = "pay 100 to 4111"

func start(t testing.TB, settings string) (exits.Exit, error) {
	t.Helper()
	seed := bytes.Repeat([]byte{3}, 32)
	settings = strings.NewReplacer(
		"OLD", `"old": "`+strings.Repeat("01", 32)+`"`, "NEW", `"new": "`+strings.Repeat("02", 32)+`"`,
		"SIGN", fmt.Sprintf(`"sign_with": "hq", "signing_key": "%x"`, seed),
		"TRUST", fmt.Sprintf(`"trusted": {"hq": "%x"}`, ed25519.NewKeyFromSeed(seed).Public()),
	).Replace(settings)
	exit, path := newExit(), filepath.Join(t.TempDir(), "policy.json")
	if err := os.WriteFile(path, []byte("\uFEFF{"+settings+"}\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	return exit, exit.Start(path)
}

func started(t testing.TB, settings string) exits.Exit {
	t.Helper()
	exit, err := start(t, settings)
	if err != nil {
		t.Fatal(err)
	}
	return exit
}

func sent(t testing.TB, settings string) []byte {
	t.Helper()
	data, err := started(t, settings).Send([]byte(secret))
	if err != nil || bytes.Contains(data, []byte(secret)) == strings.Contains(settings, "encrypt_with") {
		t.Fatalf("%s sent %q, %v", settings, data, err)
	}
	return data
}

const (
	plain     = `"policy": "pass"`
	encrypted = `"keys": {OLD}, "encrypt_with": "old"`
	both      = encrypted + `, SIGN, TRUST`
)

func TestPolicies(t *testing.T) {
	for _, c := range []struct{ sender, receiver, refusal string }{
		{both, both, ""},
		{`SIGN`, `TRUST`, ""},
		{encrypted, `"keys": {OLD, NEW}, "encrypt_with": "new"`, ""},
		{encrypted, `"keys": {NEW}`, `known key (key "old")`},
		{encrypted, `"policy": "remove", "keys": {OLD}`, ""},
		{plain, `"policy": "remove", "keys": {OLD}`, ""},
		{plain, encrypted, "requires protection"},
		{`SIGN`, both, "not encrypted"},
		{encrypted + `, SIGN`, encrypted, "trusted key"},
		{encrypted, both, "cut short"},
	} {
		got, err := started(t, c.receiver).Receive(sent(t, c.sender))
		if c.refusal == "" && string(got) != secret || c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
	data := sent(t, both)
	if got, err := started(t, plain).Receive(data); err != nil || !bytes.Equal(got, data) {
		t.Errorf("pass changed the data: %v", err)
	}
	if _, err := started(t, `"keys": {OLD}, SIGN`).Send(nil); err == nil {
		t.Error("sent in the clear, although there are keys")
	}
}

func TestAnyDamageIsRefused(t *testing.T) {
	for _, settings := range []string{both, encrypted, `SIGN, TRUST`} {
		exit, data := started(t, settings), sent(t, settings)
		for i := range data {
			flipped := bytes.Clone(data)
			flipped[i] ^= 1
			for _, damaged := range [][]byte{flipped, data[:i]} {
				if _, err := exit.Receive(damaged); err == nil {
					t.Errorf("%s: damage at byte %d passed", settings, i)
				}
			}
		}
	}
}

func TestBadPolicies(t *testing.T) {
	for _, settings := range []string{``, `"policy": "x"`, `"keys": {"k": "01"}`, `"keys": {"k": null}`, `"keys": {OLD}, "encrypt_with": "new"`, `"sign_with": "hq", TRUST`, `"typo": 1, TRUST`} {
		if _, err := start(t, settings); err == nil {
			t.Errorf("%s was taken", settings)
		}
	}
}

func FuzzReceive(f *testing.F) {
	exit := started(f, both)
	f.Add(sent(f, both))
	f.Add([]byte(magic + "\x00\x00forged"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := exit.Receive(data); err == nil && string(got) != secret {
			t.Errorf("%q passed", got)
		}
	})
}
