package grammar

import (
	"fmt"
	"strings"
)

// A format is patterns that a string must all match, and perhaps a length.
type format struct {
	patterns []string
	longest  int
}

const (
	datePattern = `(?:(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)` +
		`|(?:\d\d(?:0[48]|[2468][048]|[13579][26])|(?:0[48]|[2468][048]|[13579][26])00)-02-29)`
	timePattern     = `(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?(?:Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)`
	clockPattern    = `T(?:\d+H(?:\d+M(?:\d+S)?)?|\d+M(?:\d+S)?|\d+S)`
	durationPattern = `P(?:(?:\d+Y(?:\d+M(?:\d+D)?)?|\d+M(?:\d+D)?|\d+D)(?:` + clockPattern + `)?|` + clockPattern + `|\d+W)`

	hexPattern   = `[0-9a-fA-F]`
	octetPattern = `(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`
	ipv4Pattern  = octetPattern + `(?:\.` + octetPattern + `){3}`
	labelPattern = `[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?`
	hostPattern  = labelPattern + `(?:\.` + labelPattern + `)*`
	atomPattern  = "[\\w!#$%&'*+/=?^`{|}~-]+"

	// The parts of a URI, from RFC 3986.
	uriChars    = `\w.~!$&'()*+,;=`
	percent     = `%` + hexPattern + `{2}`
	pathChar    = `(?:[` + uriChars + `:@-]|` + percent + `)`
	segments    = `(?:/` + pathChar + `*)*`
	queryChars  = `(?:[` + uriChars + `:@/?-]|` + percent + `)*`
	uriTail     = `(?:\?` + queryChars + `)?(?:#` + queryChars + `)?`
	uriScheme   = `[a-zA-Z][a-zA-Z0-9+.-]*:`
	rootedPath  = `/(?:` + pathChar + `+` + segments + `)?`
	jsonPointer = `(?:/(?:[^~/]|~[01])*)*`
)

// ipv6Pattern is eight groups, of which a run may be :: and the last two may be an IPv4 address.
var ipv6Pattern = func() string {
	const group = hexPattern + `{1,4}`
	const lastTwo = `(?:` + group + `:` + group + `|` + ipv4Pattern + `)`
	forms := []string{`(?:` + group + `:){6}` + lastTwo}
	for before := range 8 {
		form := `::`
		if before > 0 {
			form = fmt.Sprintf(`(?:%s:){%d}:`, group, before)
		}
		if after := 7 - before; after >= 2 {
			form += fmt.Sprintf(`(?:%s|(?:%[1]s:){0,%d}%s)?`, group, after-2, lastTwo)
		} else if after == 1 {
			form += `(?:` + group + `)?`
		}
		forms = append(forms, form)
	}
	return `(?:` + strings.Join(forms, "|") + `)`
}()

// formats are JSON Schema's, and those of pydantic's that have one plain form. Any other is an annotation.
var formats = func() map[string]format {
	whole := func(source string) format { return format{patterns: []string{`^(?:` + source + `)$`}} }
	authority := `//(?:(?:[` + uriChars + `:-]|` + percent + `)*@)?(?:\[` + ipv6Pattern + `\]|[` + uriChars + `-]*)(?::\d*)?` + segments
	all := map[string]format{
		"date":      whole(datePattern),
		"time":      whole(timePattern),
		"date-time": whole(datePattern + "T" + timePattern),
		"duration":  whole(durationPattern),

		"uuid":          whole(hexPattern + `{8}(?:-` + hexPattern + `{4}){3}-` + hexPattern + `{12}`),
		"ipv4":          whole(ipv4Pattern),
		"ipv6":          whole(ipv6Pattern),
		"ipvanyaddress": whole(ipv4Pattern + "|" + ipv6Pattern),
		"hostname":      {whole(hostPattern + `\.?`).patterns, 253},
		"email":         {append(whole(atomPattern+`(?:\.`+atomPattern+`)*@`+hostPattern).patterns, `^[^@]{1,64}@`), 254},

		"uri": whole(uriScheme + `(?:` + authority + `|` + rootedPath + `|` + pathChar + `+` + segments + `)?` + uriTail),
		"uri-reference": whole(`(?:(?:` + uriScheme + `)?(?:` + authority + `|` + rootedPath + `)?|` +
			`(?:` + uriScheme + pathChar + `+|(?:[` + uriChars + `@-]|` + percent + `)+)` + segments + `)` + uriTail),
		"json-pointer":          whole(jsonPointer),
		"relative-json-pointer": whole(`(?:0|[1-9]\d*)(?:#|` + jsonPointer + `)`),
	}
	for _, version := range "1345678" {
		all["uuid"+string(version)] = whole(fmt.Sprintf(`%s{8}-%[1]s{4}-%c%[1]s{3}-[89abAB]%[1]s{3}-%[1]s{12}`, hexPattern, version))
	}
	return all
}()
