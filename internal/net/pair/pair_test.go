package pair

import (
	"context"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft/weft/rpc"
)

var loopback = netip.MustParseAddr("127.0.0.1")

func invite(t *testing.T, change func(*Offer)) *Invitation {
	t.Helper()
	offer := Offer{
		Key: rpc.NewKey(), Worker: netip.AddrPortFrom(loopback, 0), Hosts: []netip.Addr{loopback, loopback},
		Others: []string{"192.0.2.7:7420"}, Lasts: time.Hour, Commit: func() error { return nil },
	}
	if change != nil {
		change(&offer)
	}
	i, err := Invite(t.Context(), offer)
	if err != nil {
		t.Fatal(err)
	}
	return i
}

// admit runs Admit until the test ends, and returns a function that waits for it.
func admit(t *testing.T, i *Invitation) func() outcome {
	var o outcome
	var running sync.WaitGroup
	running.Go(func() { o.worker, o.err = i.Admit(t.Context()) })
	t.Cleanup(running.Wait)
	return func() outcome { running.Wait(); return o }
}

func refused(t *testing.T, code Code, current rpc.Key, want string) {
	t.Helper()
	if a, err := Redeem(t.Context(), code, current); a != nil || err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, %v; want a refusal with %q", a, err, want)
	}
}

func TestMistakesLetNobodyInAndLeaveTheCodeValid(t *testing.T) {
	i := invite(t, nil)
	wait := admit(t, i)
	code, err := ParseCode(" " + strings.ToUpper(i.Code.Text()) + "\r\n")
	if err != nil {
		t.Fatal(err)
	}
	for _, at := range []int{0, secretBytes - 1} {
		wrong := code
		wrong.secret[at] ^= 1
		refused(t, wrong, rpc.Key{}, "not the one")
	}
	refused(t, code, rpc.NewKey(), "coordinator forget")
	if refusal := i.spend(request{Protocol: -1}); !strings.Contains(refusal, "same release") {
		t.Errorf("another protocol version got %q", refusal)
	}
	a, err := Redeem(t.Context(), code, i.offer.Key)
	if err != nil || a.Key != i.offer.Key || !slices.Equal(a.Addresses, i.offer.Others) {
		t.Fatalf("got %v, %v", a, err)
	}
	a.Confirm("192.0.2.8:7420")
	if got := wait(); got != (outcome{worker: "192.0.2.8:7420"}) {
		t.Errorf("the inviter got %v", got)
	}
}

func TestOfGuestsThatComeAtOnceOneGetsTheKey(t *testing.T) {
	i := invite(t, nil)
	wait := admit(t, i)
	admitted := make(chan *Admission, 6)
	var guests sync.WaitGroup
	for range cap(admitted) {
		guests.Go(func() {
			if a, err := Redeem(t.Context(), i.Code, rpc.Key{}); err == nil {
				admitted <- a
			} else if !strings.Contains(err.Error(), "the code has been used: ") {
				t.Error(err)
			}
		})
	}
	guests.Wait()
	if len(admitted) != 1 {
		t.Fatalf("%d guests got the key", len(admitted))
	}
	(<-admitted).Close()
	if got := wait(); got.err == nil || !strings.Contains(got.err.Error(), "did not finish") {
		t.Errorf("a guest hung up, and the inviter got %v", got)
	}
}

func TestACodeExpires(t *testing.T) {
	i := invite(t, func(o *Offer) { o.Lasts = -time.Second })
	// As after a sleep, when the timer is behind the clock.
	if refusal := i.spend(request{}); !strings.Contains(refusal, "expired") {
		t.Errorf("got %q", refusal)
	}
	if _, err := i.Admit(t.Context()); !errors.Is(err, ErrExpired) {
		t.Errorf("got %v", err)
	}
}

func TestAKeyThatCannotBeSavedIsNotSent(t *testing.T) {
	full := errors.New("the disk is full")
	i := invite(t, func(o *Offer) { o.Commit = func() error { return full } })
	wait := admit(t, i)
	refused(t, i.Code, rpc.Key{}, "hung up")
	if got := wait(); !errors.Is(got.err, full) {
		t.Errorf("got %v", got)
	}
}

func TestEachInvitationHasItsOwnSecret(t *testing.T) {
	key, secrets := rpc.NewKey(), map[[secretBytes]byte]bool{}
	ended, end := context.WithCancel(t.Context())
	end()
	for range 3 {
		i := invite(t, func(o *Offer) { o.Key = key })
		secrets[i.Code.secret] = true
		if _, err := i.Admit(ended); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
	if len(secrets) != 3 {
		t.Errorf("three codes have %d secrets", len(secrets))
	}
}

const someSecret = "p1-aaaqeayeaudaocajbifqydiob4"

func TestWhatIsNoCodeIsRefused(t *testing.T) {
	for _, text := range []string{
		"", someSecret, someSecret + "@", someSecret + "@attic", someSecret + "@192.0.2.7/0", someSecret + "@192.0.2.7/65536",
		someSecret + "@fe80::1%eth0", someSecret + "@192.0.2.7" + strings.Repeat("+192.0.2.7", 16), someSecret[:20] + "@192.0.2.7",
		"p2" + someSecret[2:] + "@192.0.2.7", someSecret[:28] + "5@192.0.2.7",
	} {
		if _, err := ParseCode(text); !errors.Is(err, errNotACode) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestACodeNamesItsAddresses(t *testing.T) {
	for where, want := range map[string][]string{
		"192.0.2.7":                  {"192.0.2.7:7421"},
		"192.0.2.7+2001:db8::7/9000": {"192.0.2.7:9000", "[2001:db8::7]:9000"},
	} {
		text := someSecret + "@" + where
		if c, err := ParseCode(text); err != nil || !slices.Equal(c.addresses(), want) || c.Text() != text {
			t.Errorf("%s is read as %s: %v", text, c.addresses(), err)
		}
	}
}

func FuzzACodeSurvivesItsText(f *testing.F) {
	for _, seed := range []string{"", someSecret + "@192.0.2.7", someSecret + "@192.0.2.7+2001:DB8::7/9000"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := ParseCode(text); err == nil {
			if again, err := ParseCode(c.Text()); err != nil || !reflect.DeepEqual(c, again) {
				t.Errorf("%q is written as %q: %v", text, c.Text(), err)
			}
		}
	})
}
