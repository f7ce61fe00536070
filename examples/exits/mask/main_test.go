package main

import (
	"encoding/hex"
	"testing"

	"golang.org/x/text/encoding/charmap"

	"github.com/crossmq/crossmq/exits/exitstest"
)

func ebcdic(text string) string {
	data, _ := charmap.CodePage037.NewEncoder().Bytes([]byte(text))
	return `{"text": {"bytes": "` + hex.EncodeToString(data) + `"}, "ccsid": 37}`
}

func TestMask(t *testing.T) {
	exit := newExit()
	exitstest.Start(t, exit, "card, CVV")
	for _, c := range [][2]string{
		{`{"properties": {"Card": 1, "a": 2, "card": "3"}, "text": "hello"}`, `{"properties": {"Card": "****", "a": 2, "card": "****"}, "text": "hello"}`},
		{`{"map": {"a": [{"map": {"cvv": 1}}], "b": "card"}}`, `{"map": {"a": [{"map": {"cvv": "****"}}], "b": "card"}}`},
		{
			`{"text": "\ufeff{\"n\": 1e999, \"a\": [\"card\", {\"c\\u0061rd\" : {\"x\": 1} }],\r\n\"cvv\":123 }"}`,
			`{"text": "\ufeff{\"n\": 1e999, \"a\": [\"card\", {\"c\\u0061rd\" : \"****\" }],\r\n\"cvv\":\"****\" }"}`,
		},
		{ebcdic(`{"card": "4111", "é": 1}`), ebcdic(`{"card": "****", "é": 1}`)},
		{`{"bytes": "00ff"}`, `{"bytes": "00ff"}`},
		{`{"text": null}`, `{"text": null}`},
	} {
		exitstest.Expect(t, exit, c[0], c[1])
	}
	for _, m := range []string{`{"text": "<Card>4111</Card>"}`, `{"text": "{\"card\": 4111"}`, ebcdic("card=4111"), `{"text": {"bytes": "78"}, "ccsid": 9}`} {
		if _, verdict := exitstest.Run(t, exit, m); verdict == nil {
			t.Errorf("%s passed", m)
		}
	}
	if newExit().Start(" ,") == nil {
		t.Error("started with nothing to mask")
	}
}
