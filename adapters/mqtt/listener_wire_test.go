package mqtt

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/eclipse/paho.golang/packets"
)

func TestConnectAsPahoWritesIt(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	text := func() string { return strings.Repeat("é", 1+r.IntN(100)) }
	for range 200 {
		want := packets.Connect{
			ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: text(), CleanStart: r.IntN(2) == 0, UsernameFlag: true, Username: text(),
			PasswordFlag: true, Password: []byte(text()), WillFlag: true, WillTopic: text(), WillMessage: []byte(text()),
			Properties:     &packets.Properties{SessionExpiryInterval: new(r.Uint32()), User: []packets.User{{Key: text()}, {Value: text()}}},
			WillProperties: &packets.Properties{WillDelayInterval: new(r.Uint32())},
		}
		var b bytes.Buffer
		if _, err := want.WriteTo(&b); err != nil {
			t.Fatal(err)
		}
		all, _ := readAll(&b)
		var got terms
		user, password, err := got.readConnect(all[0])
		if err != nil || user != want.Username || password != string(want.Password) || got.id != want.ClientID || got.clean != want.CleanStart ||
			got.expiry != *want.Properties.SessionExpiryInterval || got.will.Delay != time.Duration(*want.WillProperties.WillDelayInterval)*time.Second ||
			got.will.Address != want.WillTopic || !bytes.Equal(got.will.Content[1:], want.WillMessage) {
			t.Fatalf("got %+v, %v; want %v", got, err, &want)
		}
		all[0].body = all[0].body[:r.IntN(len(all[0].body))]
		if _, _, err := got.readConnect(all[0]); codeOf(err) != packets.ConnackMalformedPacket {
			t.Fatalf("a CONNECT that is cut short gives %v", err)
		}
	}
}

func TestBufferStaysSmallBeforeLogin(t *testing.T) {
	r := packetReader{from: strings.NewReader("\x10\xf0\xff\x01abc"), limit: maxConnect}
	if _, _ = r.next(); cap(r.unread) > idleChunk {
		t.Errorf("a buffer of %d bytes", cap(r.unread))
	}
}

func FuzzClientPackets(f *testing.F) {
	f.Add([]byte("\x00\x04MQTT\x05\xc6\x00\x09\x03\x21\x00\x01\x00\x01c\x05\x18\x00\x00\x00\x01\x00\x01w\x00\x01x\x00\x01u\x00\x01p"), true)
	f.Add([]byte("\x00\x01\x02\x0b\x01\x00\x03a/#\x2d"), true)
	f.Add([]byte("\x00\x05\x11\x00\x00\x00\x01"), false)
	f.Fuzz(func(t *testing.T, body []byte, v5 bool) {
		_, _, connect := new(terms).readConnect(packet{first: packets.CONNECT << 4, body: body})
		_, subscribe := readRequest(packet{first: packets.SUBSCRIBE << 4, body: body}, v5)
		_, unsubscribe := readRequest(packet{first: packets.UNSUBSCRIBE << 4, body: body}, v5)
		_, ack := readAck(packet{first: packets.PUBREC << 4, body: body})
		for _, err := range []error{connect, subscribe, unsubscribe, ack, (&terms{v5: v5}).readDisconnect(packet{body: body})} {
			if err != nil && codeOf(err) < firstFailure {
				t.Errorf("%v has no reason code", err)
			}
		}
	})
}
