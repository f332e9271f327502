package request

import (
	"errors"
	"testing"

	"github.com/tidwall/gjson"
)

func TestEveryNeutralSamplerPassesAndNoOther(t *testing.T) {
	for _, l := range lackedInSampling {
		for _, value := range append(gjson.Parse(l.Neutral).Array(), gjson.Parse("7")) {
			_, err := Parse([]byte(`{"`+l.Name+`":`+value.Raw+`}`), ReadSampling)
			if e, refused := errors.AsType[*Error](err); refused != (value.Raw == "7") || refused && e.Param != l.Name {
				t.Errorf("%s of %s: got %v", l.Name, value.Raw, err)
			}
		}
	}
}

var imageBodies = map[string]int{
	`{"url":"data:image/png;base64,AAAA","text":"BBBB"}`:          4,
	`{"images" : [ "AAAA", "BB\/B" ], "prompt":"CCCC"}`:           9,
	`{"source":{"data":"AAAA","type":"base64"}}`:                  4,
	`{"text":"say \"data\": \"AAAA\" \\","data":"BB","a":"data"}`: 2,
	`{"data":"AAAA`: 0,
}

func TestImagesAreCountedInEveryDialectsForm(t *testing.T) {
	for body, want := range imageBodies {
		if got := ImageBytes([]byte(body)); got != want {
			t.Errorf("%s: got %d, want %d", body, got, want)
		}
	}
}

func TestBase64MayBeBareOrInADataURLButNeverALink(t *testing.T) {
	for text, want := range map[string]string{`aGk=`: "hi", `aGk\r\n`: "hi", `data:;base64,aGk=`: "hi", `http://localhost/a.png`: "", `a b`: ""} {
		got, err := Parse([]byte(`{"a":"`+text+`"}`), func(o Object) []byte { return o.Get("a").Base64() })
		if string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}

func FuzzImageBytes(f *testing.F) {
	for body := range imageBodies {
		f.Add([]byte(body))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if got := ImageBytes(body); got > len(body) {
			t.Fatalf("got %d of %d bytes", got, len(body))
		}
	})
}
