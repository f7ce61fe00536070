package judge

import "slices"

// Panel follows a route that may have several targets, each of which must get every message. It is the first target's
// Judge, but tells all of them what was sent, and answers for the one that is furthest behind.
type Panel struct {
	*Judge
	// Targets has a Judge for each, to be told what arrives there.
	Targets []*Judge
}

// NewPanel returns a panel that has seen nothing.
func NewPanel(s Script, targets int) *Panel {
	p := new(Panel)
	for range targets {
		p.Targets = append(p.Targets, New(s))
	}
	p.Judge = p.Targets[0]
	return p
}

func (p *Panel) each(do func(*Judge)) {
	for _, j := range p.Targets {
		do(j)
	}
}

// Sent is Judge.Sent for every target.
func (p *Panel) Sent(n uint64) { p.each(func(j *Judge) { j.Sent(n) }) }

// Acked is Judge.Acked for every target.
func (p *Panel) Acked(n uint64) { p.each(func(j *Judge) { j.Acked(n) }) }

// Excuse is Judge.Excuse for every target.
func (p *Panel) Excuse(first, last uint64) { p.each(func(j *Judge) { j.Excuse(first, last) }) }

// Straggled is Judge.Straggled for every target.
func (p *Panel) Straggled() { p.each((*Judge).Straggled) }

// Close is Judge.Close for every target.
func (p *Panel) Close() { p.each((*Judge).Close) }

// Reached reports whether every target has got as far as message n.
func (p *Panel) Reached(n uint64) bool {
	return !slices.ContainsFunc(p.Targets, func(j *Judge) bool { return !j.Reached(n) })
}

// Settled reports whether every target is.
func (p *Panel) Settled() bool {
	return !slices.ContainsFunc(p.Targets, func(j *Judge) bool { return !j.Settled() })
}

// Progress is that of the target that is furthest behind.
func (p *Panel) Progress() uint64 {
	least := p.Judge.Progress()
	p.each(func(j *Judge) { least = min(least, j.Progress()) })
	return least
}

// Violations returns those of each target in turn.
func (p *Panel) Violations() (all []Violation) {
	p.each(func(j *Judge) { all = append(all, j.Violations()...) })
	return all
}
