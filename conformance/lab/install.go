package lab

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// What the lab installs. Each list gets a directory of its own in the cache.
var (
	condaPackages = []string{"rabbitmq-server=4.2.5", "mosquitto=2.0.20"}
	kafkaJars     = []string{slf4j, "org.slf4j:slf4j-api:2.0.17", "org.apache.kafka:kafka_2.13:4.4.0"}
	artemisJars   = []string{
		slf4j,
		"org.apache.artemis:artemis-jakarta-server:2.57.0",
		"org.apache.artemis:artemis-amqp-protocol:2.57.0",
		"org.apache.artemis:artemis-mqtt-protocol:2.57.0",
	}
	clientJars = []string{
		slf4j,
		"org.apache.qpid:qpid-jms-client:2.10.0",
		"org.apache.qpid:protonj2-client:1.5.0",
		"org.apache.kafka:kafka-clients:4.4.0",
		"com.ibm.mq:com.ibm.mq.allclient:9.4.5.0",
		"com.google.code.gson:gson:2.13.2",
	}
	camelJars = []string{
		slf4j,
		"org.apache.camel:camel-main:4.22.3",
		"org.apache.camel:camel-kafka:4.22.3",
		"org.apache.camel:camel-jms:4.22.3",
		"org.apache.qpid:qpid-jms-client:2.10.0",
	}
)

const (
	slf4j      = "org.slf4j:slf4j-simple:2.0.17"
	copyPlugin = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
)

// checkTools names every program that the lab needs and PATH lacks.
func checkTools() error {
	var missing []error
	for _, tool := range [][2]string{
		{"java", "Java 17 or later"},
		{"javac", "a JDK, 17 or later"},
		{"mvn", "Maven"},
		{"micromamba", "micromamba"},
	} {
		if _, err := exec.LookPath(tool[0]); err != nil {
			missing = append(missing, fmt.Errorf("%s is not on PATH: install %s", tool[0], tool[1]))
		}
	}
	return errors.Join(missing...)
}

// cached returns a directory in the user's cache that depends only on inputs.
// It calls fill, once among all processes, to create it.
func cached(kind string, inputs []string, fill func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256([]byte(strings.Join(inputs, "\x00")))
	dir := filepath.Join(cache, "crossmq-lab", fmt.Sprintf("%s-%x", kind, sum[:6]))
	held, err := lock(dir + ".lock")
	if err != nil {
		return "", err
	}
	defer held.Close()
	complete := filepath.Join(dir, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := fill(dir); err != nil {
		return "", err
	}
	return dir, os.WriteFile(complete, nil, 0o644)
}

// installConda returns the prefix that holds the packages.
func installConda(ctx context.Context, packages ...string) (string, error) {
	return cached("conda", packages, func(dir string) error {
		args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--override-channels", "--channel", "conda-forge"}
		return run(exec.CommandContext(ctx, "micromamba", append(args, packages...)...))
	})
}

// installJars returns the class path of the artifacts and all that they need.
func installJars(ctx context.Context, artifacts []string) (string, error) {
	dir, err := cached("jars", artifacts, func(dir string) error {
		var pom strings.Builder
		pom.WriteString("<project><modelVersion>4.0.0</modelVersion><groupId>crossmq</groupId>" +
			"<artifactId>lab</artifactId><version>0</version><dependencies>")
		for _, artifact := range artifacts {
			part := strings.Split(artifact, ":")
			fmt.Fprintf(&pom, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId>"+
				"<version>%s</version></dependency>", part[0], part[1], part[2])
		}
		pom.WriteString("</dependencies></project>")
		file := filepath.Join(dir, "pom.xml")
		if err := writeFile(file, []byte(pom.String())); err != nil {
			return err
		}
		return run(exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--file", file, copyPlugin, "-DoutputDirectory="+dir))
	})
	return filepath.Join(dir, "*"), err
}

// run waits for cmd, and puts its output in the error if it fails.
func run(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, out)
	}
	return nil
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

// Goreleaser installs goreleaser if the cache lacks it, and returns the program's path.
func Goreleaser(ctx context.Context) (string, error) {
	dir, err := installConda(ctx, "goreleaser=2.11.2")
	return filepath.Join(dir, "bin", "goreleaser"), err
}

// KubernetesValidate does the same for kubernetes-validate, which holds Kubernetes' own schemas.
func KubernetesValidate(ctx context.Context) (string, error) {
	const pinned = "kubernetes-validate==1.37.0"
	dir, err := cached("python", []string{pinned}, func(dir string) error {
		if err := run(exec.CommandContext(ctx, "python3", "-m", "venv", dir)); err != nil {
			return err
		}
		return run(exec.CommandContext(ctx, filepath.Join(dir, "bin", "pip"), "install", "--quiet", pinned))
	})
	return filepath.Join(dir, "bin", "kubernetes-validate"), err
}
