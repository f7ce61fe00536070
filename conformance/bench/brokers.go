package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
	"github.com/crossmq/crossmq/internal/porttest"
)

// place is one end of a trial: a broker, or a listener of the bridge.
type place struct {
	end
	client
	url   string // as the bridge is told it
	inlet string // goes before an address that is written to
}

// open makes the addresses of an end, and has them removed when the trial ends.
func (t *trial) open(ctx context.Context, e end, base string) (p place, err error) {
	p.end = e
	s := server{workload: t.verifier.workload}
	if e.listener || e.protocol == native {
		err = t.openListener(ctx, &p, &s, base)
	} else {
		err = t.openBroker(ctx, &p, &s, base)
	}
	switch e.protocol {
	case kafka:
		p.client = kafkaClient{s}
	case mqtt:
		p.client = mqttClient{s}
	case native:
		p.client = nativeClient{s}
	case amqp1:
		if p.client = (amqpClient{s, rabbitQueues}); e.listener {
			p.client = amqpClient{s, ""}
		}
	}
	if err == nil && t.cell.delay && !e.listener {
		p.url, err = t.link(p.url, linkDelay, func() bool { return true })
	}
	return p, err
}

// openBroker leaves TLS to the bridge: our own clients use the plain port.
func (t *trial) openBroker(ctx context.Context, p *place, s *server, base string) error {
	l := t.lab
	urls := map[string][2]string{kafka: {l.Kafka, l.KafkaMTLS}, amqp1: {l.RabbitMQ, l.RabbitMQTLS}, mqtt: {l.MQTT, l.MQTTTLS}}[p.protocol]
	if p.url, s.addr = urls[0], lab.Addr(urls[0]); t.cell.tls {
		p.url = urls[1]
	}
	for _, address := range s.addresses(base) {
		var err error
		remove := l.DeleteTopic
		switch p.protocol {
		case mqtt:
			return nil
		case kafka:
			err = l.CreateTopic(ctx, address, int32(s.partitions), nil)
		case amqp1:
			err, remove = l.DeclareQueue(ctx, address, nil), l.DeleteQueue
		}
		if err != nil {
			return err
		}
		t.undo = append(t.undo, func() error { return remove(context.Background(), address) })
	}
	return nil
}

// openListener chooses a port. The native protocol has no broker, so its connector gets a second crossmq to talk to.
func (t *trial) openListener(ctx context.Context, p *place, s *server, base string) (err error) {
	if s.addr, err = unusedAddress(); err != nil {
		return err
	}
	if p.url = p.protocol + "://" + s.addr; t.cell.tls {
		authority, err := os.ReadFile(t.lab.CA)
		if err != nil {
			return err
		}
		p.url, s.tls = p.protocol+"s://"+s.addr, &tls.Config{RootCAs: x509.NewCertPool()}
		s.tls.RootCAs.AppendCertsFromPEM(authority)
	}
	if p.listener {
		return nil
	}
	p.inlet = "to."
	config := fmt.Sprintf("name: far\nendpoints:\n  app: %s\nroutes:\n", t.listenerSettings(p.url))
	for _, address := range s.addresses(base) {
		config += fmt.Sprintf("  %s: {from: \"app:%s%[1]s\", to: \"app:%[1]s\"}\n", address, p.inlet)
	}
	binary, binaryErr := lab.Binary()
	file, err := t.write(base+".yaml", config)
	if err := errors.Join(binaryErr, err); err != nil {
		return err
	}
	if _, err := t.start(ctx, nil, binary, "run", "-c", file); err != nil {
		return err
	}
	return awaitListener(ctx, p.url)
}

func (t *trial) listenerSettings(url string) string {
	if t.cell.tls {
		return fmt.Sprintf("{listen: %q, tls: {cert: %q}}", url, filepath.Join(filepath.Dir(t.lab.CA), lab.ServerName+".pem"))
	}
	return fmt.Sprintf("{listen: %q}", url)
}

func (p place) secure() bool { return strings.HasPrefix(p.url, p.protocol+"s:") }

// unusedAddress keeps the port for the rest of the run.
func unusedAddress() (string, error) {
	address, _, err := porttest.Reserve()
	return address, err
}

func awaitListener(ctx context.Context, url string) error {
	for {
		if conn, err := net.Dial("tcp", lab.Addr(url)); err == nil {
			return conn.Close()
		}
		if err := await(ctx, time.After(10*time.Millisecond)); err != nil {
			return err
		}
	}
}
