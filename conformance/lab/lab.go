// Package lab installs and runs real brokers on loopback, and gives tests the
// means to reach them: URLs, certificates, third-party clients and the crossmq
// binary. It imports nothing of crossmq, so that it can judge it from outside.
package lab

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Lab describes the running brokers. Its methods are safe for concurrent use.
type Lab struct {
	// Kafka makes topics on demand, with 4 partitions.
	Kafka        string
	KafkaMTLS    string // requires a client certificate
	KafkaSASL    string // PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER
	KafkaSASLTLS string // the same over TLS, without a client certificate

	// Artemis makes anycast queues on demand, and checks no passwords.
	Artemis     string
	ArtemisTLS  string
	ArtemisMTLS string // requires a client certificate

	// RabbitMQ takes SASL ANONYMOUS and PLAIN. Queues need DeclareQueue.
	RabbitMQ    string
	RabbitMQTLS string // also EXTERNAL, given a client certificate

	// MQTT is Mosquitto, but for the WebSocket listeners, which are Artemis.
	MQTT         string
	MQTTTLS      string
	MQTTMTLS     string // requires a client certificate
	MQTTPassword string // requires User and Password
	MQTTWS       string
	MQTTWSS      string

	// User and Password open every listener that checks passwords.
	User, Password string
	// Paths of PEM files. OtherCA signed nothing that the brokers present.
	CA, OtherCA, ClientCert, ClientKey string
	// Paths of Mosquitto's own clients.
	MosquittoPub, MosquittoSub string
}

// variable ties a line of .lab/env to a field of Lab.
type variable struct {
	name   string
	value  *string
	scheme string // set for the URL of a listener
}

func (l *Lab) variables() []variable {
	return []variable{
		{"KAFKA_URL", &l.Kafka, "kafka"},
		{"KAFKA_MTLS_URL", &l.KafkaMTLS, "kafkas"},
		{"KAFKA_SASL_URL", &l.KafkaSASL, "kafka"},
		{"KAFKA_SASL_TLS_URL", &l.KafkaSASLTLS, "kafkas"},
		{"ARTEMIS_URL", &l.Artemis, "amqp"},
		{"ARTEMIS_TLS_URL", &l.ArtemisTLS, "amqps"},
		{"ARTEMIS_MTLS_URL", &l.ArtemisMTLS, "amqps"},
		{"RABBITMQ_URL", &l.RabbitMQ, "amqp"},
		{"RABBITMQ_TLS_URL", &l.RabbitMQTLS, "amqps"},
		{"MQTT_URL", &l.MQTT, "mqtt"},
		{"MQTT_TLS_URL", &l.MQTTTLS, "mqtts"},
		{"MQTT_MTLS_URL", &l.MQTTMTLS, "mqtts"},
		{"MQTT_PASSWORD_URL", &l.MQTTPassword, "mqtt"},
		{"MQTT_WS_URL", &l.MQTTWS, "ws"},
		{"MQTT_WSS_URL", &l.MQTTWSS, "wss"},
		{"LAB_USER", &l.User, ""},
		{"LAB_PASSWORD", &l.Password, ""},
		{"LAB_CA", &l.CA, ""},
		{"LAB_OTHER_CA", &l.OtherCA, ""},
		{"LAB_CLIENT_CERT", &l.ClientCert, ""},
		{"LAB_CLIENT_KEY", &l.ClientKey, ""},
		{"MOSQUITTO_PUB", &l.MosquittoPub, ""},
		{"MOSQUITTO_SUB", &l.MosquittoSub, ""},
	}
}

// Get returns the running lab, and fails the test if there is none.
func Get(t testing.TB) *Lab {
	t.Helper()
	l, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	return l
}

// Open returns the lab that Up started for this checkout.
func Open() (*Lab, error) {
	dir, err := stateDir()
	if err != nil {
		return nil, err
	}
	text, err := os.ReadFile(filepath.Join(dir, "env"))
	if err != nil {
		return nil, fmt.Errorf("the lab is not up, run `make lab`: %w", err)
	}
	for _, name := range daemons {
		if !alive(dir, name) {
			return nil, fmt.Errorf("%s has stopped (see %s), run `make lab`", name, logFile(dir, name))
		}
	}
	values := map[string]string{}
	for line := range strings.Lines(string(text)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), "=")
		values[name] = strings.Trim(value, "'")
	}
	l := new(Lab)
	for _, v := range l.variables() {
		if *v.value = values[v.name]; *v.value == "" {
			return nil, fmt.Errorf("%s is not in .lab/env, run `make lab`", v.name)
		}
	}
	return l, nil
}

// save writes the lab as lines that a shell can source.
func (l *Lab) save(dir string) error {
	var text strings.Builder
	for _, v := range l.variables() {
		value := *v.value
		if strings.ContainsAny(value, " \t$&;()") {
			value = "'" + value + "'"
		}
		fmt.Fprintf(&text, "%s=%s\n", v.name, value)
	}
	return os.WriteFile(filepath.Join(dir, "env"), []byte(text.String()), 0o600)
}

// Name returns a name that no other test uses, legal as a queue, topic, group
// or client id on every broker.
func Name(prefix string) string {
	return prefix + "-" + strings.ToLower(rand.Text()[:10])
}

// Addr returns the host:port of one of the lab's URLs.
func Addr(listener string) string {
	u, err := url.Parse(listener)
	if err != nil {
		return listener
	}
	return u.Host
}

// Port returns the port of one of the lab's URLs.
func Port(listener string) string {
	addr := Addr(listener)
	return addr[strings.LastIndexByte(addr, ':')+1:]
}

// Root returns the top of the checkout that holds the working directory.
func Root() (string, error) { return root() }

var root = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "conformance", "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not inside a crossmq checkout")
})

func stateDir() (string, error) {
	top, err := Root()
	return filepath.Join(top, ".lab"), err
}

// Prefix returns the folder in which Mosquitto, RabbitMQ and Erlang are installed.
func (l *Lab) Prefix() string { return filepath.Dir(filepath.Dir(l.MosquittoPub)) }
