package lab

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"time"
)

// Common names in the lab's certificates, which all have O=crossmq. The
// server's is also valid for 127.0.0.1 and localhost.
const (
	ServerName = "lab-broker"
	ClientName = "lab-client"
)

type identity struct {
	cert            *x509.Certificate
	key             crypto.PrivateKey
	certPEM, keyPEM []byte
}

func (id *identity) pem() []byte { return slices.Concat(id.keyPEM, id.certPEM) }

func (p *plan) issueCertificates() error {
	dir := filepath.Join(p.Dir, "tls")
	p.CA, p.OtherCA = filepath.Join(dir, "ca.crt"), filepath.Join(dir, "other-ca.crt")
	p.ClientCert, p.ClientKey = filepath.Join(dir, ClientName+".crt"), filepath.Join(dir, ClientName+".key")
	ca, err := issue(dir, "ca", nil)
	if err != nil {
		return err
	}
	_, otherErr := issue(dir, "other-ca", nil)
	_, serverErr := issue(dir, ServerName, ca)
	_, clientErr := issue(dir, ClientName, ca)
	return errors.Join(otherErr, serverErr, clientErr)
}

// issue writes NAME.crt, NAME.key and, for Java, both together as NAME.pem.
// Without a signer it makes an authority.
func issue(dir, name string, signer *identity) (*identity, error) {
	id, err := certify(name, signer, time.Now().AddDate(1, 0, 0))
	if err != nil {
		return nil, err
	}
	base := filepath.Join(dir, name)
	return id, errors.Join(writeFile(base+".crt", id.certPEM), writeFile(base+".key", id.keyPEM), writeFile(base+".pem", id.pem()))
}

// Issue returns a new key and certificate for ServerName or ClientName as one PEM text, signed by the rig's authority.
func (r *Rig) Issue(name string, expiry time.Time) ([]byte, error) {
	ca, err := tls.LoadX509KeyPair(r.CA, filepath.Join(r.Dir, "tls", "ca.key"))
	if err != nil {
		return nil, err
	}
	id, err := certify(name, &identity{cert: ca.Leaf, key: ca.PrivateKey}, expiry)
	if err != nil {
		return nil, err
	}
	return id.pem(), nil
}

func certify(name string, signer *identity, expiry time.Time) (*identity, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	cert := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name, Organization: []string{"crossmq"}},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              expiry,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		BasicConstraintsValid: true,
	}
	switch {
	case signer == nil:
		cert.IsCA, cert.KeyUsage = true, x509.KeyUsageCertSign
		signer = &identity{cert: cert, key: key}
	case name == ServerName:
		cert.DNSNames, cert.IPAddresses = []string{name, "localhost"}, []net.IP{net.IPv4(127, 0, 0, 1)}
	}
	der, err := x509.CreateCertificate(rand.Reader, cert, signer.cert, key.Public(), signer.key)
	if err != nil {
		return nil, err
	}
	if cert, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})
	return &identity{cert, key, certPEM, keyPEM}, nil
}
