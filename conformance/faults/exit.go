package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/crossmq/crossmq/conformance/faults/judge"
	"github.com/crossmq/crossmq/exits"
	"github.com/crossmq/crossmq/message"
)

// exitOrder is the file, beside the configuration, that tells the exit to fail once. The exit removes it first.
const exitOrder = "exit.order"

// serveExit makes this program the routes' message exit.
func serveExit() {
	script := judge.Script{Exit: true}
	var looked time.Time
	exits.Serve(exits.Exit{
		Start: func(tag string) error {
			script.Tag = tag
			return nil
		},
		Message: func(m *exits.Message) error {
			if time.Since(looked) > tick {
				looked = time.Now()
				obey()
			}
			m.Set(stampField, m.Get(idField))
			switch script.Fate(script.Number(m.Body.Data)) {
			case judge.Spoilt:
				m.Set("JMSPriority", message.StringValue("high"))
			case judge.Filtered:
				return exits.Drop()
			}
			return nil
		},
	})
}

func obey() {
	order, err := os.ReadFile(exitOrder)
	if err != nil || os.Remove(exitOrder) != nil {
		return
	}
	switch string(order) {
	case "crash":
		os.Exit(3)
	case "hang":
		time.Sleep(time.Hour)
	case "lie":
		answerNonsense()
	}
}

// answerNonsense writes ahead of the real answer on this process's one socket, which leads to the bridge.
func answerNonsense() {
	links, _ := filepath.Glob("/proc/self/fd/*")
	for _, link := range links {
		if kind, _ := os.Readlink(link); strings.HasPrefix(kind, "socket:") {
			fd, _ := strconv.Atoi(filepath.Base(link))
			_, _ = syscall.Write(fd, []byte("\x00\x00\x00\x08all well"))
		}
	}
}

func exitMust(order string) func(*trial, context.Context) error {
	return func(t *trial, ctx context.Context) error {
		file := filepath.Join(t.dir, exitOrder)
		return errors.Join(replaceFile(file, order), t.until(ctx, "the exit did not take its order", func() bool {
			_, err := os.Stat(file)
			return err != nil
		}), t.linger(ctx, 10, 300))
	}
}
