package hub

import (
	"bytes"
	"encoding/hex"
	"slices"
	"testing"
	"time"

	"github.com/crossmq/crossmq/mapping/mq"
	"github.com/crossmq/crossmq/message"
)

func TestAUserIDInsideAnMQXQHIsRemoved(t *testing.T) {
	md, err := mq.Append(nil, &message.Message{
		Properties: message.Fields{{Name: message.UserID, Value: message.StringValue("root")}}, Body: message.Binary([]byte{}),
	}, mq.Options{PropertyControl: mq.NoProperties}, time.Now())
	if err != nil || !bytes.Contains(md, []byte("root")) {
		t.Fatalf("%x, %v", md, err)
	}
	md[7] = 1
	xqh := slices.Concat([]byte("XQH \x00\x00\x00\x01"), bytes.Repeat([]byte(" "), 96), md[:324])
	m := message.Message{Properties: message.Fields{{Name: "JMS_IBM_Header_1", Value: message.StringValue("MQXMIT 1208 273 " + hex.EncodeToString(xqh))}}}
	new(stamper).stamp(&m, "")
	out, err := mq.Append(nil, &m, mq.Options{}, time.Now())
	if err != nil || !bytes.Contains(out, []byte("XQH ")) || bytes.Contains(out, []byte("root")) {
		t.Errorf("%q, %v", out, err)
	}
}
