package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/crossmq/crossmq/conformance/lab"
)

// compareReplies measures a route with replies beside two plain routes that carry the same requests and answers,
// from a Kafka asker to an MQTT responder and back.
func compareReplies(ctx context.Context, l *lab.Lab, binary string, repeats, n int) error {
	fmt.Printf("\n| Request and reply, Kafka ⇄ MQTT | Requests | CPU µs/request | With two plain routes | Ratio |\n|---|---|---|---|---|\n")
	for _, row := range [][2]string{{"in memory", ""}, {"with data_dir", "data_dir: data"}} {
		var replying, plain []result
		for range repeats {
			for _, runs := range []*[]result{&replying, &plain} {
				r, err := measureRoundTrips(ctx, l, binary, row[1], runs == &replying, n)
				if err != nil {
					return fmt.Errorf("request and reply: %w", err)
				}
				*runs = append(*runs, r)
			}
		}
		with, without := median(sorted(replying, result.cost)), median(sorted(plain, result.cost))
		fmt.Printf("| %s | %d | %.1f | %.1f | %.2f |\n", row[0], n, with, without, with/without)
	}
	return nil
}

// measureRoundTrips pauses the bridge while the requests are loaded, and again while the answers are, so that
// neither client's pace shows in its batches.
func measureRoundTrips(ctx context.Context, l *lab.Lab, binary, settings string, replying bool, n int) (r result, err error) {
	service, answers := lab.Name("bench"), lab.Name("bench")
	b := crossmq(binary)
	b.config = func(t *trial) string {
		in, out := t.in, t.out
		back := fmt.Sprintf("}\n  back: {from: \"service:%s\", to: \"askers:%s\", store: false}", answers, out)
		if replying {
			back = fmt.Sprintf(", replies: %s, max_pending: %d}", answers, 2*n)
		}
		return fmt.Sprintf("name: %s\n%s\nendpoints:\n  askers: {connect: %q}\n  service: {connect: %q}\nroutes:\n  ask: {from: \"askers:%[1]s\", to: \"service:%[5]s\"%s\n",
			in, settings, l.Kafka, l.MQTT, service, back)
	}
	err = withTrial(ctx, l, b, plainCell(end{protocol: kafka}, end{protocol: kafka}), n, func(ctx context.Context, t *trial) error {
		return withResponder(ctx, l, service, answers, n, func(responder responder) error {
			for connected := false; !connected; {
				if err := errors.Join(t.ask(ctx, probe, probe), responder.take(ctx, 1), responder.answer(ctx)); err != nil {
					return err
				}
				select {
				case <-t.verifier.probed:
					connected = true
				case <-time.After(250 * time.Millisecond):
				}
			}
			if err := errors.Join(t.pause(), t.ask(ctx, 1, n)); err != nil {
				return err
			}
			r, err = t.drain(ctx, func() error {
				return errors.Join(t.resume(), responder.take(ctx, n), t.pause(), responder.answer(ctx), t.resume())
			})
			return err
		})
	})
	return r, err
}

// ask sends requests first to last, to be answered at the trial's target.
func (t *trial) ask(ctx context.Context, first, last int) error {
	return t.from.client.(kafkaClient).loadWith(ctx, t.in, first, last, func(n int) []kgo.RecordHeader {
		return []kgo.RecordHeader{
			{Key: "JMSReplyTo", Value: []byte(t.out)}, {Key: "JMSMessageID", Value: []byte(messageID(n))},
			{Key: "JMSCorrelationID", Value: fmt.Appendf(nil, "order-%d", n)},
		}
	})
}

// responder answers each request with its own body and properties.
type responder struct {
	// take waits for n requests, and answer answers those.
	take   func(ctx context.Context, n int) error
	answer func(ctx context.Context) error
}

func withResponder(ctx context.Context, l *lab.Lab, service, answers string, most int, use func(responder) error) error {
	arrived := make(chan *paho.Publish, most)
	received := func(request *paho.Publish) {
		select {
		case arrived <- request:
		case <-ctx.Done():
		}
	}
	return mqttClient{server{addr: lab.Addr(l.MQTT)}}.connect(ctx, received, func(client *paho.Client) error {
		if _, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: service}}}); err != nil {
			return err
		}
		var taken []*paho.Publish
		take := func(ctx context.Context, n int) error {
			for taken = taken[:0]; len(taken) < n; {
				select {
				case request := <-arrived:
					taken = append(taken, request)
				case <-ctx.Done():
					return context.Cause(ctx)
				}
			}
			return nil
		}
		answer := func(ctx context.Context) error {
			for i, request := range taken {
				m := &paho.Publish{Topic: answers, QoS: 1, Payload: request.Payload, Properties: &paho.PublishProperties{CorrelationData: request.Properties.CorrelationData}}
				for _, name := range headerNames()[:plainProperties] {
					m.Properties.User.Add(name, request.Properties.User.Get(name))
				}
				if err := publish(ctx, client, m, i == len(taken)-1); err != nil {
					return err
				}
			}
			return nil
		}
		return use(responder{take, answer})
	})
}
