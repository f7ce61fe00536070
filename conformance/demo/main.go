// Command demo shows crossmq as a sidecar. Stock AMQP and MQTT clients connect to its listeners, and a payment
// crosses an exit, Kafka and IBM MQ's EBCDIC form, and comes back with every field. It needs nothing but Go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/crossmq/crossmq/config"
	"github.com/crossmq/crossmq/internal/porttest"
)

const configuration = `name: demo
endpoints:
  shop:      {listen: "amqp://%s"}
  events:    {connect: "kafka://%s"}
  mainframe: {listen: "mqtt://%s", envelope: mq}
exits:
  mask: {command: [./mask], data: card_number}
routes:
  to-kafka:     {from: "shop:PAY.OUT", to: "events:payments", exits: [mask]}
  to-mainframe: {from: "events:payments", to: "mainframe:pay/in", convert: {ccsid: 500}}
  back:         {from: "mainframe:pay/done", to: "shop:PAY.DONE"}
`

func main() {
	if err := demo(os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// addresses are where the three protocols are spoken.
type addresses struct{ amqp, kafka, mqtt string }

func demo(out io.Writer) error {
	dir, err := os.MkdirTemp("", "crossmq-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-o", dir+string(filepath.Separator), "github.com/crossmq/crossmq/examples/exits/mask")
	if output, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the exit: %w\n%s", err, output)
	}
	kafka, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "payments"))
	if err != nil {
		return err
	}
	defer kafka.Close()
	at := addresses{kafka: kafka.ListenAddrs()[0]}
	for _, address := range []*string{&at.amqp, &at.mqtt} {
		var release func()
		if *address, release, err = porttest.Reserve(); err != nil {
			return err
		}
		defer release()
	}

	text, path := fmt.Sprintf(configuration, at.amqp, at.kafka, at.mqtt), filepath.Join(dir, "crossmq.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	service, err := config.Load(path, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})))
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "crossmq runs this file, beside an in-process Kafka:\n\n%s", text)

	ctx, stop := context.WithTimeout(context.Background(), 45*time.Second)
	stopped := make(chan error, 1)
	go func() { stopped <- service.Run(ctx) }()
	err = tellStory(ctx, out, at)
	stop()
	return errors.Join(err, <-stopped)
}
