//go:build lab

package conformance

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

func TestKubernetesManifestsFitItsSchemas(t *testing.T) {
	t.Parallel()
	validator, err := lab.KubernetesValidate(t.Context())
	mustSucceed(t, err)
	validate := func(path string) ([]byte, error) {
		return exec.CommandContext(t.Context(), validator, "--strict", "--kubernetes-version", "1.33", path).CombinedOutput()
	}
	for _, name := range []string{"sidecar.yaml", "gateway.yaml"} {
		path := filepath.Join(recipeRoot(t), "deploy", "kubernetes", name)
		if out, err := validate(path); err != nil || strings.Contains(string(out), "WARN") {
			t.Errorf("%v: %s", err, out)
		}
		misspelt := packagingWrite(t, packagingReplace(t, recipeRead(t, path), "livenessProbe", "livelinessProbe"), t.TempDir(), name)
		if out, err := validate(misspelt); err == nil {
			t.Errorf("a misspelt key passes: %s", out)
		}
	}
}

// packagingManifest has the fields of a ConfigMap and a StatefulSet that a pod's behaviour depends on.
type packagingManifest struct {
	Data map[string]string
	Spec struct {
		Claims   []struct{ Metadata struct{ Name string } } `yaml:"volumeClaimTemplates"`
		Template struct {
			Spec struct {
				Grace      int                     `yaml:"terminationGracePeriodSeconds"`
				Sidecars   []packagingPodContainer `yaml:"initContainers"`
				Containers []packagingPodContainer
			}
		}
	}
}

type packagingProbe struct {
	Get struct{ Path, Port string } `yaml:"httpGet"`
}

type packagingPodContainer struct {
	Name  string
	Env   []struct{ Name string }
	Ports []struct {
		Name string
		Port int `yaml:"containerPort"`
	}
	Startup   packagingProbe `yaml:"startupProbe"`
	Liveness  packagingProbe `yaml:"livenessProbe"`
	Readiness packagingProbe `yaml:"readinessProbe"`
	Mounts    []struct {
		Name    string
		Path    string `yaml:"mountPath"`
		SubPath string `yaml:"subPath"`
	} `yaml:"volumeMounts"`
}

// packagingPod does for the crossmq container of a manifest what a kubelet would.
type packagingPod struct {
	packagingContainer
	t             *testing.T
	spec          packagingPodContainer
	config, admin string
}

func newPackagingPod(t *testing.T, image packagingContainer, file string) *packagingPod {
	var m packagingManifest
	documents := yaml.NewDecoder(strings.NewReader(recipeRead(t, recipeRoot(t), "deploy", "kubernetes", file)))
	for err := documents.Decode(&m); !errors.Is(err, io.EOF); err = documents.Decode(&m) {
		mustSucceed(t, err)
	}
	pod := m.Spec.Template.Spec
	all := append(pod.Sidecars, pod.Containers...)
	p := &packagingPod{packagingContainer: image, t: t, config: m.Data["crossmq.yaml"], admin: porttest.Addr(t)}
	p.spec, p.root = all[slices.IndexFunc(all, func(c packagingPodContainer) bool { return c.Name == "crossmq" })], t.TempDir()
	syscall.ForkLock.RLock() // a child that another test forks would hold the binary open, and it could not be run
	err := os.CopyFS(p.root, os.DirFS(image.root))
	syscall.ForkLock.RUnlock()
	mustSucceed(t, err)

	var settings struct {
		DataDir string        `yaml:"data_dir"`
		Drain   time.Duration `yaml:"drain_timeout"`
	}
	mustSucceed(t, yaml.Unmarshal([]byte(p.config), &settings))
	if grace := time.Duration(pod.Grace) * time.Second; grace <= settings.Drain || settings.Drain == 0 {
		t.Errorf("the grace period is %v, and drain_timeout %v", grace, settings.Drain)
	}
	// A failing probe of these two restarts the container, which ends no outage.
	if p.spec.Startup.Get.Path != "/healthz" || p.spec.Liveness.Get.Path != "/healthz" {
		t.Errorf("the startup probe is %s, and the liveness probe %s", p.spec.Startup.Get.Path, p.spec.Liveness.Get.Path)
	}
	var mounts []string
	persistent := false
	for _, mount := range p.spec.Mounts {
		if mount.SubPath != "" {
			t.Errorf("%s has a subPath, which Kubernetes never updates", mount.Name)
		}
		persistent = persistent || mount.Name == m.Spec.Claims[0].Metadata.Name && strings.HasPrefix(settings.DataDir, mount.Path+"/")
		mustSucceed(t, os.MkdirAll(filepath.Join(p.root, mount.Path), 0o755))
		mounts = append(mounts, mount.Path)
	}
	if !persistent {
		t.Errorf("%s is on no persistent volume", settings.DataDir)
	}
	p.seal(t, mounts...)
	p.project(p.config)
	mustSucceed(t, os.Symlink("..data/crossmq.yaml", filepath.Join(p.root, "etc/crossmq/crossmq.yaml")))
	return p
}

// project writes the ConfigMap into a new folder, and swaps a link to it.
func (p *packagingPod) project(config string) {
	dir, version := filepath.Join(p.root, "etc/crossmq"), lab.Name("..version")
	packagingWrite(p.t, config, dir, version, "crossmq.yaml")
	mustSucceed(p.t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
	mustSucceed(p.t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
}

func (p *packagingPod) run(command ...string) *exec.Cmd {
	return p.exec(p.t, []string{p.spec.Env[0].Name + "=pod-0"}, command...)
}

// start checks the configuration as it is shipped, starts it with the replacements, and waits for each probe to pass.
func (p *packagingPod) start(oldNew ...string) *lab.Process {
	t, port := p.t, p.spec.Ports[0]
	lab.Output(t, p.run("crossmq", "check", "-c", "/etc/crossmq/crossmq.yaml"), "")
	p.config = packagingReplace(t, p.config, append(oldNew, fmt.Sprintf(`":%d"`, port.Port), p.admin)...)
	p.project(p.config)
	bridge := lab.Start(t, p.run(p.command...))
	for _, probe := range []packagingProbe{p.spec.Startup, p.spec.Liveness, p.spec.Readiness} {
		if probe.Get.Port != port.Name {
			t.Errorf("a probe is for the port %q", probe.Get.Port)
		}
		for deadline := time.Now().Add(lab.Patience); !p.passes(probe); time.Sleep(50 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s never passed", probe.Get.Path)
			}
		}
	}
	lab.Output(t, p.run("crossmq", "status", "-c", "/etc/crossmq/crossmq.yaml"), "")
	return bridge
}

func (p *packagingPod) passes(probe packagingProbe) bool {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Get("http://" + p.admin + probe.Get.Path)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// The sidecar starts while there is no Kafka, and a changed ConfigMap then tells it of one.
func packagingSidecar(t *testing.T, image packagingContainer) {
	l, name, listener, nowhere := lab.Get(t), lab.Name("pod"), porttest.Addr(t), "kafka://"+porttest.Addr(t)
	p := newPackagingPod(t, image, "sidecar.yaml")
	bridge := p.start("127.0.0.1:1883", listener, "kafka://kafka.example:9092", nowhere, "events:readings", "events:"+name)
	lab.Output(t, exec.CommandContext(t.Context(), l.MosquittoPub, "-L", "mqtt://"+listener+"/readings/a", "-q", "1", "-m", "kept"), "")
	p.project(packagingReplace(t, p.config, nowhere, l.Kafka))
	if got := lab.Crossmq(t, "", "get", l.Kafka, name, "-n", "1", "--timeout", "1m"); !strings.Contains(got, fmt.Sprintf(`"bytes":"%x"`, "kept")) {
		t.Errorf("Kafka has %s", got)
	}
	bridge.Stop()
}

func packagingGateway(t *testing.T, image packagingContainer) {
	l, name := lab.Get(t), lab.Name("pod")
	p := newPackagingPod(t, image, "gateway.yaml")
	packagingWrite(t, l.Password, p.root, "run/secrets/crossmq/amqp-password")
	lab.Crossmq(t, "", "put", l.Kafka, name, "--text", "shared")
	bridge := p.start("name: gateway", "name: "+name, "kafka://kafka.example:9092", l.Kafka, "amqp://broker.example:5672", l.Artemis,
		"events:orders", "events:"+name, "ORDERS.IN", name)
	if got := lab.Crossmq(t, "", "get", l.Artemis, name, "-n", "1", "--timeout", "1m"); !strings.Contains(got, `"shared"`) {
		t.Errorf("Artemis has %s", got)
	}
	bridge.Stop()
}
