package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/judge"
)

// The names that the messages' fields have on the wire.
const (
	idField     = "JMSMessageID"
	streamField = "stream"
	noteField   = "note"
	stampField  = "stamp"
	expiryField = "JMSExpiration"
	reasonField = "JMS_IBM_ExceptionMessage"
)

// client is the checker's own access to a peer. Each call lasts as long as its connection.
type client interface {
	produce(ctx context.Context, f *feed) error
	// consume calls subscribed once it can miss nothing.
	consume(ctx context.Context, subscribed func(), see func(judge.Message)) error
}

func messageOf(body []byte, field func(name string) string) judge.Message {
	return judge.Message{
		Body: body, ID: field(idField), Stream: field(streamField), Note: field(noteField), Stamp: field(stampField), Reason: field(reasonField),
	}
}

// longAgo is when an expired message did so, in Unix milliseconds.
const longAgo = 1_000_000_000_000

// clientTimeout is how long the checker's clients put up with silence.
const clientTimeout = 4 * time.Second

// entrance is where one of the checker's clients connects, and how it gets in.
type entrance struct {
	addr  string
	token tokenFile   // if empty, it gives none
	tls   *tls.Config // if nil, it uses none
}

// entrance has TLS if the scenario does. Each handshake then reads the client's identity from that file.
func (t *trial) entrance(addr, identity string) (entrance, error) {
	if !t.tls {
		return entrance{addr: addr}, nil
	}
	ca, err := os.ReadFile(t.rig.CA)
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(ca)
	return entrance{addr: addr, tls: &tls.Config{
		ServerName: "localhost", RootCAs: authorities,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			both, err := os.ReadFile(identity) // once, since it may be replaced
			if err != nil {
				return nil, err
			}
			pair, err := tls.X509KeyPair(both, both)
			return &pair, err
		},
	}}, err
}

// connection is closed when ctx ends.
func (e entrance) connection(ctx context.Context) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", e.addr)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if e.tls == nil {
		return conn, nil
	}
	shaking, cancel := context.WithTimeout(ctx, clientTimeout)
	defer cancel()
	secured := tls.Client(conn, e.tls)
	return secured, secured.HandshakeContext(shaking)
}

// tokenFile names the file from which a client takes its token at each login.
type tokenFile string

func (f tokenFile) login() (user, password string) {
	if f == "" {
		return "", ""
	}
	token, _ := os.ReadFile(string(f)) // without it the login fails
	return "checker", string(token)
}
