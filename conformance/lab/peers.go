package lab

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

var camelJars = []string{
	slf4j,
	"org.apache.camel:camel-main:4.22.3",
	"org.apache.camel:camel-kafka:4.22.3",
	"org.apache.camel:camel-jms:4.22.3",
	"org.apache.qpid:qpid-jms-client:2.10.0",
}

// Camel installs Apache Camel, compiles conformance/java/camel/CamelBridge.java, and returns the class path of both.
func Camel(ctx context.Context) (string, error) {
	top, err := Root()
	if err != nil {
		return "", err
	}
	jars, err := installJars(ctx, camelJars)
	if err != nil {
		return "", err
	}
	source := filepath.Join(top, "conformance", "java", "camel", "CamelBridge.java")
	text, err := os.ReadFile(source)
	if err != nil {
		return "", err
	}
	classes, err := cached("classes", []string{jars, string(text)}, func(dir string) error {
		return run(exec.CommandContext(ctx, "javac", "-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp", jars, "-d", dir, source))
	})
	return classes + string(os.PathListSeparator) + jars, err
}

// Prefix returns the folder in which Mosquitto, RabbitMQ and Erlang are installed.
func (l *Lab) Prefix() string { return filepath.Dir(filepath.Dir(l.MosquittoPub)) }

// Pid returns the process id of a broker, such as RabbitMQ. The work may be done by its children.
func Pid(broker string) (int, error) {
	dir, err := stateDir()
	if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(pidFile(dir, broker))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}
