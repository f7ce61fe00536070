package admin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/crossmq/crossmq/adapters/local"
	"github.com/crossmq/crossmq/bridge"
	"github.com/crossmq/crossmq/inspect"
	"github.com/crossmq/crossmq/internal/store"
)

// report is the state of a running bridge, as status --json prints it.
type report struct {
	Name      string        `json:"name"`
	Instance  string        `json:"instance,omitempty"`
	Time      time.Time     `json:"time"`
	Ready     bool          `json:"ready"`
	Draining  bool          `json:"draining,omitempty"`
	DiskError string        `json:"disk_error,omitempty"`
	Reload    *reload       `json:"reload,omitempty"`
	Routes    []routeReport `json:"routes"`
	Queues    []queueReport `json:"queues,omitempty"`
}

type reload struct {
	Time  time.Time `json:"time"`
	Error string    `json:"error,omitempty"`
}

type routeReport struct {
	Name       string       `json:"name"`
	From       string       `json:"from"`
	To         []string     `json:"to"`
	DeadLetter string       `json:"dead_letter,omitempty"`
	State      bridge.State `json:"state"`
	Cause      string       `json:"cause,omitempty"`
	Since      time.Time    `json:"since"`
	Ready      bool         `json:"ready"`
	// Stuck says that there is a message for the stuck command to show.
	Stuck    bool     `json:"stuck"`
	Stores   bool     `json:"stores"`
	InFlight int      `json:"in_flight"`
	Waiting  float64  `json:"waiting_seconds"`
	Lag      *int64   `json:"lag,omitempty"`
	Queued   int64    `json:"queued"`
	Queues   []string `json:"queues,omitempty"`
	Counts   counts   `json:"counts"`
}

type counts struct {
	Received    int64 `json:"received"`
	Delivered   int64 `json:"delivered"`
	DeadLetters int64 `json:"dead_letters"`
	Retries     int64 `json:"retries"`
	Refused     int64 `json:"refused"`
	Expired     int64 `json:"expired"`
	Discarded   int64 `json:"discarded"`
	Dropped     int64 `json:"dropped"`
	Unselected  int64 `json:"unselected"`
	Filtered    int64 `json:"filtered"`
	Echoes      int64 `json:"echoes"`
	Repeats     int64 `json:"repeats"`
}

// Reloaded notes the outcome of a reload, for status to show. It is safe for concurrent use.
func (o *Operator) Reloaded(err error) {
	outcome := reload{Time: time.Now()}
	if err != nil {
		outcome.Error = err.Error()
	}
	o.reload.Store(&outcome)
}

// report covers one route, or all if it is given no name. It neither syncs nor waits for a route.
// Without depths it leaves the queues out, and reads nothing from the disk.
func (o *Operator) report(route string, depths bool) (report, error) {
	r := report{Name: o.Bridge.Name, Instance: o.Bridge.Instance, Reload: o.reload.Load(), Draining: o.draining.Load()}
	queued := map[string]int64{}
	if o.Disk != nil {
		var queues []local.Status
		var silence error
		if depths {
			queues, silence = o.Disk.Depths()
		}
		if err := cmp.Or(diskTrouble(o.Disk.Store()), silence); err != nil {
			r.DiskError = err.Error()
		}
		for _, q := range queues {
			r.Queues, queued[q.Name] = append(r.Queues, o.reportQueue(q)), q.Messages
		}
	}
	for _, s := range o.Bridge.Status() {
		if s.Name == cmp.Or(route, s.Name) {
			described := reportRoute(s, queued)
			described.Stuck = s.State != bridge.Running && s.InFlight > 0
			described.Ready = !r.Draining && described.ready(r.DiskError == "" && !s.Blocked)
			r.Routes = append(r.Routes, described)
		}
	}
	if len(r.Routes) == 0 && route != "" {
		return r, fmt.Errorf("there is no route %.80q", route)
	}
	r.Time, r.Ready = time.Now(), slices.ContainsFunc(r.Routes, func(route routeReport) bool { return route.Ready })
	return r, nil
}

func diskTrouble(s *store.Store) error {
	if used, quota := s.Usage(); used >= quota {
		return store.ErrFull
	}
	return s.Trouble()
}

func reportRoute(s bridge.RouteStatus, depths map[string]int64) routeReport {
	r := routeReport{
		Name: s.Name, From: s.From, To: s.To, DeadLetter: s.DeadLetter, State: s.State, Cause: inspect.Harmless(s.Cause), Since: s.Since,
		InFlight: s.InFlight, Waiting: s.Waiting.Seconds(), Queues: s.Queues,
		Stores: slices.ContainsFunc(s.Queues, bridge.IsStoreQueue),
		Counts: counts{
			Received: s.Received, Delivered: s.Delivered, DeadLetters: s.DeadLetters, Retries: s.Retries,
			Refused: s.Refused, Expired: s.Expired, Discarded: s.Discarded, Dropped: s.Dropped,
			Unselected: s.Unselected, Filtered: s.Filtered, Echoes: s.Echoes, Repeats: s.Repeats,
		},
	}
	if s.Lag >= 0 {
		r.Lag = &s.Lag
	}
	for _, name := range s.Queues {
		r.Queued += depths[name]
	}
	return r
}

// rateSpan is how long status watches the routes, for their rates.
const rateSpan = 500 * time.Millisecond

func (o *Operator) status(c Command, out io.Writer) error {
	before, began := map[string]int64{}, time.Now()
	if !c.JSON {
		for _, s := range o.Bridge.Status() {
			before[s.Name] = s.Delivered
		}
		time.Sleep(rateSpan)
	}
	r, err := o.report(c.Subject, true)
	if err != nil {
		return err
	}
	if c.JSON {
		return writeJSON(out, r)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ROUTE\tSTATE\tFOR\tRECEIVED\tDELIVERED\tPER SECOND\tDEAD\tIN FLIGHT\tLAG\tON DISK")
	for _, route := range r.Routes {
		lag, queued := "-", "-"
		if route.Lag != nil {
			lag = strconv.FormatInt(*route.Lag, 10)
		}
		if route.Stores || route.Queued > 0 {
			queued = strconv.FormatInt(route.Queued, 10)
		}
		rate := float64(max(0, route.Counts.Delivered-before[route.Name])) / r.Time.Sub(began).Seconds()
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%.0f\t%d\t%d\t%s\t%s\n", route.Name, route.State, r.age(route.Since),
			route.Counts.Received, route.Counts.Delivered, rate, route.Counts.DeadLetters, route.InFlight, lag, queued)
	}
	if notes := r.notes(); len(notes) > 0 {
		fmt.Fprintf(table, "\n%s\n", strings.Join(notes, "\n"))
	}
	return table.Flush()
}

func (r *report) age(t time.Time) time.Duration { return r.Time.Sub(t).Round(time.Second) }

// notes says what is wrong, and which command shows more.
func (r *report) notes() (notes []string) {
	note := func(format string, args ...any) {
		notes = append(notes, inspect.Harmless(fmt.Sprintf(format, args...)))
	}
	if r.Reload != nil && r.Reload.Error != "" {
		note("The reload %s ago failed: %s", r.age(r.Reload.Time), r.Reload.Error)
	} else if r.Reload != nil {
		note("The configuration was reloaded %s ago.", r.age(r.Reload.Time))
	}
	if r.Draining {
		note("The bridge is stopping, and delivers what it has taken.")
	}
	if r.DiskError != "" {
		note("The disk takes no messages: %s", r.DiskError)
	}
	for _, route := range r.Routes {
		if route.Cause != "" {
			note("%s: %s", route.Name, route.Cause)
		}
		if route.Stuck {
			note("  see the message: crossmq stuck %s", route.Name)
		}
	}
	for _, q := range r.Queues {
		if q.Damage != "" {
			note("%s is damaged: %s", inspect.Printable(q.Name), q.Damage)
		} else if q.Messages > 0 && !q.Delivering {
			note("%s holds %d: crossmq queue browse %[1]s", inspect.Printable(q.Name), q.Messages)
		}
	}
	return notes
}

func (o *Operator) pause(c Command, paused bool, out io.Writer) error {
	if err := o.Bridge.Pause(c.Subject, paused); err != nil {
		return err
	}
	_, err := fmt.Fprintf(out, "%s is %sd\n", c.Subject, c.Name)
	return err
}
