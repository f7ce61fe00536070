//go:build lab

package conformance

import (
	"crypto/ed25519"
	"encoding/base64"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/crossmq/crossmq/conformance/lab"
)

// mqttBroker starts a listener with a route to itself, and returns tools that log in with the given arguments.
func mqttBroker(t *testing.T, top, settings string) (as func(login ...string) mqttTools, p *lab.Process) {
	t.Parallel()
	port := mqttFreePort(t)
	p = lab.Run(t, fmt.Sprintf("name: %s\n%s\nendpoints:\n  app: {listen: 'mqtt://127.0.0.1:%s', %s}\nroutes:\n  broker: {from: 'app:#', to: 'app:${address}'}\n",
		lab.Name("access"), top, port, settings))
	p.WaitConnected(1)
	return func(login ...string) mqttTools { return mqttTools{t, port, login} }, p
}

// refused shows that a publish fails, and that mosquitto_pub gives this reason.
func (c mqttTools) refused(topic, reason string) {
	c.t.Helper()
	args := slices.Concat([]string{"-h", "127.0.0.1", "-p", c.port, "-V", "5", "-q", "1", "-t", topic, "-m", "x"}, c.login)
	out, err := exec.CommandContext(c.t.Context(), lab.Get(c.t).MosquittoPub, args...).CombinedOutput()
	if !strings.Contains(strings.ToLower(string(out)), reason) {
		c.t.Fatalf("got %q and %v, want %q", out, err, reason)
	}
}

func noSecrets(t *testing.T, p *lab.Process, secrets ...string) {
	for _, secret := range secrets {
		if strings.Contains(p.Log(), secret) {
			t.Errorf("the log has %q", secret)
		}
	}
}

const badLogin = "bad user name or password"

func TestListenerPasswordsAndRules(t *testing.T) {
	hash := strings.TrimSpace(lab.Crossmq(t, "open-sesame\r\n", "passwd"))
	as, p := mqttBroker(t, "", fmt.Sprintf(`users: {till: {password: %q, publish: ["sales/%%u/#"]}, books: {password: %[1]q, subscribe: ["sales/#"]}}`, hash))
	till, books := as("-u", "till", "-P", "open-sesame"), as("-u", "books", "-P", "open-sesame")
	received := books.watch("sales/#", "%p %P")
	as().refused("sales/till/1", badLogin)
	as("-u", "till").refused("sales/till/1", badLogin)
	as("-u", "till", "-P", "open-barley").refused("sales/till/1", badLogin)
	till.refused("sales/books/1", "not authorized")
	books.refused("sales/books/1", "not authorized")
	till.pub("sales/till/1", "-m", "paid", "-D", "publish", "user-property", "jmsxuserid", "books")
	mqttExpect(t, received(1), "paid JMSXUserID:till")
	noSecrets(t, p, "open-sesame", "open-barley", hash)
}

func TestListenerTokens(t *testing.T) {
	encode := base64.RawURLEncoding.EncodeToString
	public, private, err := ed25519.GenerateKey(nil)
	mustSucceed(t, err)
	keys := filepath.Join(t.TempDir(), "keys.json")
	mustSucceed(t, os.WriteFile(keys, fmt.Appendf(nil, `{"keys":[{"kty":"OKP","crv":"Ed25519","x":%q}]}`, encode(public)), 0o600))
	token := func(audience string, life time.Duration) string {
		text := encode([]byte(`{"alg":"EdDSA"}`)) + "." +
			encode(fmt.Appendf(nil, `{"iss":"shop","aud":%q,"sub":"till","exp":%d}`, audience, time.Now().Add(life).Unix()))
		return text + "." + encode(ed25519.Sign(private, []byte(text)))
	}
	as, p := mqttBroker(t, "", fmt.Sprintf(`jwt: {keys_file: %q, issuer: shop, audience: mq}, others: {publish: ["%%u/#"], subscribe: ["%%u/#"]}`, keys))
	good := token("mq", time.Hour)
	till := as("-u", "books", "-P", good)
	received := till.watch("till/#", "%p %P")
	as().refused("till/1", badLogin)
	for _, bad := range []string{token("other", time.Hour), token("mq", -time.Hour), good[:len(good)-8] + "AAAAAAAA"} {
		as("-u", "till", "-P", bad).refused("till/1", badLogin)
	}
	till.refused("books/1", "not authorized")
	till.pub("till/1", "-m", "paid")
	mqttExpect(t, received(1), "paid JMSXUserID:till")
	noSecrets(t, p, good[:20])
}

func TestListenerSecurityExit(t *testing.T) {
	exit := filepath.Join(t.TempDir(), "doorkeeper")
	lab.Output(t, exec.CommandContext(t.Context(), "go", "build", "-o", exit, "./testdata/doorkeeper"), "")
	as, p := mqttBroker(t, fmt.Sprintf("exits: {door: {command: [%q]}}", exit), `security_exit: [door], others: {publish: ["%u/#"], subscribe: ["%u/#"]}`)
	till := as("-u", "till", "-P", "open-sesame")
	received := till.watch("guest-till/#", "%p %P")
	as().refused("guest-till/1", badLogin)
	as("-u", "till", "-P", "open-barley").refused("guest-till/1", badLogin)
	till.refused("till/1", "not authorized")
	till.pub("guest-till/1", "-m", "paid")
	mqttExpect(t, received(1), "paid JMSXUserID:guest-till")
	noSecrets(t, p, "open-sesame", "open-barley")
}
