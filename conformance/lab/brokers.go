package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

const clusterID = "Y3Jvc3NtcS1sYWItMDAwMQ"

func (p *plan) brokerJVM(classPath string, args ...string) *exec.Cmd {
	// This is the heap of Kafka's own script. With a small one it is collecting for 1% of the time, which sets every p99.
	tuning := []string{"-Xms1g"}
	if p.ForFaults { // they are many and start often, and the optimising compiler would take most of the machine each time
		tuning = []string{"-Xms128m", "-XX:TieredStopAtLevel=1"}
	}
	return exec.Command("java", slices.Concat(tuning, []string{
		"-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-Dorg.slf4j.simpleLogger.showDateTime=true",
		"-cp", classPath,
	}, args)...)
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
