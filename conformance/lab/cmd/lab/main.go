// Command lab starts (up) and stops (down) the brokers that the suites use.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/crossmq/crossmq/conformance/lab"
)

func main() {
	if err := run(strings.Join(os.Args[1:], " ")); err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

func run(verb string) error {
	switch verb {
	case "up":
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		l, err := lab.Up(ctx)
		if err != nil {
			return err
		}
		fmt.Printf("Kafka      %s\nArtemis    %s\nRabbitMQ   %s\nMosquitto  %s\nAll listeners are in .lab/env.\n",
			l.Kafka, l.Artemis, l.RabbitMQ, l.MQTT)
		return nil
	case "down":
		return lab.Down()
	}
	return errors.New("usage: lab up|down")
}
