package config

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"go.yaml.in/yaml/v3"

	"github.com/crossmq/crossmq/adapters/envelope"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/servers"
	"github.com/crossmq/crossmq/exits/host"
	"github.com/crossmq/crossmq/internal/netx"
	"github.com/crossmq/crossmq/mapping/mq"
)

// endpointSettings are those of connectors and listeners alike.
type endpointSettings struct {
	bridge.PeerOptions
	mq.Options
	SendExits    *yaml.Node `yaml:"send_exits" help:"The exits that see what is written here, in order."`
	ReceiveExits *yaml.Node `yaml:"receive_exits" help:"The exits that see what is read here, in order."`
}

func defaultEndpointSettings() endpointSettings {
	return endpointSettings{PeerOptions: bridge.DefaultPeerOptions(), Options: mq.Defaults()}
}

// draft is an endpoint whose settings are being read.
type draft struct {
	name string
	url  netx.Peer
	// at is where the URL stands. sources holds the mappings of settings: the URL's query, then the file's.
	at      *yaml.Node
	sources []*yaml.Node
	endpointSettings
}

// addOrKeepEndpoint takes the running peer in place of one that is the same, so that its routes are left alone.
func (l *loader) addOrKeepEndpoint(entry pair) error {
	if err := l.addEndpoint(entry); err != nil {
		return err
	}
	name := entry.key.Value
	if l.peerDigests[name] = l.digest(entry.value); l.peerDigests[name] == l.running.peerDigests[name] {
		l.peers[name] = l.running.peers[name]
	}
	return nil
}

// addEndpoint reads one entry of endpoints.
func (l *loader) addEndpoint(entry pair) error {
	name := entry.key.Value
	if name == bridge.LocalName {
		return l.errorf(entry.key, "the name %s is that of the disk queues", name)
	}
	pairs, err := l.pairs(entry.value)
	if err != nil {
		return err
	}
	connect, listen := find(pairs, "connect"), find(pairs, "listen")
	if connect != nil && connect.Kind == yaml.SequenceNode && listen == nil {
		return l.addServerList(name, connect, entry.value)
	}
	at := cmp.Or(connect, listen)
	if at == nil || at.Kind != yaml.ScalarNode || connect != nil && listen != nil {
		return cmp.Or(l.misspelt(pairs), l.errorf(entry.key, "endpoint %s needs either connect: URL or listen: URL", name))
	}
	url, err := expandURL(at.Value)
	if err != nil {
		return l.errorf(at, "%s: %w", name, err)
	}
	return l.addPeer(name, url, listen != nil, at, entry.value)
}

// misspelt reports a key that no kind of endpoint has, which is the likely reason that there is no URL.
func (l *loader) misspelt(pairs []pair) error {
	all := []any{&endpointSettings{}, &connection{}, &listening{}, &servers.Options{}}
	for _, p := range protocols {
		options, _ := p.connect()
		if all = append(all, options); p.listen != nil {
			options, _ = p.listen()
			all = append(all, options)
		}
	}
	known := byName(settings(all...))
	for _, p := range pairs {
		if _, err := l.lookUp(p.key, known); err != nil {
			return err
		}
	}
	return nil
}

// addPeer makes an endpoint from its URL, which stands at the node at, and any further settings.
func (l *loader) addPeer(name, url string, listens bool, at, more *yaml.Node) error {
	remote, query, err := parseURL(url)
	if err != nil {
		return l.errorf(at, "%s: %w", name, err)
	}
	if remote.Hosts == nil {
		remote.Path = l.resolvePath(remote.Path)
	}
	d := &draft{name: name, url: remote, at: at, sources: []*yaml.Node{queryNode(query, at.Line), more}, endpointSettings: defaultEndpointSettings()}
	peer := &bridge.Peer{Name: name}
	if listens {
		peer.Endpoint, err = l.listener(d)
	} else {
		peer.Location = location(remote)
		peer.Endpoint, err = l.connector(d)
	}
	if err != nil {
		return err
	}
	return l.finishPeer(d, peer)
}

// finishPeer gives a peer what the engine does for every protocol, and adds it.
func (l *loader) finishPeer(d *draft, peer *bridge.Peer) error {
	name, at := d.name, d.at
	if peer.PeerOptions = d.PeerOptions; peer.ReconnectInterval <= 0 {
		return l.errorf(at, "%s: reconnect_interval must be above zero", name)
	}
	if d.Envelope != mq.NoEnvelope {
		peer.Envelope = envelope.MQ{Options: d.Options}
	} else if d.Options != mq.Defaults() {
		return l.errorf(at, "%s: settings of the MQ form need an envelope", name)
	}
	l.peers[name] = peer
	var sendErr, receiveErr error
	peer.SendExits, sendErr = chain(l, d.SendExits, host.SendBodies)
	peer.ReceiveExits, receiveErr = chain(l, d.ReceiveExits, host.ReceiveBodies)
	return cmp.Or(sendErr, receiveErr)
}

// read fills the draft's own settings and those of targets.
func (l *loader) read(d *draft, targets ...any) error {
	for _, node := range d.sources {
		if err := l.fill(node, append(targets, &d.endpointSettings)...); err != nil {
			return err
		}
	}
	for _, options := range targets {
		if err := l.completeNative(d, options); err != nil {
			return err
		}
	}
	return nil
}

// placed gives an error about the draft as a whole its place.
func (l *loader) placed(d *draft, err error) error {
	if err == nil {
		return nil
	}
	return l.errorf(d.at, "%s: %w", d.name, err)
}

// checkPath refuses a path that nothing would use, such as a topic.
func checkPath(url netx.Peer, listens bool) error {
	virtualHost := schemes[url.Scheme].protocol == amqpProtocol && !listens
	if url.Hosts == nil || url.Path == "" || url.Path == "/" || url.Scheme == "ws" || url.Scheme == "wss" || virtualHost {
		return nil
	}
	return errors.New("this URL takes no path: a queue or topic is given apart from it, as the address")
}

// checkTLS refuses settings for encryption on a scheme that has none.
func checkTLS(scheme string, tls any) error {
	if schemes[scheme].secure || reflect.ValueOf(tls).IsZero() {
		return nil
	}
	if _, ok := schemes[scheme+"s"]; !ok {
		return errors.New("tls settings do not apply to " + scheme)
	}
	return fmt.Errorf("there are tls settings, but %[1]s:// is not encrypted: use %[1]ss://", scheme)
}
