package mqtt

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/coder/websocket"

	"github.com/crossmq/crossmq/internal/netx"
)

// dial returns the stream that packets travel on, and the socket under it. Closing the socket never blocks.
func dial(ctx context.Context, peer netx.Peer, patience time.Duration) (stream, socket net.Conn, err error) {
	if stream, err = peer.DialGathering(ctx, peer.Hosts[0]); err != nil {
		return nil, nil, err
	}
	socket = netx.BeneathTLS(stream)
	if peer.Scheme == "ws" || peer.Scheme == "wss" {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		if stream, err = upgrade(ctx, stream, peer); err != nil {
			_ = socket.Close()
			return nil, nil, err
		}
	}
	return stream, socket, nil
}

// upgrade starts a WebSocket on conn, which is already secured if the peer uses TLS.
func upgrade(ctx context.Context, conn net.Conn, peer netx.Peer) (net.Conn, error) {
	client := &http.Client{
		Transport:     &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	target := url.URL{Scheme: "ws", Host: peer.Hosts[0], Path: cmp.Or(peer.Path, "/mqtt")}
	ws, _, err := websocket.Dial(ctx, target.String(), &websocket.DialOptions{HTTPClient: client, Subprotocols: []string{"mqtt"}})
	if err != nil {
		return nil, err
	}
	return websocket.NetConn(context.Background(), ws, websocket.MessageBinary), nil
}
