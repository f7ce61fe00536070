package main

import (
	"strings"
	"testing"
)

func TestDemo(t *testing.T) {
	var out strings.Builder
	if err := demo(&out); err != nil || !strings.Contains(out.String(), "[OK]! pay 120,50 to Müller") {
		t.Fatalf("%v\n%s", err, &out)
	}
}
