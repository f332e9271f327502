// Package page is the server's web page: static files that read /status and
// call the API like any other client.
package page

import (
	"embed"
	"net/http"
)

//go:embed index.html assets
var files embed.FS

// policy allows only the page's own files, and attached images. Trusted Types make the browser refuse
// any assignment of a string as markup, so a model's text cannot become any.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Register serves the page at / and its files under /assets. They hold no secret.
func Register(mux *http.ServeMux) {
	server := http.FileServerFS(files)
	serve := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Referrer-Policy", "no-referrer")
		server.ServeHTTP(w, r)
	}
	mux.HandleFunc("GET /{$}", serve)
	mux.HandleFunc("GET /assets/{file}", serve)
}
