package admin

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
)

const (
	// TokenVariable is the environment variable that gives the token in place of a file.
	TokenVariable = "CROSSMQ_ADMIN_TOKEN"
	tokenName     = "admin.token"
	// serviceState is the packaged service's state directory, where root's commands find the service's token.
	serviceState = "/var/lib/crossmq"
	minToken     = 16
	maxToken     = 512
)

func parseToken(text []byte, from string) (string, error) {
	token := bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if len(token) < minToken || len(token) > maxToken || bytes.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s: a token is %d to %d ASCII characters, with no spaces", from, minToken, maxToken)
	}
	return string(token), nil
}

// tokenPlace is a file that may hold the token.
type tokenPlace struct {
	path string
	// given is a file that the user named. It may be a mounted secret, whose permissions are not ours to judge.
	given bool
	// shared is one in a folder that any user could have made first.
	shared bool
}

// tokenPlaces lists where the token of the admin address on a port is kept, best first.
func tokenPlaces(file, dataDir, port string) (places []tokenPlace) {
	if file != "" {
		return []tokenPlace{{path: file, given: true}}
	}
	if dataDir != "" {
		return []tokenPlace{{path: filepath.Join(dataDir, tokenName)}}
	}
	name := "admin-" + port + ".token"
	for _, dir := range stateDirs() {
		places = append(places, tokenPlace{path: filepath.Join(dir, name)})
	}
	scratch := []string{os.TempDir()}
	if runtime.GOOS == "linux" {
		scratch = append(scratch, "/dev/shm") // writable in a container whose root is not
	}
	for _, dir := range scratch {
		places = append(places, tokenPlace{path: filepath.Join(dir, "crossmq-"+strconv.Itoa(os.Getuid()), name), shared: true})
	}
	return places
}

func stateDirs() (dirs []string) {
	if service := filepath.SplitList(os.Getenv("STATE_DIRECTORY")); len(service) > 0 {
		dirs = append(dirs, service[0])
	}
	if state := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(state) {
		dirs = append(dirs, filepath.Join(state, "crossmq"))
	}
	if home, err := os.UserHomeDir(); err == nil {
		dirs = append(dirs, filepath.Join(home, ".local", "state", "crossmq"))
	}
	return dirs
}

func (p tokenPlace) read() (string, error) {
	if err := p.checkFolder(); err != nil {
		return "", err
	}
	file, err := os.Open(p.path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, 2*maxToken))
	if err != nil {
		return "", err
	}
	return parseToken(text, p.path)
}

func (p tokenPlace) checkFolder() error {
	if !p.shared {
		return nil
	}
	info, err := os.Lstat(filepath.Dir(p.path))
	if err == nil && (!info.IsDir() || !private(info)) {
		return fmt.Errorf("%s is open to other users", filepath.Dir(p.path))
	}
	return err
}

// keep returns the file's token. It makes a new one if there is none, or if others could read one that we made.
func (p tokenPlace) keep() (string, error) {
	info, err := os.Stat(p.path)
	if err == nil && (p.given || private(info)) {
		return p.read()
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if err := os.MkdirAll(filepath.Dir(p.path), 0o700); err != nil {
		return "", err
	}
	if err := p.checkFolder(); err != nil {
		return "", err
	}
	draft, err := os.CreateTemp(filepath.Dir(p.path), ".token-*") // only its owner can read it
	if err != nil {
		return "", err
	}
	defer os.Remove(draft.Name())
	token := rand.Text()
	_, err = draft.WriteString(token + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return "", err
	}
	return token, os.Rename(draft.Name(), p.path)
}

// firstToken returns the token of the first place that yields one, and where that is.
// A file that the user named comes before the environment, and the environment before the rest.
func firstToken(places []tokenPlace, get func(tokenPlace) (string, error)) (token, from string, err error) {
	if text := os.Getenv(TokenVariable); text != "" && (len(places) == 0 || !places[0].given) {
		token, err = parseToken([]byte(text), TokenVariable)
		return token, TokenVariable, err
	}
	err = errNoToken
	for _, place := range places {
		token, failure := get(place)
		if failure == nil {
			return token, place.path, nil
		}
		if place.given {
			return "", "", failure
		}
		if cause, ok := errors.AsType[*fs.PathError](failure); ok {
			failure = fmt.Errorf("%s: %w", place.path, cause.Err)
		}
		err = fmt.Errorf("%w\n  %w", err, failure)
	}
	return "", "", err
}

var errNoToken = errors.New("there is no admin token")
