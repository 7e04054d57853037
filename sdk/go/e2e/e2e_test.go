// Package e2e builds programs with the SDK, and runs them in the sandbox of the host that $TOOLBAY names.
package e2e

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const (
	sdk     = ".."
	example = "../../../sdk-examples/go"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

func command(t *testing.T, dir string, words ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir, cmd.Env = dir, os.Environ()
	return cmd
}

func host(t *testing.T, words ...string) *exec.Cmd {
	t.Helper()
	binary := os.Getenv("TOOLBAY")
	if binary == "" {
		t.Fatal("set TOOLBAY to the toolbay binary")
	}
	cmd := command(t, t.TempDir(), append([]string{binary}, words...)...)
	cmd.Env = append(cmd.Env, "TOOLBAY_STATE="+t.TempDir())
	return cmd
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, stdout, &stderr)
	}
	return strings.TrimSpace(string(stdout))
}

func build(t *testing.T, dir, target string, env ...string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "server")
	cmd := command(t, dir, "go", "build", "-ldflags=-s", "-o", binary, target)
	cmd.Env = append(cmd.Env, env...)
	output(t, cmd)
	return binary
}

func TestConformance(t *testing.T) {
	t.Parallel()
	contains(t, output(t, host(t, "check", "--conformance", build(t, sdk, "./conformance"))), "pass connection.exit")
}

func TestExample(t *testing.T) {
	t.Parallel()
	binary := build(t, example, ".")
	contains(t, output(t, host(t, "call", binary, "greet", "name=Ada")), "Hello, Ada!")
	contains(t, output(t, host(t, "call", binary, "echo", "text=a<b")), "a<b")
	if got := output(t, host(t, "call", binary, "blob", "n=3000000")); got != strings.Repeat("x", 3000000) {
		t.Errorf("got %d bytes of blob", len(got))
	}

	for variable, want := range map[string]string{
		"BY_HAND=1":    "toolbay call " + binary + " greet name=...",
		"TOOLBAY_FD=0": "standard input is not a socket",
	} {
		cmd := command(t, "", binary)
		cmd.Env = append(cmd.Env, variable)
		advice, err := cmd.CombinedOutput()
		if exit := (*exec.ExitError)(nil); !errors.As(err, &exit) || exit.ExitCode() != 2 {
			t.Errorf("with %s, got %v, want exit status 2", variable, err)
		}
		contains(t, string(advice), want)
	}
}

// The package that starts a subprocess sorts first, and does not import the SDK.
const (
	earlyPackage = `package early

import ("os"; "os/exec")

var Seen = func() string {
	cmd := exec.Command("/bin/sh", "-c", "test -S /dev/stdin && echo socket || echo \"no socket$TOOLBAY_FD.\"")
	cmd.Stdin = os.Stdin
	seen, _ := cmd.Output()
	return string(seen)
}()
`
	earlyTool = `package main

import ("context"; "a/early"; "toolbay.invalid/toolbay")

func main() {
	server := toolbay.NewServer(nil)
	toolbay.AddTool(server, toolbay.Tool{Name: "seen"}, func(context.Context, struct{}) (string, error) { return early.Seen, nil })
	server.Run()
}
`
)

// TestPackedModule also checks that the socket has moved before another package's initializer can pass it on.
func TestPackedModule(t *testing.T) {
	t.Parallel()
	proxy, project := t.TempDir(), t.TempDir()
	output(t, command(t, filepath.Join(sdk, "tools"), "go", "run", "./pack", proxy, "v0.1.0"))
	downloads := filepath.Join(output(t, command(t, "", "go", "env", "GOMODCACHE")), "cache/download")
	env := []string{
		"GOPROXY=file://" + proxy + ",file://" + downloads, "GONOPROXY=none", "GOSUMDB=off",
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=" + os.Getenv("GOFLAGS") + " -modcacherw",
	}
	for _, words := range []string{"go mod init a", "go get toolbay.invalid/toolbay@v0.1.0"} {
		cmd := command(t, project, strings.Fields(words)...)
		cmd.Env = append(cmd.Env, env...)
		output(t, cmd)
	}
	write(t, filepath.Join(project, "early/early.go"), earlyPackage)
	write(t, filepath.Join(project, "main.go"), earlyTool)
	contains(t, output(t, host(t, "call", build(t, project, ".", env...), "seen")), "no socket.")
}
