package toolbay

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// A template matches URIs. Of RFC 6570, it knows {name} and {+name}.
type template struct {
	pattern *regexp.Regexp
	names   []string
}

func parseTemplate(text string) (*template, error) {
	t, pattern := &template{}, "^"
	for {
		literal, rest, opened := strings.Cut(text, "{")
		variable, rest, closed := strings.Cut(rest, "}")
		if opened != closed || strings.Contains(literal, "}") {
			return nil, errors.New("its braces do not pair up")
		}
		pattern += regexp.QuoteMeta(literal)
		if !opened {
			break
		}
		name, spans := strings.CutPrefix(variable, "+")
		if name == "" || strings.ContainsFunc(name, isForeignToNames) || slices.Contains(t.names, name) {
			return nil, fmt.Errorf("cannot use {%s}; write {name} or {+name}, each name once", variable)
		}
		if spans {
			pattern += "(.+)"
		} else {
			pattern += "([^/?#]+)"
		}
		t.names, text = append(t.names, name), rest
	}
	var err error
	t.pattern, err = regexp.Compile(pattern + "$")
	return t, err
}

func isForeignToNames(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }

func (t *template) match(uri string) (map[string]string, bool) {
	groups := t.pattern.FindStringSubmatch(uri)
	if groups == nil {
		return nil, false
	}
	variables := make(map[string]string, len(t.names))
	for i, name := range t.names {
		value, err := url.PathUnescape(groups[i+1])
		if err != nil {
			return nil, false
		}
		variables[name] = value
	}
	return variables, true
}
