//go:build lab

package conformance

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/crossmq/crossmq/codec"
)

func singleByteCCSIDs() (all []int) {
	for _, ccsid := range codec.CCSIDs() {
		if ccsid != codec.UTF8 && !codec.IsUTF16(ccsid) && !codec.IsWide(ccsid) {
			all = append(all, ccsid)
		}
	}
	return all
}

func everyByte() []byte {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return all
}

// differingBytes returns, in hexadecimal, the bytes that theirs reads as another character. Bytes that it leaves
// undefined do not count.
func differingBytes(t *testing.T, ccsid int, theirs string) (differing string) {
	t.Helper()
	ours, _, err := codec.Convert(nil, everyByte(), codec.Charset{CCSID: ccsid}, codec.Charset{CCSID: codec.UTF8},
		codec.Options{Newline: codec.Table, Substitute: true})
	a, b := []rune(string(ours)), []rune(theirs)
	if err != nil || len(b) != 256 {
		t.Fatalf("CCSID %d: %d characters, %v", ccsid, len(b), err)
	}
	for i := range a {
		if a[i] != b[i] && b[i] != '\uFFFD' {
			differing += fmt.Sprintf("%02x", i)
		}
	}
	return differing
}

// notInICU is ISO 8859-16, which Java has.
const notInICU = 28606

func icuName(ccsid int) string {
	return cmp.Or(map[int]string{873: "ISO-8859-11", 919: "ISO-8859-10", 28604: "ISO-8859-14"}[ccsid], "ibm-"+strconv.Itoa(ccsid))
}

func TestCCSIDsAgreeWithICU(t *testing.T) {
	known := map[int]string{
		// IBM's PC pages rotate three control characters; Windows and Java do not.
		437: "1a1c7fe6", 850: "1a1c7f", 858: "1a1c7f", 874: "1a1c7fa0dbdcdddefcfdfeff",
		// ICU keeps each older edition of a page, where crossmq has the latest.
		813: "b4b7", 4909: "b4b7", 916: "afb7", 1250: "80", 1251: "88", 1252: "808e9e", 1253: "80aa", 5349: "aa", 1254: "80", 1255: "80",
		1256: "808a8f989a9f", 5352: "8a8f989a9f", 1257: "808d8e8f9d9e", 5353: "8d8e8f9d9e", 1258: "80",
	}
	for _, ccsid := range singleByteCCSIDs() {
		if ccsid == notInICU {
			continue
		}
		cmd := exec.CommandContext(t.Context(), "uconv", "--from-callback", "escape-unicode", "-t", "utf-8", "-f", icuName(ccsid))
		cmd.Stdin = bytes.NewReader(everyByte())
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("uconv (of ICU) for CCSID %d: %v", ccsid, err)
		}
		if got := differingBytes(t, ccsid, icuEscape.ReplaceAllString(string(out), "\uFFFD")); got != known[ccsid] {
			t.Errorf("CCSID %d differs at %q, want %q", ccsid, got, known[ccsid])
		}
	}
}

var icuEscape = regexp.MustCompile(`%X[0-9A-F]{2}`)

func TestCCSIDsAgreeWithJava(t *testing.T) {
	type page struct {
		CCSID   int    `json:"ccsid"`
		Name    string `json:"name"`
		Data    string `json:"data"`
		IBMName string `json:"ibmName"`
		Text    string `json:"text"`
	}
	var pages []page
	for _, ccsid := range singleByteCCSIDs() {
		if name := codec.JavaName(ccsid); name != strconv.Itoa(ccsid) && ccsid != 919 && ccsid != 28604 { // Java lacks those two
			pages = append(pages, page{CCSID: ccsid, Name: name, Data: hex.EncodeToString(everyByte())})
		}
	}
	// Java has newline rules of its own, and reads one byte of the Turkish page as another sign.
	known := map[int]string{1047: "1525", 1026: "159a"}
	for _, p := range pages {
		if codec.IsEBCDIC(p.CCSID) {
			known[p.CCSID] = cmp.Or(known[p.CCSID], "15")
		}
	}
	for i, p := range askIBM(t, "decode", pages) {
		if got := differingBytes(t, p.CCSID, p.Text); got != known[p.CCSID] || p.Name != pages[i].Name {
			t.Errorf("CCSID %d, which Java calls %s, differs at %q, want %q", p.CCSID, p.Name, got, known[p.CCSID])
		}
		if p.IBMName != p.Name && p.IBMName != "" && p.IBMName != "x-IBM921" { // the last is ISO 8859-13
			t.Errorf("IBM's classes call CCSID %d %q, not %s", p.CCSID, p.IBMName, p.Name)
		}
	}
}
