package toolbay

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"toolbay.invalid/toolbay/internal/wire"
)

// A Caller says who made a call, and what they can do.
type Caller struct {
	// IdempotencyKey is unique to the call, and the same each time that the host runs it again.
	IdempotencyKey string
	// Principal is who made the call, and Approver who approved it. Either may be empty.
	Principal, Approver string
	// Capabilities are the caller's MCP capabilities, which say what it can be asked.
	Capabilities map[string]any
	// Meta is the _meta object of the caller's request.
	Meta map[string]any
}

// CallerFrom returns the caller of the call that ctx belongs to. Outside a call, it is the zero value.
func CallerFrom(ctx context.Context) Caller {
	c := callOf(ctx)
	if c == nil {
		return Caller{}
	}
	given := c.request.Caller
	// The host has parsed both. Were one not an object, it would be left nil.
	capabilities, _ := decode[object](given.GetCapabilities())
	meta, _ := decode[object](given.GetMeta())
	return Caller{
		IdempotencyKey: given.GetIdempotencyKey(),
		Principal:      given.GetPrincipal(),
		Approver:       given.GetApprover(),
		Capabilities:   capabilities,
		Meta:           meta,
	}
}

// Progress reports how far a call has come. Done should grow with each report; a total of 0 is unknown.
// Outside a call it does nothing.
func Progress(ctx context.Context, done, total float64, message string) {
	if c := callOf(ctx); c != nil {
		progress := &wire.Progress{Progress: done, Message: c.host.line(message)}
		if total != 0 {
			progress.Total = &total
		}
		_ = c.send(&wire.ToolFrame{Body: &wire.ToolFrame_Progress{Progress: progress}})
	}
}

// Detach lets a call go on as a task if its caller supports that. The handler notices no difference.
// Outside a call it does nothing.
func Detach(ctx context.Context, message string) {
	if c := callOf(ctx); c != nil {
		_ = c.send(&wire.ToolFrame{Body: &wire.ToolFrame_Detach{Detach: &wire.Detach{Message: c.host.line(message)}}})
	}
}

// The levels that MCP has beyond those of log/slog.
const (
	LevelNotice    = slog.LevelInfo + 2
	LevelCritical  = slog.LevelError + 4
	LevelAlert     = slog.LevelError + 8
	LevelEmergency = slog.LevelError + 12
)

// Log sends the caller text, an error or any JSON data. The logger names its source, and may be empty.
// Outside a call, after its end, or if the data is too large for a frame, it goes to stderr.
func Log(ctx context.Context, level slog.Level, logger string, data any) {
	if c := callOf(ctx); c == nil || c.send(c.host.logFrame(level, logger, data)) != nil {
		logToStderr(level, logger, data)
	}
}

func (s *session) logFrame(level slog.Level, logger string, data any) *wire.ToolFrame {
	log := &wire.Log{Logger: s.line(logger)}
	for _, threshold := range [...]slog.Level{
		slog.LevelInfo, LevelNotice, slog.LevelWarn, slog.LevelError, LevelCritical, LevelAlert, LevelEmergency,
	} {
		if level >= threshold {
			log.Level++
		}
	}
	if _, isError := data.(error); !isError {
		log.Data, _ = marshal(data)
	}
	if log.Data == nil { // An error, or a value with no JSON form.
		log.Data, _ = marshal(fmt.Sprint(data))
	}
	return &wire.ToolFrame{Body: &wire.ToolFrame_Log{Log: log}}
}

func logToStderr(level slog.Level, logger string, data any) {
	if logger != "" {
		logger += ": "
	}
	fmt.Fprintf(os.Stderr, "%v %s%v\n", level, logger, data)
}
