//go:build lab

package conformance

import (
	"strings"
	"testing"

	"github.com/crossmq/crossmq/conformance/lab"
)

func TestMQTTDeadLetterClearsNoRetainedOne(t *testing.T) {
	l, tools := mqttLab(t)
	name, keyed := lab.Name("clear"), kafkaTopic(t, 1, map[string]string{"cleanup.policy": "compact"}) // which refuses both
	dead := tools.watch(name+"/dead", "%p")
	mqttStart(t, mqttRoute(name, l.MQTT, name+"/in", l.Kafka, keyed, "dead_letter: 'a:"+name+"/dead'"))
	tools.pub(name+"/in", "-r", "-m", "first")
	tools.pub(name+"/in", "-r", "-n")
	if got := dead(2); got[0] != "first" || !strings.Contains(got[1], `"JMS_MQTT_Retain":true`) {
		t.Fatalf("got %q", got)
	}
	mqttExpect(t, tools.sub(name+"/dead", "%r %p", 1), "1 first")
}

func TestMQTTEmptyDeadLetterSurvivesRetainAlways(t *testing.T) {
	l, tools := mqttLab(t)
	name, keyed := lab.Name("always"), kafkaTopic(t, 1, map[string]string{"cleanup.policy": "compact"}) // which refuses both
	dead := tools.watch(name+"/dead", "%l")
	mqttStart(t, mqttRoute(name, l.MQTT+"?retain=always", name+"/in", l.Kafka, keyed, "dead_letter: 'a:"+name+"/dead'"))
	tools.pub(name+"/in", "-m", "first")
	tools.pub(name+"/in", "-n")
	if got := dead(2); got[1] == "0" {
		t.Fatal("an empty letter has cleared the topic")
	}
	mqttExpect(t, tools.sub(name+"/dead", "%r %C", 1), "1 application/vnd.crossmq.message+json")
}
