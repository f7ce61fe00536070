package lab

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Java compiles conformance/java/PROGRAM.java, with any neighbours that it
// uses, and returns the command that runs it, not yet started. Qpid JMS,
// kafka-clients, IBM's MQ classes and Gson are on the class path. It needs no
// running broker. The process is killed when ctx ends.
func Java(ctx context.Context, program string, args ...string) (*exec.Cmd, error) {
	top, err := Root()
	if err != nil {
		return nil, err
	}
	jars, err := installJars(ctx, clientJars)
	if err != nil {
		return nil, err
	}
	sources := filepath.Join(top, "conformance", "java")
	paths, err := filepath.Glob(filepath.Join(sources, "*.java"))
	if err != nil {
		return nil, err
	}
	inputs := []string{program, jars}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, string(text))
	}
	classes, err := cached("classes", inputs, func(dir string) error {
		return run(exec.CommandContext(ctx, "javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC", "-proc:none",
			"-encoding", "UTF-8", "-cp", jars, "-sourcepath", sources, "-d", dir, filepath.Join(sources, program+".java")))
	})
	if err != nil {
		return nil, err
	}
	return exec.CommandContext(ctx, "java", append([]string{
		"-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-Dstdout.encoding=UTF-8",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
		"-cp", classes + string(os.PathListSeparator) + jars, program,
	}, args...)...), nil
}

// RunJava runs a program as Java does, to its end, and returns its standard
// output. It fails the test unless the program succeeds.
func RunJava(t testing.TB, stdin, program string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	cmd, err := Java(ctx, program, args...)
	if err != nil {
		t.Fatal(err)
	}
	return Output(t, cmd, stdin)
}

// RunInArtemis runs conformance/java/PROGRAM.java as RunJava does, but with the
// broker's own classes on the class path in place of the clients'.
func RunInArtemis(t testing.TB, stdin, program string) string {
	t.Helper()
	top, err := Root()
	if err != nil {
		t.Fatal(err)
	}
	jars, err := installJars(t.Context(), artemisJars)
	if err != nil {
		t.Fatal(err)
	}
	return Output(t, exec.CommandContext(t.Context(), "java", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=off", "-cp", jars, filepath.Join(top, "conformance", "java", program+".java")), stdin)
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
