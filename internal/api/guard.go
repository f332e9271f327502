package api

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/weft/weft/internal/api/keys"
	"github.com/weft/weft/internal/api/request"
	"github.com/weft/weft/internal/llm/user"
)

// guard decides who may use the API. With keys, that is whoever has one. Without
// them it is any program that reaches the port, but no other site's page in a browser.
type guard struct {
	keys  *keys.Ring
	hosts []string
	owner string // the token in the server's record, or empty
}

// ownerName cannot be a key's name, which has no brackets.
const ownerName = "(owner)"

func (g guard) isOwner(r *http.Request) bool {
	return g.owner != "" && subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+g.owner)) == 1
}

// check returns the request's user, who has no name if there are no keys.
func (g guard) check(r *http.Request) (keys.Holder, error) {
	if g.keys != nil {
		return g.checkKey(r)
	}
	if err := g.checkHost(r); err != nil {
		return keys.Holder{}, err
	}
	return keys.Holder{}, checkSite(r)
}

func (g guard) checkKey(r *http.Request) (keys.Holder, error) {
	if g.isOwner(r) {
		return keys.Holder{ID: user.ID{Name: ownerName, Digest: sha256.Sum256([]byte(g.owner))}}, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		token = r.Header.Get("X-Api-Key") // as llama-server takes it too
	}
	if token == "" {
		return keys.Holder{}, request.NewError(http.StatusUnauthorized, "invalid_api_key", "this server needs its API key, sent as Authorization: Bearer KEY or X-Api-Key: KEY")
	}
	holder, ok := g.keys.Find(strings.TrimSpace(token))
	if !ok {
		return holder, request.NewError(http.StatusUnauthorized, "invalid_api_key", "the API key is wrong: send one that is in the server's --api-key-file or WEFT_API_KEY, without its name")
	}
	return holder, nil
}

// checkHost defeats DNS rebinding, which needs a name that a stranger controls.
func (g guard) checkHost(r *http.Request) error {
	host := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
	_, notAddress := netip.ParseAddr(host)
	known := func(name string) bool { return strings.EqualFold(name, host) }
	if notAddress == nil || host == "" || known("localhost") || slices.ContainsFunc(g.hosts, known) {
		return nil
	}
	return request.NewError(http.StatusForbidden, "unknown_host", fmt.Sprintf(
		"a server with no API key does not answer to the name %q: use its IP address, or start it with that name in --api-hosts, or with --api-key-file", request.Excerpt(host)))
}

func checkSite(r *http.Request) error {
	site, origin := r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Origin")
	if site == "same-origin" || site == "none" || site == "" && origin == "" {
		return nil
	}
	if from, err := url.Parse(origin); site == "" && err == nil && strings.EqualFold(from.Host, r.Host) {
		return nil
	}
	return request.NewError(http.StatusForbidden, "cross_site", "a server with no API key refuses requests from other sites' pages: start it with --api-key-file")
}

// allowOtherSites lets pages elsewhere call a server that has a key. They gain
// nothing without it, since a browser never adds it by itself.
func allowOtherSites(w http.ResponseWriter, r *http.Request) (answered bool) {
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", "*")
	header.Set("Access-Control-Expose-Headers", "Retry-After")
	if r.Method != http.MethodOptions {
		return false
	}
	header.Set("Access-Control-Allow-Headers", "Authorization, *")
	header.Set("Access-Control-Allow-Methods", "*")
	header.Set("Access-Control-Max-Age", "3600")
	w.WriteHeader(http.StatusNoContent)
	return true
}
