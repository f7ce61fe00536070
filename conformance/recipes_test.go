//go:build lab

package conformance

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// recipe is a private copy of a folder of examples/, with a name of its own for "demo" and free ports for the fixed ones.
type recipe struct {
	dir, name string
	env       []string
}

func recipeRoot(t *testing.T) string {
	root, err := lab.Root()
	mustSucceed(t, err)
	return root
}

func recipeRead(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	mustSucceed(t, err)
	return string(text)
}

func newRecipe(t *testing.T, folder string) recipe {
	l, root, name := lab.Get(t), recipeRoot(t), lab.Name("recipe")
	top, err := os.MkdirTemp("", "recipe") // short, since it holds a socket
	mustSucceed(t, err)
	t.Cleanup(func() { os.RemoveAll(top) })
	private := strings.NewReplacer("demo", name, "127.0.0.1:18830", porttest.Addr(t), "127.0.0.1:18831", porttest.Addr(t))
	for _, folder := range []string{folder, "copybook"} {
		mustSucceed(t, os.Mkdir(filepath.Join(top, folder), 0o755))
		entries, err := os.ReadDir(filepath.Join(root, "examples", folder))
		mustSucceed(t, err)
		for _, entry := range entries {
			if entry.Type()&fs.ModeDir == 0 && filepath.Ext(entry.Name()) != "" { // not what a run by hand has left
				text := private.Replace(recipeRead(t, root, "examples", folder, entry.Name()))
				mustSucceed(t, os.WriteFile(filepath.Join(top, folder, entry.Name()), []byte(text), 0o644))
			}
		}
	}
	// A workspace lets go build in the copy as it does in the checkout.
	mustSucceed(t, os.WriteFile(filepath.Join(top, "go.mod"), []byte("module recipes\ngo 1.26.0\n"), 0o644))
	mustSucceed(t, os.WriteFile(filepath.Join(top, "go.work"), fmt.Appendf(nil, "go 1.26.0\nuse .\nuse %q\n", root), 0o644))
	binary, err := lab.Binary()
	mustSucceed(t, err)
	return recipe{filepath.Join(top, folder), name, append(os.Environ(),
		"PATH="+filepath.Dir(binary)+":"+filepath.Dir(l.MosquittoPub)+":"+os.Getenv("PATH"),
		"KAFKA_URL="+l.Kafka, "ARTEMIS_URL="+l.Artemis, "MQTT_URL="+l.MQTT)}
}

// shell returns a script that stops at its first failure. All that it starts ends with the test.
func (r recipe) shell(t *testing.T, script string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 2*lab.Patience)
	cmd := exec.CommandContext(ctx, "bash", "-e", "-o", "pipefail", "-c", "trap 'kill -9 $(jobs -p) 2>/dev/null || true' EXIT\n"+script)
	cmd.Dir, cmd.Env, cmd.SysProcAttr = r.dir, r.env, &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	t.Cleanup(cancel)
	return cmd
}

// recipeBlocks joins a page's fenced blocks of one language.
func recipeBlocks(page, language string) (text string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(page, -1) {
		text += match[1]
	}
	return text
}

func TestRecipesPrintWhatTheirPagesSay(t *testing.T) {
	t.Parallel()
	pages, _ := filepath.Glob(filepath.Join(recipeRoot(t), "examples", "*", "README.md"))
	if len(pages) == 0 {
		t.Fatal("there are no recipes")
	}
	for _, page := range pages {
		folder := filepath.Base(filepath.Dir(page))
		t.Run(folder, func(t *testing.T) {
			t.Parallel()
			r := newRecipe(t, folder)
			page := recipeRead(t, r.dir, "README.md")
			got, want := lab.Output(t, r.shell(t, recipeBlocks(page, "sh")), ""), recipeBlocks(page, "text")
			pattern := strings.NewReplacer(`\.\.\.`, ".*", " ", " +").Replace(regexp.QuoteMeta(regexp.MustCompile(" +").ReplaceAllString(want, " ")))
			if want == "" || !regexp.MustCompile(`\A`+pattern+`\z`).MatchString(got) {
				t.Errorf("the commands printed\n%s\nbut the page says\n%s", got, want)
			}
			for _, aside := range regexp.MustCompile("`(crossmq [^`]*)`").FindAllStringSubmatch(page, -1) {
				if lab.Output(t, r.shell(t, aside[1]), "") == "" {
					t.Errorf("%s printed nothing", aside[1])
				}
			}
		})
	}
}

func TestRecipeReturnsQpidJMSMessagesWhole(t *testing.T) {
	t.Parallel()
	r, jms := newRecipe(t, "jms-through-kafka"), qpidJMS{url: lab.Get(t).Artemis}
	lab.Start(t, r.shell(t, "exec crossmq run"))
	sent := jms.sendViews(t, r.name+".ORDERS.IN", jmsOfEveryKind())
	got := jms.receiveViews(t, r.name+".ORDERS.OUT", len(sent))
	byID := func(views []jmsView) map[string]jmsView { // groups are ordered each on its own
		all := map[string]jmsView{}
		for _, v := range views {
			all[v.Headers["JMSMessageID"]] = v
		}
		if len(all) != len(sent) {
			t.Fatalf("%d message ids, of %d messages", len(all), len(sent))
		}
		return all
	}
	if diff := cmp.Diff(byID(sent), byID(got)); diff != "" {
		t.Errorf("(-sent +got):\n%s", diff)
	}
}

func TestRecipeIsAnsweredByQpidJMS(t *testing.T) {
	t.Parallel()
	r := newRecipe(t, "mqtt-request-reply")
	lab.Start(t, r.shell(t, "exec crossmq run")).WaitLog(`source connected" from=devices`, 1)
	service, err := lab.Java(t.Context(), "JmsTalk", "answer", lab.Get(t).Artemis, r.name+".QUOTE.IN", "1")
	mustSucceed(t, err)
	lab.Start(t, service)
	ask := regexp.MustCompile("(?m)^mosquitto_rr .*").FindString(recipeRead(t, r.dir, "README.md"))
	if got, want := lab.Output(t, r.shell(t, ask), ""), r.name+"/quote/answer/7 ask-1 re bolt?\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
