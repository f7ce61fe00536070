package lab

import (
	"context"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"text/template"
	"time"

	"golang.org/x/sync/errgroup"
)

//go:embed files cluster
var files embed.FS

// plan is a lab that has yet to start. The templates in files/ read it.
type plan struct {
	Lab
	Dir                                 string
	KafkaController, EPMD, Distribution string // URLs, though only their ports count
	AsRoot                              bool
	ForFaults                           bool // the brokers of a Rig

	conda, kafkaPath, artemisPath string
}

// Up installs what is missing, starts the brokers and blocks until they
// answer. A lab that is already running is returned untouched. On failure
// nothing is left running.
func Up(ctx context.Context) (*Lab, error) {
	dir, held, err := lockState()
	if err != nil {
		return nil, err
	}
	defer held.Close()
	if l, err := Open(); err == nil {
		return l, nil
	}
	if err := checkTools(); err != nil {
		return nil, err
	}
	if err := wipe(dir); err != nil {
		return nil, err
	}
	p := &plan{Dir: dir, AsRoot: os.Geteuid() == 0}
	if err := p.install(ctx); err != nil {
		return nil, err
	}
	if err := p.configure(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 4*time.Minute)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, start := range []func(context.Context) error{p.startKafka, p.startArtemis, p.startRabbitMQ, p.startMosquitto} {
		group.Go(func() error { return start(ctx) })
	}
	if err := group.Wait(); err != nil {
		return nil, errors.Join(err, wipe(dir))
	}
	return &p.Lab, p.save(dir)
}

// Down stops the brokers and deletes their data. Their logs and the downloads stay.
func Down() error {
	dir, held, err := lockState()
	if err != nil {
		return err
	}
	defer held.Close()
	return errors.Join(wipe(dir), wipe(filepath.Join(dir, rigFolder)))
}

func lockState() (string, *os.File, error) {
	dir, err := stateDir()
	if err != nil {
		return "", nil, err
	}
	held, err := lock(filepath.Join(dir, "lock"))
	return dir, held, err
}

func wipe(dir string) error {
	var errs []error
	for _, name := range slices.Concat(daemons, KafkaNodes()) {
		errs = append(errs, stopDaemon(dir, name, syscall.SIGKILL))
	}
	for _, name := range []string{"env", "data", "etc", "tls"} {
		errs = append(errs, os.RemoveAll(filepath.Join(dir, name)))
	}
	return errors.Join(errs...)
}

func (p *plan) install(ctx context.Context) (err error) {
	if p.conda, err = installConda(ctx, condaPackages...); err != nil {
		return err
	}
	if p.kafkaPath, err = installJars(ctx, kafkaJars); err != nil {
		return err
	}
	if p.artemisPath, err = installJars(ctx, artemisJars); err != nil {
		return err
	}
	_, err = installJars(ctx, clientJars)
	return err
}

// configure chooses ports and writes certificates and configuration files.
func (p *plan) configure(more ...variable) error {
	private := append(more, variable{"", &p.KafkaController, "tcp"}, variable{"", &p.EPMD, "tcp"}, variable{"", &p.Distribution, "tcp"})
	// Ports come from below the ephemeral range, so that no outgoing
	// connection takes one before its broker does.
	port := 15000 + mathrand.IntN(14000)
	for _, v := range append(p.variables(), private...) {
		for ; v.scheme != "" && *v.value == ""; port++ {
			if port > 32000 {
				return errors.New("no free loopback port")
			}
			addr := fmt.Sprintf("127.0.0.1:%d", port)
			if probe, err := net.Listen("tcp", addr); err == nil && probe.Close() == nil {
				*v.value = v.scheme + "://" + addr
			}
		}
	}
	p.User, p.Password = "app", rand.Text()
	p.MosquittoPub = filepath.Join(p.conda, "bin", "mosquitto_pub")
	p.MosquittoSub = filepath.Join(p.conda, "bin", "mosquitto_sub")
	if err := p.issueCertificates(); err != nil {
		return err
	}
	all, err := templates("files/*")
	if err != nil {
		return err
	}
	for _, file := range all.Templates() {
		var text strings.Builder
		if err := file.Execute(&text, p); err != nil {
			return err
		}
		if err := writeFile(p.etc(file.Name()), []byte(text.String())); err != nil {
			return err
		}
	}
	return nil
}

func templates(pattern string) (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{"addr": Addr, "port": Port}).ParseFS(files, pattern)
}

func (p *plan) etc(name string) string { return filepath.Join(p.Dir, "etc", name) }
