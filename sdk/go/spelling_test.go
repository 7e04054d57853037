package toolbay

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"testing"
)

type located struct {
	Path string `json:"path"`
}

type selfReading struct{ Path string }

func (s *selfReading) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &struct{}{}) }

type mapTree map[string]mapTree

// overriding connects to a tool with an open schema of its own, which returns what show makes of its input.
func overriding[In any](t *testing.T, show func(In) string) *fakeHost {
	s := NewServer(nil)
	AddTool(s, Tool{Name: "t", InputSchema: object{"type": "object"}}, func(_ context.Context, in In) (string, error) {
		return show(in), nil
	})
	return connect(t, s)
}

func TestKeysMustHaveTheCaseOfTheirFields(t *testing.T) {
	type input struct {
		located
		Next  *input                 `json:"next"`
		List  [][1]located           `json:"list"`
		Named map[int]*located       `json:"named"`
		Lower int                    `json:"n"`
		Upper int                    `json:"N"`
		Own   selfReading            `json:"own"`
		Free  any                    `json:"free"`
		Tree  mapTree                `json:"tree"`
		Bytes []byte                 `json:"bytes"`
		Texts map[string]json.Number `json:"texts"`
	}
	h := overriding(t, func(in input) string { return in.Path })
	for arguments, want := range map[string]string{
		`{"PATH": "secret"}`:                       `"PATH" must be spelled "path"`,
		`{"path": "ok", "Path": "secret"}`:         `"Path" must be spelled "path"`,
		`{"\u0050ath": "secret"}`:                  `"Path" must be spelled "path"`,
		`{"li\u017ft": []}`:                        `must be spelled "list"`,
		`{"n": 2.0, "PATH": "secret"}`:             `"PATH"`,
		`{"next": {"next": {"PATH": "secret"}}}`:   `"PATH"`,
		`{"next": {"PATH": "secret"}, "next": {}}`: `"PATH"`,
		`{"list": [[{}], [{"PATH": "secret"}]]}`:   `"PATH"`,
		`{"named": {"1": {"PATH": "secret"}}}`:     `"PATH"`,
	} {
		contains(t, resultText(t, h.call(arguments), true), want)
	}
	equal(t, resultText(t, h.call(""), false), "")
	equal(t, resultText(t, h.call(`{"n": 1, "N": 2.0, "next": null, "named": {"1": {"path": ""}}, "bytes": "AA==",
		"own": {"PATH": 1}, "free": {"PATH": 1}, "tree": {"PATH": {}}, "texts": {"PATH": 1e999},
		"unknown": {"PATH": 1e999}, "path": "ok"}`), false), "ok")
}

func TestFieldsAreThoseOfEncodingJSON(t *testing.T) {
	type Left struct {
		Tie, Deep int
		Tagged    string
		ID        int `json:"id"`
	}
	type Right struct {
		*Right
		Tie    int
		Winner int `json:"Tagged"`
	}
	type whole struct {
		Left
		*Right
		located `json:"place"`
		Deep    bool
		ID      int `json:"num"`
		Dash    int `json:"-,"`
		Invalid int `json:"a'b"`
		Skipped int `json:"-"`
		_       int
	}
	data, err := marshal(whole{Right: &Right{}})
	must(t, err)
	written, err := decode[object](data)
	must(t, err)
	fields := jsonFields(reflect.TypeFor[whole]())
	equal(t, slices.Sorted(maps.Keys(fields)), slices.Sorted(maps.Keys(written)))
	equal(t, fields["Tagged"].Name, "Winner")
	equal(t, fields["Deep"].Index, []int{3})
}
