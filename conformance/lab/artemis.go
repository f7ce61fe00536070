package lab

import (
	"os/exec"
	"path/filepath"
	"testing"
)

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
