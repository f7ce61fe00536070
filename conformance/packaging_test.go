//go:build lab

package conformance

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

const packagingVersion = "0.99.7"

// packagingShell runs a script in dir, and returns what it printed.
func packagingShell(t *testing.T, dir, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", append([]string{"-e", "-o", "pipefail", "-c", script, "bash"}, args...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOFLAGS=-buildvcs=auto") // Go's default, whatever this machine has set
	return lab.Output(t, cmd, "")
}

func packagingWrite(t *testing.T, text string, path ...string) string {
	t.Helper()
	name := filepath.Join(path...)
	mustSucceed(t, os.MkdirAll(filepath.Dir(name), 0o755))
	mustSucceed(t, os.WriteFile(name, []byte(text), 0o644))
	return name
}

// packagingReplace replaces each old text, which must be there, with the new one after it.
func packagingReplace(t *testing.T, text string, oldNew ...string) string {
	t.Helper()
	for i := 0; i < len(oldNew); i += 2 {
		if !strings.Contains(text, oldNew[i]) {
			t.Fatalf("%q is not in\n%s", oldNew[i], text)
		}
	}
	return strings.NewReplacer(oldNew...).Replace(text)
}

// The builds run one after another, so that each finds the packages of the last in Go's cache.
func TestPackaging(t *testing.T) {
	t.Parallel()
	origin := t.TempDir()
	// The release is of the files as they stand, committed or not.
	packagingShell(t, recipeRoot(t), `git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -x -C "$1"
		cd "$1"; git init -q; git add -A
		git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false commit -q -m Release
		git -c tag.gpgsign=false tag "v$2"`, origin, packagingVersion)
	clone := func(t *testing.T) string {
		dir := t.TempDir()
		packagingShell(t, dir, `git clone -q "file://$1" .`, origin)
		return dir
	}
	t.Run("clone", func(t *testing.T) {
		dir, bin := clone(t), t.TempDir()
		install := regexp.MustCompile(`(?m)^    (.*go install .*)`).FindStringSubmatch(recipeRead(t, dir, "docs", "installing.md"))
		if install == nil {
			t.Fatal("docs/installing.md has no go install")
		}
		packagingShell(t, dir, `export GOBIN="$1"; `+install[1], bin)
		mustSucceed(t, os.RemoveAll(dir))
		packagingMainJob(t, filepath.Join(bin, "crossmq"))
	})
	t.Run("deb", func(t *testing.T) { packagingDeb(t, clone(t)) })
	t.Run("container", func(t *testing.T) {
		image := packagingImage(t, clone(t))
		t.Run("sidecar", func(t *testing.T) { packagingSidecar(t, image) })
		t.Run("gateway", func(t *testing.T) { packagingGateway(t, image) })
	})
}

// packagingMainJob runs the README's configuration and commands with an installed binary.
func packagingMainJob(t *testing.T, binary string) {
	l, name, dir := lab.Get(t), lab.Name("installed"), t.TempDir()
	crossmq := func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), binary, args...)
		cmd.Dir, cmd.Env = dir, []string{"AMQP_PASSWORD=" + l.Password, "HOME=" + dir}
		return cmd
	}
	if got := lab.Output(t, crossmq("version"), ""); !strings.HasPrefix(got, "crossmq version v"+packagingVersion+" ") {
		t.Errorf("the release is v%s, but it says %s", packagingVersion, got)
	}
	config := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindStringSubmatch(recipeRead(t, recipeRoot(t), "README.md"))[1]
	packagingWrite(t, strings.ReplaceAll(packagingReplace(t, config,
		"127.0.0.1:5672", lab.Addr(l.Artemis), "127.0.0.1:9092", lab.Addr(l.Kafka), "127.0.0.1:1883", lab.Addr(l.MQTT),
		"billing", name, "ORDERS.IN", name, "events:orders", "events:"+name, "mq/orders", name,
	), "127.0.0.1:9414", porttest.Addr(t)), dir, "crossmq.yaml")
	onMosquitto := mosquittoMQ{mosquittoTools{l, "5"}}.subscribeViews(t, name)

	lab.Output(t, crossmq("check", "-c", "crossmq.yaml"), "")
	bridge := lab.Start(t, crossmq("run", "-c", "crossmq.yaml"))
	qpidJMS{url: l.Artemis}.send(t, name, []plainOrder{{mainframeText, "REQ-1", "north"}})
	lab.Output(t, crossmq("put", l.Artemis, name, "--text", "hello"), "")
	got := onMosquitto(2)
	if first := got[0]; first.Text != mainframeText || first.CCSID != 500 || first.Fields["jms.Cid"] != "String:REQ-1" ||
		first.Fields["usr.region"] != "String:north" || got[1].Text != "hello" {
		t.Errorf("IBM's classes read %+v", got)
	}
	if got := lab.Output(t, crossmq("get", l.Kafka, name, "-n", "1", "--timeout", "1m"), ""); !strings.Contains(got, mainframeText) {
		t.Errorf("Kafka has %s", got)
	}
	bridge.Stop()
}

// packagingDeb makes the release for this machine alone, and unpacks its .deb into a root of its own.
func packagingDeb(t *testing.T, clone string) {
	goreleaser, err := lab.Goreleaser(t.Context())
	mustSucceed(t, err)
	native := packagingWrite(t, packagingReplace(t, recipeRead(t, clone, ".goreleaser.yaml"),
		"[linux, darwin, windows]", "[linux]", "[amd64, arm64]", "["+runtime.GOARCH+"]"), t.TempDir(), "native.yaml")
	packagingShell(t, clone, `"$1" check; "$1" release --config "$2"`, goreleaser, native)
	dist, root := filepath.Join(clone, "dist"), t.TempDir()
	deb, archive := "crossmq_"+packagingVersion+"_"+runtime.GOARCH+".deb", "crossmq_"+packagingVersion+"_linux_"+runtime.GOARCH
	for _, name := range []string{deb, archive + ".tar.gz"} {
		if line := fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(recipeRead(t, dist, name))), name); !strings.Contains(recipeRead(t, dist, "checksums.txt"), line) {
			t.Errorf("checksums.txt lacks %s", line)
		}
	}
	listing := packagingShell(t, dist, `dpkg-deb --extract "$1" "$2"; dpkg-deb --contents "$1"; dpkg-deb --info "$1" conffiles
		tar -xOf "$3.tar.gz" "$3/crossmq" | cmp - "$2/usr/bin/crossmq"`, deb, root, archive)
	for _, line := range []string{
		`drwxr-x--- root/crossmq .* \./etc/crossmq/`, `-rw-r----- root/crossmq .* \./etc/crossmq/crossmq\.yaml`,
		`-rwxr-xr-x root/root .* \./usr/bin/crossmq`, `/etc/crossmq/crossmq\.yaml`,
	} {
		if !regexp.MustCompile("(?m)^" + line + "$").MatchString(listing) {
			t.Errorf("no line is %s in\n%s", line, listing)
		}
	}

	unit := packagingReplace(t, recipeRead(t, root, "lib/systemd/system/crossmq.service"), "/usr/bin/", root+"/usr/bin/", "/etc/", root+"/etc/")
	packagingWrite(t, unit, root, "crossmq.service")
	// systemd only warns of a key that it does not know.
	if said := packagingShell(t, root, `systemd-analyze verify --recursive-errors=no ./crossmq.service 2>&1`); said != "" {
		t.Errorf("systemd-analyze: %s", said)
	}
	packagingShell(t, root, `usr/bin/crossmq check -c etc/crossmq/crossmq.yaml`)
	mustSucceed(t, os.RemoveAll(clone))
	packagingMainJob(t, filepath.Join(root, "usr/bin/crossmq"))
}

// packagingContainer is what the Dockerfile's last stage holds. No container engine makes it.
type packagingContainer struct {
	root, user string
	command    []string
}

// packagingImage follows the Dockerfile, with this machine's Go in place of the first stage's image.
func packagingImage(t *testing.T, clone string) packagingContainer {
	stage, c := t.TempDir(), packagingContainer{root: t.TempDir()}
	for line := range strings.Lines(packagingReplace(t, recipeRead(t, clone, "Dockerfile"), " /image", " "+stage+"/image", " /writable", " "+stage+"/writable")) {
		switch instruction, rest, _ := strings.Cut(strings.TrimSpace(line), " "); {
		case instruction == "RUN" && rest != "go mod download": // the build fetches what it needs
			packagingShell(t, clone, rest)
		case instruction == "COPY" && strings.HasPrefix(rest, "--from"):
			words := strings.Fields(rest)
			mustSucceed(t, os.CopyFS(filepath.Join(c.root, words[len(words)-1]), os.DirFS(words[len(words)-2])))
		case instruction == "USER":
			c.user, _, _ = strings.Cut(rest, ":")
		case instruction == "ENTRYPOINT" || instruction == "CMD":
			c.command = append(c.command, strings.FieldsFunc(rest, func(r rune) bool { return strings.ContainsRune(`[", ]`, r) })...)
		}
	}
	if c.user == "" || c.user == "0" {
		t.Fatalf("the image's user is %q", c.user)
	}
	tmp, err := os.Stat(filepath.Join(stage, "writable/tmp"))
	mustSucceed(t, err)
	if tmp.Mode().Perm() != 0o777 {
		t.Errorf("/tmp has the mode %v, so a tmpfs over it is closed to the image's user", tmp.Mode())
	}
	return c
}

// seal makes every folder read-only but the writable ones.
func (c packagingContainer) seal(t *testing.T, writable ...string) {
	chmod := func(mode fs.FileMode) {
		mustSucceed(t, filepath.WalkDir(c.root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() {
				return err
			}
			return os.Chmod(path, mode)
		}))
	}
	chmod(0o555)
	t.Cleanup(func() { chmod(0o755) })
	for _, path := range writable {
		mustSucceed(t, os.Chmod(filepath.Join(c.root, path), 0o755))
	}
}

// exec returns a command that runs as the image's user, with no capabilities, and sees no other files than the image's.
func (c packagingContainer) exec(t *testing.T, env []string, command ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "unshare", append([]string{"--map-user", c.user, "--map-group", c.user, "--root", c.root}, command...)...)
	cmd.Env = append([]string{"PATH=/usr/bin"}, env...)
	return cmd
}
