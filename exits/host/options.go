package host

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// Options are the settings of one exit.
type Options struct {
	Command   []string      `yaml:"command" help:"The program and its arguments. A relative path starts at the configuration file's folder, where the exit also runs; a bare name is looked up in PATH."`
	Data      string        `yaml:"data" help:"The string that the exit's start call gets."`
	SHA256    string        `yaml:"sha256" help:"The SHA-256 that the program must have at every start, in hexadecimal."`
	SHA256Of  string        `yaml:"sha256_of" help:"The file that sha256 pins in place of the program, such as the script that an interpreter runs."`
	Processes int           `yaml:"processes" min:"1" max:"256" help:"How many processes share the load. Messages keep their order."`
	Timeout   time.Duration `yaml:"timeout" help:"How long the exit may take over one message before it is killed."`
	Env       []string      `yaml:"env" help:"NAME=value entries. Of the bridge's environment, the exit gets only PATH."`
}

// DefaultOptions returns the defaults.
func DefaultOptions() Options { return Options{Processes: 1, Timeout: 10 * time.Second} }

func (o *Options) validate() error {
	sum, err := hex.DecodeString(o.SHA256)
	switch {
	case len(o.Command) == 0 || o.Command[0] == "":
		return errors.New("command is missing")
	case o.SHA256+o.SHA256Of != "" && (err != nil || len(sum) != sha256.Size):
		return errors.New("sha256 must be 64 hexadecimal digits")
	case o.Processes < 1:
		return errors.New("processes must be at least 1")
	case o.Timeout <= 0:
		return errors.New("timeout must be above zero")
	}
	for i, entry := range o.Env {
		if strings.Index(entry, "=") < 1 {
			return fmt.Errorf("env entry %d is not NAME=value", i+1)
		}
	}
	return nil
}

// program finds the program, and checks the pin.
func (o *Options) program(dir string) (string, error) {
	within := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	program := o.Command[0]
	if filepath.Base(program) != program {
		program = within(program)
	}
	program, err := exec.LookPath(program)
	switch {
	case err != nil || o.SHA256 == "":
		return program, err
	case o.SHA256Of != "":
		return program, checkPin(within(o.SHA256Of), o.SHA256)
	default:
		return program, checkPin(program, o.SHA256)
	}
}

func checkPin(path, want string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(got, want) {
		return fmt.Errorf("the SHA-256 of %s is %s, not the pinned %s", path, got, want)
	}
	return nil
}
