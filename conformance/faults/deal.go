package main

import (
	"math/rand/v2"
	"slices"
)

// assignment is what one trial must go through.
type assignment struct {
	scenario
	faults   []*fault // to begin with
	deck     []*fault // drawn from for as long as messages or time remain
	messages uint64
	random   *rand.Rand
	// firstTurn picks the end that each kind of fault strikes first.
	firstTurn int
}

// deal shares out the faults and messages. Each kind of fault comes once before any comes twice. If there are enough,
// each scenario then gets every kind that suits it and holds no other up, and one on a link for each of its ends.
func deal(seed uint64, chosen []scenario, kinds []*fault, faults int, messages uint64) []*assignment {
	random, shares := rand.New(rand.NewPCG(seed, 0)), 0
	var all []*assignment
	for _, s := range chosen {
		a := &assignment{scenario: s, random: rand.New(rand.NewPCG(seed, random.Uint64())), firstTurn: random.IntN(6)}
		for _, f := range kinds {
			if f.suits(s) {
				a.deck = append(a.deck, slices.Repeat([]*fault{f}, f.weight)...)
			}
		}
		all, shares = append(all, a), shares+s.share()
	}
	for _, a := range all {
		a.messages = messages*uint64(a.share())/uint64(shares) + 1
	}
	give := func(f *fault) {
		suited := slices.DeleteFunc(slices.Clone(all), func(a *assignment) bool { return !f.suits(a.scenario) })
		if len(suited) > 0 && faults > 0 {
			random.Shuffle(len(suited), func(i, j int) { suited[i], suited[j] = suited[j], suited[i] })
			a := slices.MinFunc(suited, func(a, b *assignment) int { return len(a.faults) - len(b.faults) })
			a.faults, faults = append(a.faults, f), faults-1
		}
	}
	rounds := faults / 300
	for _, f := range kinds {
		give(f)
	}
	for _, f := range kinds {
		if f.weight == 0 {
			for range rounds {
				give(f)
			}
		}
	}
	lacking := 0
	for _, a := range all {
		lacking += len(a.lacks())
	}
	if lacking <= faults {
		faults -= lacking
		for _, a := range all {
			a.faults = append(a.faults, a.lacks()...)
		}
	}
	for drawing := slices.DeleteFunc(slices.Clone(all), func(a *assignment) bool { return len(a.deck) == 0 }); faults > 0 && len(drawing) > 0; faults-- {
		a := slices.MinFunc(drawing, func(a, b *assignment) int { return len(a.faults) - len(b.faults) })
		a.faults = append(a.faults, a.draw())
	}
	for _, a := range all {
		random.Shuffle(len(a.faults), func(i, j int) { a.faults[i], a.faults[j] = a.faults[j], a.faults[i] })
	}
	return all
}

// lacks returns the faults that must be added for each kind in the deck to strike, at each end if it is on a link.
func (a *assignment) lacks() (faults []*fault) {
	for _, f := range slices.Compact(slices.Clone(a.deck)) {
		wanted := f.turns(a.scenario)
		for _, given := range a.faults {
			if given == f {
				wanted--
			}
		}
		faults = append(faults, slices.Repeat([]*fault{f}, max(0, wanted))...)
	}
	return faults
}

func (a *assignment) draw() *fault { return a.deck[a.random.IntN(len(a.deck))] }
