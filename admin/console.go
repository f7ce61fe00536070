package admin

import (
	"embed"
	"net/http"
	"path"
)

//go:embed console/*.html console/*.css console/*.js console/*.svg
var consoleFiles embed.FS

// serveConsole serves the page at / and its files under /console/.
func serveConsole(w http.ResponseWriter, r *http.Request) {
	name := "index.html"
	if r.URL.Path != "/" {
		name = r.PathValue("file")
	}
	data, err := consoleFiles.ReadFile("console/" + name)
	if err != nil {
		http.NotFound(w, r)
		return
	}
	// The system's own table may lack these, or on Windows have them wrong.
	w.Header().Set("Content-Type", map[string]string{
		".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml",
	}[path.Ext(name)]+"; charset=utf-8")
	_, _ = w.Write(data) // the browser has gone
}
