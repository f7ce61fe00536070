package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/bridge/hub"
)

var errEnded = errors.New("the bridge has stopped")

// Reload has the running service read its file again, and waits until the routes that changed have drained and
// started. After an error the configuration is as it was. It is safe for concurrent use, and waits for Run to begin.
func (s *Service) Reload(ctx context.Context) error {
	outcome := make(chan error, 1)
	select {
	case s.requests <- outcome:
		return <-outcome
	case <-s.ended:
		return errEnded
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// watch makes the reloads that are asked for, and those for files that have changed and then lain still for a poll.
// Polling costs a system call for each file, and is alike for links, bind mounts and network shares on every system.
func (s *Service) watch(ctx context.Context) {
	poll := time.NewTicker(s.pollInterval)
	defer poll.Stop()
	var stirred stamps
	for {
		ticks := poll.C
		if !s.current.settings.watching.Watch || len(s.watched) == 0 {
			ticks = nil
		}
		select {
		case <-ctx.Done():
			return
		case outcome := <-s.requests:
			outcome <- s.reload(ctx)
		case <-ticks:
			switch {
			case s.watched.changed() == "":
				stirred = nil
			case stirred == nil || stirred.changed() != "":
				stirred = s.watched.afresh()
				poll.Reset(s.pollInterval)
			default:
				stirred = nil
				_ = s.reload(ctx) // it is logged
			}
		}
	}
}

// reload makes one attempt, and reports the outcome.
func (s *Service) reload(ctx context.Context) error {
	l, before, counts := s.newLoader(), s.current, *s.reloads.Load()
	s.watched = s.watched.afresh()
	changes, err := s.apply(ctx, l)
	if err == nil {
		clear(s.watched)
		counts.Succeeded++
	} else {
		counts.Failed++
	}
	// After a failure the files of both editions are watched, since mending any of them may help.
	maps.Copy(s.watched, l.inputs.files)
	counts.LastFailed = err != nil
	s.reloads.Store(&counts)
	s.Reloaded(err)
	if err != nil {
		s.log.Error("reload failed", "error", err)
		return err
	}
	for _, warning := range s.current.warnings {
		if !slices.Contains(before.warnings, warning) {
			s.log.Warn(warning)
		}
	}
	if s.Disk != nil && len(changes.Stopped)+len(changes.Restarted) > 0 {
		if err := s.ReportOrphans(ctx, s.log); err != nil {
			s.log.Warn("the disk queues cannot be listed", "error", err)
		}
	}
	s.log.Info("reloaded", "started", changes.Started, "restarted", changes.Restarted, "stopped", changes.Stopped)
	return nil
}

func (s *Service) apply(ctx context.Context, l *loader) (changes bridge.Changes, err error) {
	next, err := l.reread()
	if err != nil {
		return changes, err
	}
	defer func() {
		s.closeSpareExits(l.running)
		s.closeSpareExits(l.edition)
	}()
	if err := l.rehearse(ctx); err != nil {
		return changes, err
	}
	if err := s.server.Reload(l.settings.admin); err != nil {
		return changes, err
	}
	l.inputs.files.noteMade(l.settings.admin.TokenFile)
	if changes, err = s.Bridge.Reload(next); err != nil {
		return changes, errors.Join(err, s.rollBack(ctx, changes.Closed))
	}
	s.current = l.edition
	for name, listener := range l.listeners {
		l.peers[name].Endpoint.(*hub.Hub).Renew(listener.tls)
	}
	return changes, nil
}

// reread builds an edition from the file as it is now.
func (l *loader) reread() (*bridge.Bridge, error) {
	if info, err := os.Stat(l.file); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a plain file, and cannot be read again", l.file)
	}
	root, err := l.parse()
	if err != nil {
		return nil, err
	}
	next, err := l.build(root)
	if path := l.inputs.files.changed(); path != "" {
		return nil, fmt.Errorf("%s changed while it was read", path)
	}
	return next, cmp.Or(err, errors.Join(l.unready...))
}

// rehearse tries what could fail later, while the running routes are still untouched: it binds the new listeners'
// addresses for a moment, and starts the new exits.
func (l *loader) rehearse(ctx context.Context) error {
	vacated := map[string]bool{}
	for name, old := range l.running.listeners {
		if l.peers[name] != l.running.peers[name] {
			vacated[old.port()] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(l.listeners)) {
		if listener := l.listeners[name]; l.peers[name] != l.running.peers[name] && !vacated[listener.port()] {
			held, err := hub.Reserve(listener.network, listener.address)
			if err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
			defer held.Close()
		}
	}
	var starts errgroup.Group
	for name, exit := range l.exits {
		if exit != l.running.exits[name] {
			starts.Go(func() error { return exit.Start(ctx) })
		}
	}
	return starts.Wait()
}

// port returns what two listeners may clash over: a port on any host, or a socket's path.
func (l *listener) port() string {
	if _, port, err := net.SplitHostPort(l.address); err == nil && l.network == "tcp" {
		return port
	}
	return l.address
}

// rollBack brings back the routes of the current edition after the bridge has stopped some for another.
func (s *Service) rollBack(ctx context.Context, closed []*bridge.Peer) error {
	if ctx.Err() != nil {
		return nil
	}
	forget := func(closed []*bridge.Peer) {
		for _, peer := range closed {
			if s.current.peers[peer.Name] == peer {
				delete(s.current.peerDigests, peer.Name)
			}
		}
	}
	forget(closed)
	l := s.newLoader()
	b, err := l.build(s.current.root)
	if err == nil {
		var changes bridge.Changes
		changes, err = s.Bridge.Reload(b)
		forget(changes.Closed)
	}
	if err != nil {
		return fmt.Errorf("the routes that were to change stay stopped until a reload succeeds: %w", err)
	}
	s.current = l.edition
	return s.server.Reload(l.settings.admin)
}

// closeSpareExits ends those exits of an edition that are not in use.
func (s *Service) closeSpareExits(e *edition) {
	for name, exit := range e.exits {
		if exit != s.current.exits[name] {
			if err := exit.Close(); err != nil {
				s.log.Warn("an exit did not end cleanly", "error", err)
			}
		}
	}
}
