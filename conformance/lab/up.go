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
	"os/exec"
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

const clusterID = "Y3Jvc3NtcS1sYWItMDAwMQ"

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
	if p.conda, err = installConda(ctx); err != nil {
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

func (p *plan) brokerJVM(classPath string, args ...string) *exec.Cmd {
	if p.ForFaults { // they start often, and the optimising compiler would take most of the machine each time
		args = append([]string{"-XX:TieredStopAtLevel=1"}, args...)
	}
	return exec.Command("java", append([]string{
		"-Xms128m", "-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-cp", classPath,
	}, args...)...)
}

func (p *plan) startKafka(ctx context.Context) error {
	config := p.etc("kafka.properties")
	format := []string{"kafka.tools.StorageTool", "format", "--config", config, "--cluster-id", clusterID}
	for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
		format = append(format, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", mechanism, p.User, p.Password))
	}
	if err := run(p.brokerJVM(p.kafkaPath, format...)); err != nil {
		return err
	}
	return startDaemon(ctx, p.Dir, "kafka", p.brokerJVM(p.kafkaPath, "kafka.Kafka", config), p.kafkaReady)
}

func (p *plan) startArtemis(ctx context.Context) error {
	cmd := p.brokerJVM(p.artemisPath, p.etc("Artemis.java"), "file:"+p.etc("artemis.xml"))
	return startDaemon(ctx, p.Dir, "artemis", cmd, listening(p.Artemis, p.ArtemisTLS, p.ArtemisMTLS, p.MQTTWS, p.MQTTWSS))
}

func (p *plan) startRabbitMQ(ctx context.Context) error {
	bin, data := filepath.Join(p.conda, "bin"), filepath.Join(p.Dir, "data", "rabbitmq")
	if err := os.MkdirAll(data, 0o755); err != nil {
		return err
	}
	if !alive(p.Dir, "epmd") { // it outlasts a restart of the broker
		epmd := exec.Command(filepath.Join(bin, "epmd"), "-address", "127.0.0.1", "-port", Port(p.EPMD))
		if err := startDaemon(ctx, p.Dir, "epmd", epmd, listening(p.EPMD)); err != nil {
			return err
		}
	}
	cmd := exec.Command(filepath.Join(p.conda, "lib", "rabbitmq", "sbin", "rabbitmq-server"))
	cmd.Env = append(os.Environ(),
		"PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"),
		"HOME="+data,
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT="+Port(p.EPMD),
		"RABBITMQ_DIST_PORT="+Port(p.Distribution),
		"RABBITMQ_NODENAME=lab@localhost",
		"RABBITMQ_CONFIG_FILE="+p.etc("rabbitmq.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+p.etc("rabbitmq.plugins"),
		"RABBITMQ_MNESIA_BASE="+data,
		"RABBITMQ_LOG_BASE="+data,
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none",
	)
	return startDaemon(ctx, p.Dir, "rabbitmq", cmd, func(ctx context.Context) error {
		return errors.Join(listening(p.RabbitMQTLS)(ctx), p.DeclareQueue(ctx, "lab-ready", nil))
	})
}

func (p *plan) startMosquitto(ctx context.Context) error {
	passwd := filepath.Join(p.conda, "bin", "mosquitto_passwd")
	if err := run(exec.CommandContext(ctx, passwd, "-c", "-b", p.etc("mosquitto.passwords"), p.User, p.Password)); err != nil {
		return err
	}
	return errors.Join(p.startOpenMosquitto(ctx), p.mosquitto(ctx, "mosquitto-password", p.MQTTPassword))
}

func (p *plan) startOpenMosquitto(ctx context.Context) error {
	return p.mosquitto(ctx, "mosquitto", p.MQTT, p.MQTTTLS, p.MQTTMTLS)
}

func (p *plan) mosquitto(ctx context.Context, name string, listeners ...string) error {
	cmd := exec.Command(filepath.Join(p.conda, "sbin", "mosquitto"), "-c", p.etc(name+".conf"))
	return startDaemon(ctx, p.Dir, name, cmd, listening(listeners...))
}
