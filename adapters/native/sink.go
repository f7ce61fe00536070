package native

import (
	"cmp"
	"context"
	"errors"
	"runtime"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/cmq"
	"github.com/crossmq/crossmq/message"
)

// postsPerTurn is how many messages are packed before the socket's writer gets the processor. On one core the far end
// would otherwise stand idle until the whole batch is packed.
const postsPerTurn = 100

var errBehindRefusal = errors.New("the far end refused an earlier message")

type sink struct {
	endpoint    *endpoint
	client      *cmq.Client
	publication bridge.Publication
	producer    *cmq.Producer // nil after a refusal has halted it

	// refusals is filled by the producer's callback, which has returned before Answered shows its messages.
	refusals       chan *cmq.Refusal
	batch          []message.Message
	stream, scoped string
}

func (e *endpoint) OpenSink(ctx context.Context, p bridge.Publication) (bridge.Sink, error) {
	s := &sink{endpoint: e, client: e.acquire(), publication: p}
	if err := s.open(ctx); err != nil {
		e.release(ctx)
		return nil, err
	}
	return s, nil
}

func (s *sink) open(ctx context.Context) (err error) {
	o, p := &s.endpoint.options, &s.publication
	refusals := make(chan *cmq.Refusal, o.SendWindow)
	s.refusals = refusals
	s.producer, err = s.client.NewProducer(ctx, cmq.ProducerOptions{
		Address: p.Address, Positions: true, ExactlyOnce: p.ExactlyOnce, Halt: p.ExactlyOnce, Lend: true,
		Window: o.SendWindow, AnswerTimeout: o.AnswerTimeout, Resends: o.Resends,
		BatchHeartbeat: o.BatchHeartbeat, FastNonPersistent: o.NonPersistentSpeed == "fast",
		OnRefusal: func(r *cmq.Refusal) { refusals <- r }, // there is room for one to each message of a round
	})
	return err
}

// Resume implements bridge.Committer. It is the far route that drops repeats. An older connection needs no fence,
// since it too sends each stream in order.
func (s *sink) Resume(context.Context, string) (uint64, error) { return 0, nil }

func (s *sink) Send(ctx context.Context, batch []bridge.Outbound) error {
	if s.producer == nil {
		if err := s.open(ctx); err != nil {
			return err
		}
	}
	for len(batch) > 0 {
		n := s.prepare(batch)
		refused, err := s.round(ctx, batch[:n])
		if batch = batch[n:]; err != nil || refused && s.publication.ExactlyOnce {
			for i := range batch {
				batch[i].Outcome = bridge.Outcome{Status: bridge.Retry, Cause: cmp.Or(err, errBehindRefusal)}
			}
			if err == nil {
				_ = s.producer.Close(ctx) // its outcomes are known
				s.producer = nil
			}
			return err
		}
	}
	return nil
}

// prepare addresses and marks as many messages as go in one round, and returns how many that is.
func (s *sink) prepare(batch []bridge.Outbound) int {
	o, size := &s.endpoint.options, 0
	s.batch = s.batch[:0]
	for i := range batch[:min(len(batch), o.SendWindow)] {
		out := &batch[i]
		if o.BatchHeartbeat > 0 {
			if size += out.Message.Size() + cmq.BatchOverhead; size > cmq.MaxBatchSize && i > 0 {
				break
			}
		}
		// Two routes may send one stream to the same far route, and neither repeats the other.
		if out.Mark.Seq != 0 && (out.Mark.Stream != s.stream || s.scoped == "") {
			s.stream, s.scoped = out.Mark.Stream, s.publication.ID+"/"+out.Mark.Stream
		}
		s.batch = append(s.batch, *out.Message)
		s.batch[i].Address, s.batch[i].Position = out.Address, message.Position{Stream: s.scoped, Seq: out.Mark.Seq}
	}
	return len(s.batch)
}

// round sends what was prepared, and sets the outcomes.
func (s *sink) round(ctx context.Context, batch []bridge.Outbound) (refused bool, err error) {
	defer clear(s.batch)
	first := s.producer.Next()
	if s.endpoint.options.BatchHeartbeat > 0 {
		err = s.producer.SendBatch(ctx, s.batch)
	} else {
		err = s.post(ctx)
	}
	answered, numbered := s.producer.Answered(), s.producer.Next()
	refusals, err := sift(err, nil)
	for len(s.refusals) > 0 {
		refusals = append(refusals, <-s.refusals)
	}
	halted, backedOut := errors.Is(err, cmq.ErrHalted), errors.Is(err, cmq.ErrBackedOut) && s.endpoint.options.NonPersistentSpeed != "fast"
	if halted {
		err = nil
	}
	for i := range batch {
		switch number := first + uint64(i); {
		case number <= answered:
			batch[i].Outcome.Status = bridge.Accepted
		case number >= numbered || halted || backedOut:
			batch[i].Outcome = bridge.Outcome{Status: bridge.Retry, Cause: cmp.Or(err, errBehindRefusal)}
		}
	}
	for _, r := range refusals {
		for number := max(first, r.First); number <= r.Last; number++ {
			batch[number-first].Outcome = bridge.Outcome{Status: bridge.Rejected, Cause: r.Fault}
		}
	}
	return len(refusals) > 0 || halted, err
}

func (s *sink) post(ctx context.Context) error {
	var failures []error
	for i := range s.batch {
		if i%postsPerTurn == postsPerTurn-1 {
			runtime.Gosched()
		}
		if err := s.producer.Post(ctx, &s.batch[i]); err != nil {
			if failures = append(failures, err); s.publication.ExactlyOnce || !errors.As(err, new(*cmq.Refusal)) {
				break
			}
		}
	}
	return errors.Join(append(failures, s.producer.Flush(ctx))...)
}

// sift parts the refusals in a joined error from the failures.
func sift(err error, refusals []*cmq.Refusal) (_ []*cmq.Refusal, failure error) {
	if r, ok := err.(*cmq.Refusal); ok { //nolint:errorlint // this walks the tree itself
		return append(refusals, r), nil
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok || !errors.As(err, new(*cmq.Refusal)) {
		return refusals, err
	}
	var failures []error
	for _, part := range joined.Unwrap() {
		refusals, err = sift(part, refusals)
		failures = append(failures, err)
	}
	return refusals, errors.Join(failures...)
}

func (s *sink) Close(ctx context.Context) error {
	defer s.endpoint.release(ctx)
	if s.producer == nil {
		return nil
	}
	return s.producer.Close(ctx)
}
