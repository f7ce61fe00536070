package variant

import (
	"strings"
	"testing"
)

func TestEveryBugFindsItsPlace(t *testing.T) {
	root, err := repository()
	if err != nil {
		t.Fatal(err)
	}
	for _, bug := range Bugs() {
		if _, err := apply(root, []Change{bug.Change}); err != nil {
			t.Error(err)
		}
	}
}

func TestAnEditNeedsExactlyOnePlace(t *testing.T) {
	for _, old := range []string{"text that is gone", "func "} {
		err := Build(t.TempDir()+"/crossmq", Change{Name: "stale", Edits: []Edit{{File: "bridge/window.go", Old: old}}})
		if err == nil || !strings.Contains(err.Error(), "variant stale: bridge/window.go must hold") {
			t.Errorf("%q: %v", old, err)
		}
	}
}
