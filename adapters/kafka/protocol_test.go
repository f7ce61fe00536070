package kafka

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/protocol/joingroup"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/crossmq/crossmq/bridge"
)

// offerOnly has the brokers say that they take just these versions of one request, or none if oldest is negative.
func (r *rig) offerOnly(changed kmsg.Key, oldest, newest int16) {
	r.fake.ControlKey(int16(kmsg.ApiVersions), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		response := request.ResponseKind().(*kmsg.ApiVersionsResponse)
		kversion.V4_0_0().EachMaxKeyVersion(func(key, version int16) {
			if key != changed.Int16() {
				response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MaxVersion: version})
			} else if oldest >= 0 {
				response.ApiKeys = append(response.ApiKeys, kmsg.ApiVersionsResponseApiKey{ApiKey: key, MinVersion: oldest, MaxVersion: newest})
			}
		})
		if changed == kmsg.ApiVersions {
			response.ErrorCode = kerr.UnsupportedVersion.Code
		}
		return response, nil, true
	})
}

func TestVersionsThatDoNotMeetAreNamed(t *testing.T) {
	for _, c := range []struct {
		key            kmsg.Key
		oldest, newest int16
		want           string
	}{
		{kmsg.ApiVersions, 3, 5, "versions 3 to 5 of the ApiVersions request, and crossmq sends 0 to 0"},
		{kmsg.Produce, 9, 13, "versions 9 to 13 of the Produce request, and crossmq sends 3 to 8"},
		{kmsg.Fetch, 14, 18, "versions 14 to 18 of the Fetch request, and crossmq sends 4 to 13"},
		{kmsg.Metadata, 0, 3, "versions 0 to 3 of the Metadata request, and crossmq sends 4 to 10"},
		{kmsg.JoinGroup, 6, 9, "versions 6 to 9 of the JoinGroup request, and crossmq sends 1 to 5"},
		{kmsg.Heartbeat, 4, 4, "versions 4 to 4 of the Heartbeat request, and crossmq sends 1 to 3"},
		{kmsg.SyncGroup, -1, -1, "no SyncGroup request, and crossmq sends versions 0 to 3"},
	} {
		t.Run(c.key.Name(), func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t"))
			r.offerOnly(c.key, c.oldest, c.newest)
			s, err := r.endpoint().OpenSource(r.ctx, bridge.Subscription{Address: "t", ID: "g"})
			if err == nil {
				defer crash(s)
				_, err = s.Receive(r.ctx)
			}
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRequestThatIsNotSentNeedsNoVersion(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.offerOnly(kmsg.Fetch, -1, -1)
	r.send(r.sink(), "t", bodies("a")...)
}

func TestThrottleTimeIsWaitedOut(t *testing.T) {
	const millis = 1200 // longer than the pause between heartbeats
	for _, response := range []kmsg.Response{
		&kmsg.FetchResponse{ThrottleMillis: millis},
		&kmsg.HeartbeatResponse{ThrottleMillis: millis},
		&kmsg.JoinGroupResponse{ThrottleMillis: millis, ErrorCode: kerr.RebalanceInProgress.Code},
	} {
		t.Run(kmsg.NameForKey(response.Key()), func(t *testing.T) {
			r := newRig(t, kfake.SeedTopics(1, "t"))
			asked := make(chan time.Time, 2)
			var requests atomic.Int32
			r.fake.ControlKey(response.Key(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				r.fake.KeepControl()
				n := requests.Add(1)
				if n <= 2 {
					asked <- time.Now()
				}
				response.SetVersion(request.GetVersion())
				return response, nil, n == 1
			})
			r.open(bridge.Subscription{})
			r.eventually("two requests", func() bool { return len(asked) == 2 })
			if first := <-asked; (<-asked).Sub(first) < millis*time.Millisecond {
				t.Error("the next request came within the throttle time")
			}
		})
	}
}

func TestFetchNamesTheLeadersEpoch(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	var named atomic.Int32
	named.Store(-1)
	r.fake.ControlKey(int16(kmsg.Fetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		named.Store(request.(*kmsg.FetchRequest).Topics[0].Partitions[0].CurrentLeaderEpoch)
		return nil, nil, false
	})
	c, s := r.client(), r.open(bridge.Subscription{})
	for epoch := range int32(2) {
		r.eventually(fmt.Sprint("epoch ", epoch), func() bool { return named.Load() == epoch })
		must(t, r.fake.MoveTopicPartition("t", 0, 0)) // the same broker, in a new epoch
		r.produce(c, 0, "a")
		r.expect(s, "a")
	}
}

func TestEndOfTheMarksIsAskedOfTheCurrentLeader(t *testing.T) {
	r := newRig(t)
	var named atomic.Bool
	r.fake.ControlKey(int16(kmsg.ListOffsets), func(request kmsg.Request) (kmsg.Response, error, bool) {
		named.Store(request.(*kmsg.ListOffsetsRequest).Topics[0].Partitions[0].CurrentLeaderEpoch == 0)
		return nil, nil, false
	})
	s, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{ID: "s", ExactlyOnce: true})
	must(t, err)
	if must(t, s.Close(r.ctx)); !named.Load() {
		t.Error("the request names no leader epoch")
	}
}

func TestOffsetsInAnOpenTransactionAreWaitedFor(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(1, "t"))
	r.produce(r.client(), 0, "done by another member", "ours")
	open := true
	r.fake.ControlKey(int16(kmsg.OffsetFetch), func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		part := kmsg.NewOffsetFetchResponseTopicPartition()
		switch {
		case !open:
			part.Offset = 1
		case request.(*kmsg.OffsetFetchRequest).RequireStable:
			part.ErrorCode, open = kerr.UnstableOffsetCommit.Code, false
		}
		response := request.ResponseKind().(*kmsg.OffsetFetchResponse)
		response.Topics = []kmsg.OffsetFetchResponseTopic{{Topic: "t", Partitions: []kmsg.OffsetFetchResponseTopicPartition{part}}}
		return response, nil, true
	})
	r.expect(r.open(bridge.Subscription{}), "ours")
}

func TestRangesAreThoseOfJavasAssignor(t *testing.T) {
	r := newRig(t, kfake.SeedTopics(6, "t"))
	c := r.endpoint().(*endpoint).newCluster("test")
	defer c.close()
	subscription, err := encodeSubscription("t", 1)
	must(t, err)
	assignments, err := assign(r.ctx, c, []joingroup.ResponseMember{
		{MemberID: "2", Metadata: subscription}, {MemberID: "3", GroupInstanceID: "b", Metadata: subscription},
		{MemberID: "1", Metadata: subscription}, {MemberID: "4", GroupInstanceID: "a", Metadata: subscription},
	})
	must(t, err)
	var got []string
	for _, a := range assignments {
		var decoded kmsg.ConsumerMemberAssignment
		must(t, decoded.ReadFrom(a.Assignment))
		got = append(got, fmt.Sprintf("%s%v", a.MemberID, decoded.Topics[0].Partitions))
	}
	same(t, slices.Sorted(slices.Values(got)), []string{"1[4]", "2[5]", "3[2 3]", "4[0 1]"})
}

func TestSCRAMPasswordIsNotNormalized(t *testing.T) {
	const password = "m\u00b2\u00a0e\u0301" // SASLprep changes all three
	r := newRig(t, kfake.SeedTopics(1, "t"), kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-256", "app", password))
	r.options.SASL, r.peer.User, r.peer.Password = "scram-sha-256", "app", password
	r.send(r.sink(), "t", bodies("a")...)
}

func TestRefusalOfATokenIsAcknowledged(t *testing.T) {
	r := newRig(t)
	r.options.SASL, r.peer.Password = "oauthbearer", "token"
	r.fake.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		r.fake.KeepControl()
		response := request.ResponseKind()
		if login, ok := request.(*kmsg.SASLAuthenticateRequest); ok {
			if answer := response.(*kmsg.SASLAuthenticateResponse); string(login.SASLAuthBytes) == "\x01" {
				answer.ErrorCode, answer.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new("the last word")
			} else {
				answer.SASLAuthBytes = []byte(`{"status":"invalid_token"}`)
			}
		}
		return response, nil, request.Key() != kmsg.ApiVersions.Int16()
	})
	if _, err := r.endpoint().OpenSink(r.ctx, bridge.Publication{}); err == nil || !strings.Contains(err.Error(), "the last word") {
		t.Errorf("got %v", err)
	}
}

// request sends a request in its own version.
func (w wire) request(request kmsg.Request) kmsg.Response {
	w.Helper()
	must(w, w.link.write(w.ctx, kmsg.NewRequestFormatter().AppendRequest(nil, request, 0)))
	body, err := w.link.read(w.ctx, maxAnswer, 0)
	must(w, err)
	if request.IsFlexible() {
		body = body[1:]
	}
	response := request.ResponseKind()
	must(w, response.ReadFrom(body))
	return response
}

func TestListenerKnowsNoTopicByID(t *testing.T) {
	w := newStage(t, nil).dial()
	for version, want := range map[int16]*kerr.Error{10: kerr.InvalidRequest, 12: kerr.UnknownTopicID} {
		for _, name := range []*string{nil, new(""), new("t")} {
			asked := kmsg.MetadataRequestTopic{Topic: name, TopicID: [16]byte{1}}
			got := w.request(&kmsg.MetadataRequest{Version: version, Topics: []kmsg.MetadataRequestTopic{asked}}).(*kmsg.MetadataResponse).Topics[0]
			if got.ErrorCode != want.Code || got.TopicID != asked.TopicID || (got.Topic == nil) != (version == 12) {
				t.Errorf("version %d, name %q: %+v", version, text(name), got)
			}
		}
	}
}

func TestListenerAnswersALoginThatComesLate(t *testing.T) {
	w := newStage(t, nil).dial()
	w.request(&kmsg.MetadataRequest{})
	handshake := w.request(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse)
	login := w.request(&kmsg.SASLAuthenticateRequest{Version: 2}).(*kmsg.SASLAuthenticateResponse)
	if want := kerr.IllegalSaslState.Code; handshake.ErrorCode != want || login.ErrorCode != want {
		t.Errorf("got %+v and %+v", handshake, login)
	}
}
