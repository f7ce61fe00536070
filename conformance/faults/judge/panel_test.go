package judge

import "testing"

func TestAPanelAnswersForItsSlowestTarget(t *testing.T) {
	p := NewPanel(Script{Tag: "t", Streams: 1}, 2)
	p.Sent(2)
	p.Acked(2)
	before := p.Progress()
	p.Targets[0].Delivered(p.Message(1))
	p.Targets[0].Delivered(p.Message(2))
	if p.Reached(1) || p.Settled() || p.Progress() != before {
		t.Fatal("the first target hides that the second has nothing")
	}
	p.Targets[1].Delivered(p.Message(1))
	if !p.Reached(1) || p.Progress() == before {
		t.Fatal("both targets have message 1, and the panel does not see it")
	}
	p.Close()
	if found := p.Violations(); len(found) != 1 || found[0].Kind != Lost || found[0].Count != 1 {
		t.Fatalf("the second target lacks message 2, and the panel finds %v", found)
	}
}

func TestABareRouteIsJudgedByItsBodies(t *testing.T) {
	j := New(Script{Tag: "t", Streams: 1, Bare: true})
	j.Sent(2)
	j.Delivered(Message{Body: j.Message(1).Body})
	if found := j.Violations(); len(found) != 0 {
		t.Fatalf("a message without headers gives %v", found)
	}
	j.Delivered(Message{Body: append(j.Message(2).Body, 0)})
	if found := j.Violations(); len(found) != 1 || found[0].Kind != Altered {
		t.Fatalf("a longer body gives %v", found)
	}
}
