package member

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/weft/weft/rpc"
)

// These send nothing. Package integration tests discovery on a network.

func TestAQuestionIsUnderstoodOnlyByItsCluster(t *testing.T) {
	key := rpc.NewKey()
	ours, theirs := newZone(key), newZone(rpc.NewKey())
	for _, text := range []string{"192.0.2.7:7420", "[2001:db8::7]:65535"} {
		address := netip.MustParseAddrPort(text)
		question := newZone(key).question(address)
		if _, ok := dns.IsDomainName(question); !ok {
			t.Errorf("%s is no DNS name", question)
		}
		if got, ok := ours.asker(strings.ToUpper(question)); !ok || got != address {
			t.Errorf("%s was heard as %s, %t", address, got, ok)
		}
		if _, ok := theirs.asker(question); ok {
			t.Errorf("another cluster understood %s", question)
		}
		if _, ok := theirs.asker(strings.Replace(question, ours.suffix, theirs.suffix, 1)); ok {
			t.Error("a cluster's name was enough, without its key")
		}
	}
}

func TestAFloodOfQuestionsIsDroppedUnanswered(t *testing.T) {
	z := newZone(rpc.NewKey())
	question := dns.Question{Name: z.question(netip.MustParseAddrPort("192.0.2.7:7420"))}
	for range 2 * maxWaitingAskers {
		if answer := z.Records(question); answer != nil {
			t.Fatalf("answered %v", answer)
		}
	}
	if len(z.askers) != maxWaitingAskers {
		t.Errorf("%d askers wait", len(z.askers))
	}
}

func TestARollCallIsHeardOnlyByItsClusterAndAFloodCountsOnce(t *testing.T) {
	ours, theirs := newZone(rpc.NewKey()), newZone(rpc.NewKey())
	for range 3 {
		ours.Records(dns.Question{Name: ours.rollCall()})
		theirs.Records(dns.Question{Name: ours.rollCall()})
	}
	if len(ours.rollCalls) != 1 || len(theirs.rollCalls) != 0 || len(ours.askers) != 0 {
		t.Errorf("%d calls and %d askers wait, and %d calls in another cluster", len(ours.rollCalls), len(ours.askers), len(theirs.rollCalls))
	}
}

func FuzzOnlyASignedQuestionNamesAnAsker(f *testing.F) {
	var key rpc.Key
	if err := key.UnmarshalText([]byte("weft1-" + strings.Repeat("ab", 32))); err != nil {
		f.Fatal(err)
	}
	z, signed := newZone(key), netip.MustParseAddrPort("192.0.2.7:7420")
	label := strings.TrimSuffix(z.question(signed), z.suffix)
	for _, seed := range []string{"", "0", "zz", label, label[2:], "ff" + label[2:]} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, label string) {
		if asker, ok := z.asker(label + z.suffix); ok && asker != signed {
			t.Errorf("%q names %s", label, asker)
		}
	})
}
