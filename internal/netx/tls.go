package netx

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
)

// TLS holds the settings of a secured connection. The peer is always verified.
type TLS struct {
	CA           string   `yaml:"ca" path:"" help:"PEM file of the authorities to trust. Default: the system's."`
	Cert         string   `yaml:"cert" path:"" help:"PEM file of our certificate, for mutual TLS."`
	Key          string   `yaml:"key" path:"" help:"PEM file of that certificate's private key. Default: the cert file."`
	ServerName   string   `yaml:"server_name" help:"The host name that the peer's certificate must have. Default: the host dialled."`
	PeerName     string   `yaml:"peer_name" help:"What the peer's subject must also hold, like SSLPEER: CN=broker*,O=Example. A * matches any text."`
	MinVersion   string   `yaml:"min_version" enum:"1.2,1.3" help:"The oldest TLS version to accept. Default: 1.2."`
	CipherSuites []string `yaml:"cipher_suites" help:"The only cipher suites to accept, by IANA name. Default: Go's secure set."`
}

// Client reads the files and returns the configuration for dialling.
func (t TLS) Client() (*tls.Config, error) {
	config := &tls.Config{ServerName: t.ServerName, MinVersion: tls.VersionTLS12}
	switch t.MinVersion {
	case "", "1.2":
	case "1.3":
		config.MinVersion = tls.VersionTLS13
	default:
		return nil, fmt.Errorf("min_version: %q is not 1.2 or 1.3", t.MinVersion)
	}
	var err error
	if config.RootCAs, err = t.authorities(); err != nil {
		return nil, err
	}
	if config.Certificates, err = t.certificates(); err != nil {
		return nil, err
	}
	if config.CipherSuites, err = t.suites(); err != nil {
		return nil, err
	}
	required, err := parsePeerName(t.PeerName)
	if err != nil {
		return nil, err
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if err := checkSuite(config, state); err != nil {
			return err
		}
		if subject := state.PeerCertificates[0].Subject; !required.matches(subject) {
			return fmt.Errorf("the peer is %q, and peer_name requires %q", subject, t.PeerName)
		}
		return nil
	}
	if len(config.CipherSuites) > 0 && !slices.ContainsFunc(config.CipherSuites, isTLS13) {
		if config.MinVersion == tls.VersionTLS13 {
			return nil, errors.New("min_version is 1.3, but cipher_suites lists no TLS 1.3 suite")
		}
		config.MaxVersion = tls.VersionTLS12
	}
	return config, nil
}

// Pin makes a client accept the first certificate of a PEM file, whatever its names and dates, and no other.
func Pin(config *tls.Config, path string) error {
	text, err := readPEM(path)
	if err != nil {
		return err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		config.InsecureSkipVerify = true // the handshake still proves that the peer has the certificate's key
		config.VerifyConnection = func(state tls.ConnectionState) error {
			if !bytes.Equal(state.PeerCertificates[0].Raw, block.Bytes) {
				return fmt.Errorf("the peer's certificate is not the one in %s", path)
			}
			return nil
		}
		return nil
	}
	return fmt.Errorf("%s holds no PEM certificate", path)
}

// checkSuite comes after the handshake, since Go lets no one choose among TLS 1.3's suites beforehand.
func checkSuite(config *tls.Config, state tls.ConnectionState) error {
	if len(config.CipherSuites) > 0 && !slices.Contains(config.CipherSuites, state.CipherSuite) {
		return fmt.Errorf("the peer chose %s, which cipher_suites does not list", tls.CipherSuiteName(state.CipherSuite))
	}
	return nil
}

func isTLS13(suite uint16) bool { return suite>>8 == tls.TLS_AES_128_GCM_SHA256>>8 }

func (t TLS) authorities() (*x509.CertPool, error) {
	if t.CA == "" {
		return nil, nil
	}
	text, err := readPEM(t.CA)
	if err != nil {
		return nil, fmt.Errorf("ca: %w", err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("ca: %s holds no PEM certificate", t.CA)
	}
	return pool, nil
}

func (t TLS) certificates() ([]tls.Certificate, error) {
	if t.Cert == "" {
		if t.Key != "" {
			return nil, errors.New("key needs cert")
		}
		return nil, nil
	}
	chain, err := readPEM(t.Cert)
	if err != nil {
		return nil, fmt.Errorf("cert: %w", err)
	}
	key, err := readPEM(cmp.Or(t.Key, t.Cert))
	if err != nil {
		return nil, fmt.Errorf("key: %w", err)
	}
	certificate, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("cert and key: %w", err)
	}
	return []tls.Certificate{certificate}, nil
}

// readPEM removes a byte-order mark, which would hide the first block.
func readPEM(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	return bytes.TrimPrefix(text, []byte("\ufeff")), err
}

func (t TLS) suites() ([]uint16, error) {
	var ids []uint16
	secure := tls.CipherSuites()
	for _, name := range t.CipherSuites {
		i := slices.IndexFunc(secure, func(s *tls.CipherSuite) bool { return strings.EqualFold(s.Name, name) })
		if i < 0 {
			return nil, fmt.Errorf("cipher_suites: %q is unknown or insecure", name)
		}
		ids = append(ids, secure[i].ID)
	}
	return ids, nil
}
